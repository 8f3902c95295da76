"""An action is one stage at one place, such as the training of one point. Its receipt says what it was made from."""

import re
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from snaketune.config.experiment import Experiment
from snaketune.config.sweep import Point
from snaketune.pipeline.paths import LOGS, POINT_PATTERN, RESULTS, ExperimentPaths, PointPaths, point_of

if TYPE_CHECKING:
    from snaketune.pipeline.graph import Graph

BASELINE = "baseline"


@dataclass(frozen=True)
class Action:
    graph: "Graph" = field(compare=False, repr=False)
    stage: str
    name: str = ""
    """Of the experiment. Empty for a stage that looks across experiments."""
    place: str = ""
    """A point's folder within the experiment's, or `baseline`."""
    part: str = ""
    """Which rows `encode` makes."""

    @property
    def experiment(self) -> Experiment:
        return self.graph.experiments[self.name]

    @property
    def paths(self) -> ExperimentPaths:
        return ExperimentPaths(self.name)

    @property
    def point(self) -> Point | None:
        return _point_at(self.place)

    @property
    def trained_point(self) -> Point:
        """For a stage that the baseline lacks."""
        assert self.point, f"{self.stage} needs a point"
        return self.point

    @cached_property
    def folder(self) -> PointPaths:
        return PointPaths(RESULTS.joinpath(self.name, self.place))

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
        return self.paths.sources(self.stage)

    def here(self, stage: str) -> "Action":
        """Another stage of the same point."""
        return self.graph.action(stage, self.name, self.place)

    def above(self, stage: str, part: str = "") -> "Action":
        """A stage of the whole experiment."""
        return self.graph.action(stage, self.name, part=part)


@cache
def _point_at(place: str) -> Point | None:
    match = re.fullmatch(POINT_PATTERN, place)
    return point_of(*match.groups()) if match else None
