"""The real steps and real tiny models, in the order that the rules give, without a process for each."""

import csv
from collections import Counter

from snaketune.config.experiment import Experiment
from snaketune.workflow.execution import perform
from snaketune.workflow.graph import Graph
from snaketune.workflow.params import TrainParams
from snaketune.workflow.runtime import Runtime

NAME = "tiny"
_LAUNCHING = (
    "tuning.cached_training",
    "scoring.test_sets",
    "scoring.untouched",
    "labelling.suspects",
    "labelling.to_label",
    "labelling.teacher",
)


def rows_of(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


class InProcess:
    def __init__(self, monkeypatch):
        for module in _LAUNCHING:
            monkeypatch.setattr(f"snaketune.{module}.launch", self._launch)

    def make(self, settings, *stages):
        """What these stages need, or all scores. Afterwards `ran` counts the steps, and `launched` the ranks' jobs."""
        self.ran, self.launched = Counter(), Counter()
        self.experiment = Experiment.model_validate(settings)
        self.graph = graph = Graph({NAME: self.experiment})
        wanted = [graph.job(stage, "" if stage in ("summary", "report") else NAME) for stage in stages]
        return self.perform(*(wanted or graph.at_points("evaluate", NAME)))

    def perform(self, *wanted):
        for job in self.graph.upstream(*wanted):
            if not self.graph.is_current(job):
                self.ran[job.label if job.stage == "download" else job.stage] += 1
                perform(job, Runtime(device="cpu"))
                self.graph.forget()
        return self

    def _launch(self, request):
        from snaketune.training.distributed.ranks import Ranks
        from snaketune.training.scoring import run_tests
        from snaketune.training.trainer import Trainer

        request.folder.mkdir(parents=True, exist_ok=True)
        is_training = isinstance(request.params, TrainParams)
        self.launched["training" if is_training else "scoring"] += 1
        if is_training:
            Trainer(request.params, request, Ranks(request.runtime)).run()
        else:
            run_tests(request.params, request, Ranks(request.runtime))
