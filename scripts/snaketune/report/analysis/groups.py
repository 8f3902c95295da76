"""Error rates by the columns of `evaluate.by`."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import numpy as np

from snaketune.evaluation.error_rates import ErrorMetric
from snaketune.evaluation.intervals import Estimate
from snaketune.evaluation.scores import RATIOS, read_rows
from snaketune.files import read_json
from snaketune.report.analysis.transcripts import Errors

_FEWEST_CLIPS = 10
"""To call a group worse than the rest."""


@dataclass(frozen=True)
class GroupScore:
    clips: int
    speakers: int
    rate: Estimate


class Groups:
    """Of one scored model or system."""

    def __init__(self, test_groups: Path, scored: Path, metric: str) -> None:
        rows = read_rows(scored, ["id", "speaker", "unit", *RATIOS[metric]])
        self._errors, self._speakers = Errors(rows, cast(ErrorMetric, metric)), rows["speaker"].to_numpy()
        listed = read_json(test_groups)
        places = {name: place for place, name in enumerate(rows["id"].to_pylist())}
        self._members: dict[str, dict[str, list[int]]] = {}
        for column, cells in listed["groups"].items():
            members = defaultdict(list)
            for name, cell in zip(listed["ids"], cells, strict=True):
                members[cell].append(places[name])
            self._members[column] = dict(sorted(members.items(), key=lambda entry: (-len(entry[1]), entry[0])))

    def names(self, column: str) -> list[str]:
        """The largest first. Clips without a value are the group ""."""
        return list(self._members[column])

    def score(self, column: str, name: str) -> GroupScore:
        members = np.sort(self._members[column][name])
        return GroupScore(len(members), len(set(filter(None, self._speakers[members]))), self._errors.rate_of(members))

    def is_worse_than_the_rest(self, column: str, name: str) -> bool:
        """Their intervals are apart. That is stricter than a test at 5%, as is fitting where many groups are tested."""
        rest = np.setdiff1d(np.arange(len(self._speakers)), self._members[column][name])
        own = self.score(column, name)
        return min(own.clips, len(rest)) >= _FEWEST_CLIPS and own.rate.low > self._errors.rate_of(rest).high
