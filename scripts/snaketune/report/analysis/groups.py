"""Scores by the columns of `evaluate.by`."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from snaketune.config.metrics import rises
from snaketune.evaluation.comparison import totals_of_part
from snaketune.evaluation.intervals import Estimate
from snaketune.evaluation.scores import read_rows
from snaketune.utils.files import read_json

_FEWEST_ROWS = 10
"""A group needs this many to be called worse than the rest."""


@dataclass(frozen=True)
class GroupScore:
    rows: int
    speakers: int
    estimate: Estimate


class Groups:
    """Scores one model or system by group."""

    def __init__(self, test_groups: Path, scored: Path, metric: str) -> None:
        self._rows, self._metric = read_rows(scored), metric
        listed, ids = read_json(test_groups), self._rows["id"].to_pylist()
        self._members: dict[str, dict[str, list[int]]] = {}
        for column, cells in listed["groups"].items():
            group_of, members = dict(zip(listed["ids"], cells, strict=True)), defaultdict(list)
            for place, name in enumerate(ids):
                members[group_of[name]].append(place)
            self._members[column] = dict(sorted(members.items(), key=lambda entry: (-len(entry[1]), entry[0])))

    def names(self, column: str) -> list[str]:
        """Lists the groups, the largest first. Rows without a value are the group ""."""
        return list(self._members[column])

    def score(self, column: str, name: str) -> GroupScore:
        return self._score_of(np.array(self._members[column][name]))

    def is_worse_than_the_rest(self, column: str, name: str) -> bool:
        """Their intervals are apart. That is stricter than a test at 5%, as is fitting where many groups are tested."""
        own, others = self.score(column, name), np.setdiff1d(np.arange(len(self._rows)), self._members[column][name])
        if min(own.rows, len(others)) < _FEWEST_ROWS:
            return False
        rest = self._score_of(others).estimate
        return own.estimate.high < rest.low if rises(self._metric) else own.estimate.low > rest.high

    def _score_of(self, members: NDArray) -> GroupScore:
        rows = self._rows.take(members)
        estimate = totals_of_part(rows, self._metric).estimate()
        speakers = set(filter(None, rows["speaker"].to_pylist())) if "speaker" in rows.column_names else ()
        estimate = estimate.complement() if rises(self._metric) else estimate
        return GroupScore(len(rows["id"].unique()), len(speakers), estimate)
