"""A job is one stage in one folder, such as the training of one point. Its receipt says what it was made from."""

import re
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from snaketune.config.experiment import Experiment
from snaketune.config.sweep import Point
from snaketune.workflow.params import Params
from snaketune.workflow.paths import LOGS, POINT_PATTERN, RESULTS, ExperimentPaths, PointPaths, point_of
from snaketune.workflow.rules import Rule, declared_rules
from snaketune.workflow.step import Step, step_of

if TYPE_CHECKING:
    from snaketune.workflow.graph import Graph

BASELINE = "baseline"
_RECEIPT = re.compile(
    rf"(?:(?P<name>[^/]+)/(?:(?P<point_folder>{BASELINE}|{POINT_PATTERN})/)?work|\.work)/"
    r"(?P<stage>download|encode|\w+)(?:_(?P<part>[^/]+))?\.json"
)


@dataclass(frozen=True)
class Job:
    graph: "Graph" = field(compare=False, repr=False)
    stage: str
    name: str = ""
    """The experiment's. A stage that looks across experiments has none."""
    point_folder: str = ""
    """A point's folder within the experiment's, or `baseline`."""
    part: str = ""
    """What `download` fetches, or which rows `encode` makes."""

    @classmethod
    def with_receipt(cls, graph: "Graph", receipt: str) -> "Job":
        """`receipt` is a path within `results/`."""
        match = _RECEIPT.fullmatch(receipt)
        assert match, f"{receipt} is no receipt"
        return graph.job(**match.groupdict(""))

    @cached_property
    def step(self) -> Step:
        return step_of(self.stage)

    @property
    def rule(self) -> Rule:
        return self.graph.given_rules.get(self) or declared_rules()[self.stage, self.point_folder == BASELINE]

    @cached_property
    def inputs(self) -> list["Job"]:
        found: list[Job] = []
        for entry in self.rule.inputs:
            found += entry(self) if callable(entry) else [Job.with_receipt(self.graph, self._fill(entry))]
        return found

    @property
    def outputs(self) -> list[Path]:
        """Gives those that its rule declares besides the receipt."""
        return [RESULTS / self._fill(output) for output in self.rule.outputs]

    @property
    def params(self) -> Params:
        version = self.step.version(self) if callable(self.step.version) else self.step.version
        return self.step.params(self).model_copy(update={"version": version})

    @property
    def experiment(self) -> Experiment:
        return self.graph.experiments[self.name]

    @property
    def paths(self) -> ExperimentPaths:
        return ExperimentPaths(self.name)

    @property
    def point(self) -> Point | None:
        return _point_at(self.point_folder)

    @property
    def trained_point(self) -> Point:
        assert self.point, f"{self.stage} needs a point"
        return self.point

    @cached_property
    def folder(self) -> PointPaths:
        return PointPaths(RESULTS.joinpath(self.name, self.point_folder))

    @property
    def label(self) -> str:
        """Names its log and its receipt."""
        return f"{self.stage}_{self.part}" if self.part else self.stage

    @cached_property
    def receipt(self) -> Path:
        return self.folder.receipt(self.label)

    @property
    def log(self) -> Path:
        return self.folder.log(self.label) if self.name else LOGS / f"{self.label}.log"

    @property
    def attempt(self) -> Path:
        return self.receipt.with_suffix(".attempt.json")

    @property
    def sources(self) -> Path:
        return self.paths.sources(self.label)

    def here(self, stage: str) -> "Job":
        """Gives another stage of the same point."""
        return self.graph.job(stage, self.name, self.point_folder)

    def above(self, stage: str, part: str = "") -> "Job":
        """Gives a stage of the whole experiment."""
        return self.graph.job(stage, self.name, part=part)

    def _fill(self, pattern: str) -> str:
        point = self.point
        sweep = (
            {"dataset_size": point.dataset_size, "percent_sample": point.percent, "seed": point.seed} if point else {}
        )
        return pattern.format(experiment=self.name, part=self.part, **sweep)


@cache
def _point_at(folder: str) -> Point | None:
    match = re.fullmatch(POINT_PATTERN, folder)
    return point_of(*match.groups()) if match else None


def is_receipt(path: str) -> bool:
    return bool(_RECEIPT.fullmatch(path))
