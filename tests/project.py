"""A working directory, driven through real Snakemake or, to save start-up time, step by step in this process."""

import json
import os
import re
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import yaml

from snaketune import SNAKEFILE
from snaketune.cli.selftest.cases import prepare
from snaketune.config.experiment import Experiment
from snaketune.config.train import PerformanceSettings
from snaketune.store.rows import Rows
from snaketune.training.requests import Request
from snaketune.utils.files import read_json_lines
from snaketune.workflow.params import EvaluateParams, TrainParams, part_of
from snaketune.workflow.paths import ExperimentPaths, TrainingPaths
from snaketune.workflow.prepared import pretrained_folder
from snaketune.workflow.runtime import Runtime


class Project:
    def __init__(self, root, materials=None):
        self.root = Path(root)
        self.root.mkdir(exist_ok=True)
        if materials:
            (self.root / "materials").symlink_to(materials)

    def configure(self, **experiments):
        (self.root / "config.yaml").write_text(yaml.safe_dump({"experiments": experiments}))

    def command(self, *arguments, gpus=1):
        resources = ["--resources", f"gpu={gpus}"]
        return [sys.executable, "-m", "snakemake", *arguments, "-s", str(SNAKEFILE), *resources, "--cores", "16"]

    def start(self, *arguments, gpus=1, output=subprocess.PIPE):
        command = self.command(*arguments, gpus=gpus)
        streams = {"stdout": output, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen(command, cwd=self.root, start_new_session=True, **streams)

    def snakemake(self, *arguments, gpus=1, succeeds=True):
        process = self.start(*arguments, gpus=gpus)
        output = process.communicate()[0]
        assert (process.returncode == 0) == succeeds, output
        return output

    def planned(self, *arguments, gpus=1):
        """How many jobs of each rule a dry run plans, and for which experiments and points."""
        output = self.snakemake("-n", *arguments, gpus=gpus)
        found = re.findall(r"^(?:local)?rule (\w+):\n((?:    .*\n)*)", output, flags=re.MULTILINE)
        places = [(rule, re.search(r"wildcards: (.*)", body)) for rule, body in found]
        return Counter(rule for rule, _ in found), [(rule, place[1]) for rule, place in places if place]

    def prepare(self, settings, name="tiny"):
        """Run the steps up to `sample` in this process, whose working directory must be the project."""
        experiment = Experiment.model_validate(settings)
        prepare(name, experiment)
        return Prepared(name, experiment)


@dataclass
class Prepared:
    name: str
    experiment: Experiment
    device: str = "cpu"

    @property
    def paths(self):
        return ExperimentPaths(self.name)

    def but(self, **train):
        """The same data with other `train` settings."""
        settings = self.experiment.model_dump(mode="json")
        return replace(self, experiment=Experiment.model_validate(settings | {"train": settings["train"] | train}))

    def on(self, device):
        return replace(self, device=device)

    def training_request(self, folder, ranks=1):
        params = TrainParams.of(self.name, self.experiment, self.experiment.points[0])
        return self._request(params, folder, pretrained_folder(self.paths), ranks)

    def scoring_request(self, folder, weights, ranks=1):
        return self._request(EvaluateParams.of(self.name, self.experiment, None), folder, weights, ranks)

    def training(self, folder="run", **params):
        from snaketune.training.distributed.ranks import Ranks
        from snaketune.training.trainer import Trainer

        request = self.training_request(folder)
        return Trainer(request.params.model_copy(update=params), request, Ranks(request.runtime))

    def train(self, folder="run", **params):
        self.training(folder, **params).run()
        return Trained(TrainingPaths(Path(folder)))

    def score(self, weights=None, folder="scores"):
        """The test set's records by id and window, from `weights` or the pretrained checkpoint."""
        from snaketune.training.distributed.ranks import Ranks
        from snaketune.training.scoring import run_tests

        request = self.scoring_request(folder, weights or pretrained_folder(self.paths))
        run_tests(request.params, request, Ranks(request.runtime))
        return read_records(request)

    def task(self, training=True, weights=None):
        import torch

        from snaketune.tasks.base import ModelSpec, load_task

        torch.manual_seed(0)
        recipe = self.experiment.train if training else None
        origin = ModelSpec(
            self.experiment.model, weights or pretrained_folder(self.paths), self.paths.tokenizer, recipe
        )
        return load_task(self.experiment.task, origin)

    def batch(self, task, part="size_all", count=None):
        rows = Rows(self.paths.rows(part))
        examples = task.examples(rows, np.arange(len(rows)))
        return examples.batch(np.arange(count or len(examples)))

    def _request(self, params, folder, weights, ranks):
        Path(folder).mkdir(exist_ok=True)
        performance = part_of(self.experiment.train, PerformanceSettings)
        runtime = Runtime(
            device=self.device, ranks=ranks, performance=performance, prompts=self.experiment.evaluate.prompts
        )
        return Request(params=params, runtime=runtime, weights=weights, folder=Path(folder))


@dataclass
class Trained:
    paths: TrainingPaths

    @property
    def history(self):
        return read_json_lines(self.paths.history)

    @property
    def losses(self):
        return [line["loss"] for line in self.history]

    @property
    def outcome(self):
        return json.loads((self.paths.root / "outcome.json").read_text())

    @property
    def weights(self):
        return (self.paths.model / "model.safetensors").read_bytes()


def loss_of(task, batch, training=True):
    """The summed loss, and the number of targets."""
    loss, targets = task(task.inputs(batch, training))
    return loss, int(targets)


def read_records(request):
    import pyarrow.parquet as pq

    records = pq.read_table(request.records("test")).to_pylist()
    return sorted(records, key=lambda record: (record["id"], record.get("window")))


def corpora():
    import pytest

    if not os.environ.get("SNAKETUNE_CORPORA"):
        pytest.skip("SNAKETUNE_CORPORA does not name the folder of real corpora")
    return Path(os.environ["SNAKETUNE_CORPORA"]).resolve()
