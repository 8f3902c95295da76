"""Where a speech model's errors are: in which clips, words, speakers and durations."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa

from snaketune.evaluation.comparison import totals_of_part
from snaketune.evaluation.error_rates import ErrorMetric, align
from snaketune.evaluation.intervals import Estimate
from snaketune.evaluation.scores import RATIOS

_WORST_CLIPS = 8
_CONFUSIONS = 8
_SPEAKERS = 8
_DURATION_GROUPS = 4
_DIGIT = re.compile(r"\d")


@dataclass(frozen=True)
class Stretch:
    """Words that match, or a run of errors."""

    said: str
    heard: str
    errors: int


@dataclass(frozen=True)
class Group:
    name: str
    clips: int
    rate: Estimate


def stretches(reference: str, hypothesis: str, metric: ErrorMetric) -> Iterator[Stretch]:
    aligned, join = align(reference, hypothesis, metric), (" " if metric == "wer" else "").join
    for equal, run in groupby(aligned.alignments[0], key=lambda chunk: chunk.type == "equal"):
        chunks = list(run)
        said = aligned.references[0][chunks[0].ref_start_idx : chunks[-1].ref_end_idx]
        heard = aligned.hypotheses[0][chunks[0].hyp_start_idx : chunks[-1].hyp_end_idx]
        yield Stretch(join(said), join(heard), 0 if equal else max(len(said), len(heard)))


class Errors:
    """Finds one model's errors in the rows of its `scores.parquet`."""

    def __init__(self, rows: pa.Table, metric: ErrorMetric) -> None:
        self.rows, self.metric = rows, metric
        self.errors, self.lengths = (rows[name].to_numpy() for name in RATIOS[metric])

    def worst_clips(self) -> list[dict[str, Any]]:
        """Ranks by errors beyond the test set's rate, so that neither the longest nor the shortest clips win."""
        excess = self.errors - self.lengths * min(self.errors.sum() / max(self.lengths.sum(), 1), 0.5)
        ranked = np.argsort(-excess, kind="stable")
        chosen = ranked[self.errors[ranked] > 0][:_WORST_CLIPS]
        return [
            row
            | {
                "errors": int(self.errors[index]),
                "length": int(self.lengths[index]),
                "diff": list(stretches(row["reference_normalized"], row["hypothesis_normalized"], self.metric)),
            }
            for index, row in zip(chosen, self.rows.take(chosen).to_pylist(), strict=True)
        ]

    def confusions(self) -> list[tuple[tuple[str, str], int]]:
        """Gives the confusions that recur."""
        counts: Counter[tuple[str, str]] = Counter()
        for stretch in self.wrong_stretches():
            said, heard = (text.split() if self.metric == "wer" else text for text in (stretch.said, stretch.heard))
            one_for_one = len(said) == len(heard)
            counts.update(zip(said, heard, strict=True) if one_for_one else [(stretch.said, stretch.heard)])
        return [(pair, count) for pair, count in counts.most_common(_CONFUSIONS) if count > 1]

    def share_from_digits(self) -> float:
        """Gives the share of errors where one side has digits and the other has words."""
        in_digits = sum(
            stretch.errors
            for stretch in self.wrong_stretches()
            if stretch.said
            and stretch.heard
            and bool(_DIGIT.search(stretch.said)) != bool(_DIGIT.search(stretch.heard))
        )
        return in_digits / max(int(self.errors.sum()), 1)

    def by_speaker(self) -> list[Group]:
        """Gives the speakers with the most clips, worst first."""
        speakers = self.rows["speaker"].to_numpy()
        commonest = Counter(filter(None, speakers)).most_common(_SPEAKERS)
        groups = [self._group(name, speakers == name) for name, _ in commonest]
        return sorted(groups, key=lambda group: -group.rate.value)

    def by_duration(self) -> list[Group]:
        seconds = self.rows["seconds"].to_numpy()
        edges = np.quantile(seconds, np.linspace(0, 1, _DURATION_GROUPS + 1)[1:-1])
        places = np.searchsorted(edges, seconds)
        members = (places == place for place in np.unique(places))
        return [self._group(f"{seconds[own].min():.1f} to {seconds[own].max():.1f} s", own) for own in members]

    def _group(self, name: str, members: np.ndarray) -> Group:
        return Group(name, int(members.sum()), totals_of_part(self.rows.filter(members), self.metric).estimate())

    def wrong_stretches(self) -> Iterator[Stretch]:
        wrong = self.rows.filter(self.errors > 0)
        texts = (wrong[name].to_pylist() for name in ("reference_normalized", "hypothesis_normalized"))
        for reference, hypothesis in zip(*texts, strict=True):
            yield from (stretch for stretch in stretches(reference, hypothesis, self.metric) if stretch.errors)
