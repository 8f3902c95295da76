"""The real steps and real tiny models, planned by the table of stages, without a process for each."""

import csv
from collections import Counter
from functools import partial
from importlib import import_module

from snaketune.config.experiment import Experiment
from snaketune.pipeline.execution import perform
from snaketune.pipeline.graph import Graph
from snaketune.pipeline.jobs import Runtime, TrainJob
from snaketune.steps._entry import complete_runtime

NAME = "tiny"
_MODULES = {"sample_language_model": "build_language_model"}
_FUNCTIONS = {"summary": "write_summary", "report": "write_report"}


def rows_of(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


class InProcess:
    def __init__(self, monkeypatch):
        for module in ("_training", "evaluate", "validate", "find_suspects", "choose_to_label"):
            monkeypatch.setattr(f"snaketune.steps.{module}.launch", self._launch)

    def make(self, settings, *stages):
        """What these stages need, or all scores. Afterwards `ran` counts the steps, and `launched` the ranks' jobs."""
        self.ran, self.launched = Counter(), Counter()
        self.experiment = Experiment.model_validate(settings)
        self.graph = graph = Graph({NAME: self.experiment})
        wanted = [graph.action(stage, "" if stage in _FUNCTIONS else NAME) for stage in stages]
        return self.perform(*(wanted or graph.at_points("evaluate", NAME)))

    def perform(self, *wanted):
        for action in self.graph.upstream(*wanted):
            if not self.graph.is_current(action):
                perform(action, partial(self._step, action))
                self.graph.forget()
        return self

    def _step(self, action, job):
        self.ran[action.stage] += 1
        module = "download" if action.stage.startswith("download") else _MODULES.get(action.stage, action.stage)
        step = getattr(import_module(f"snaketune.steps.{module}"), _FUNCTIONS.get(module, module))
        if "runtime" in step.__annotations__:
            step(job, complete_runtime(Runtime(device="cpu"), action))
        else:
            step(job)

    def _launch(self, request):
        from snaketune.evaluation.runner import run_tests
        from snaketune.training.ranks import Ranks
        from snaketune.training.trainer import Trainer

        request.folder.mkdir(parents=True, exist_ok=True)
        is_training = isinstance(request.job, TrainJob)
        self.launched["training" if is_training else "scoring"] += 1
        if is_training:
            Trainer(request.job, request, Ranks(request.runtime)).run()
        else:
            run_tests(request.job, request, Ranks(request.runtime))
