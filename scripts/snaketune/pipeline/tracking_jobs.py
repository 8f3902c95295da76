"""What the rules that write to MLflow are told."""

import json
from typing import Self

from snaketune.config.experiment import Experiment
from snaketune.config.sweep import Point
from snaketune.pipeline.jobs import ExperimentJob


class LogPointJob(ExperimentJob):
    point: Point | None = None
    """None for the baseline."""
    stamp: str = ""
    """Changes when MLflow no longer has what the last job logged."""

    @classmethod
    def of(cls, name: str, experiment: Experiment, point: Point | None, stamp: str) -> Self:
        return cls(experiment=name, version=1, point=point, stamp=stamp)


class LogExperimentJob(ExperimentJob):
    settings: Experiment
    stamp: str = ""
    """Changes when MLflow no longer has what the last job logged."""

    @classmethod
    def of(cls, name: str, experiment: Experiment, stamp: str) -> Self:
        return cls(experiment=name, version=1, settings=experiment, stamp=stamp)

    def argument(self) -> str:
        # An experiment's defaults depend on its task, so a value that equals a field's default may matter.
        return json.dumps(self.model_dump(mode="json", exclude_unset=True), sort_keys=True)
