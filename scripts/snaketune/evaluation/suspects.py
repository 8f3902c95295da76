"""How badly a clip's transcript disagrees with what a model heard in it.

A model's own errors are scattered and keep a word's length. A wrong label makes one long stretch of errors, often of
letters that one side lacks altogether. So the score is that of the worst stretch, and not the clip's error rate.
"""

import math
import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

from snaketune.evaluation.error_rates import align, count_edits
from snaketune.evaluation.normalizers import normalize

COLUMNS = ["id", "score", "reason", "reference", "hypothesis"]
_ERRORS_IF_WRONG = 0.75  # The character error rate between two unrelated texts.
_SUBSTITUTION = 0.6  # Of the weight of a letter that is missing on one side.
_SPELT_NUMBER = 0.3  # Likewise.
_LETTERS_A_DIGIT = 8
_MOSTLY = 0.7


class _Stretch(NamedTuple):
    score: float = 0.0
    said: int = 0
    """Characters of the transcript in it."""
    heard: int = 0

    def followed_by(self, other: "_Stretch") -> "_Stretch":
        return _Stretch(*(first + second for first, second in zip(self, other, strict=True)))  # type: ignore[arg-type]


@dataclass(frozen=True)
class Judged:
    """A model's transcripts of clips that it has not trained on."""

    records: list[dict[str, Any]]
    references: list[str]
    hypotheses: list[str]

    @classmethod
    def of(cls, records: list[dict[str, Any]], normalizer: str, replacements: dict[str, str]) -> "Judged":
        texts = ([record[name] for record in records] for name in ("reference", "hypothesis"))
        references, hypotheses = normalize(next(texts), next(texts), normalizer, replacements)
        # A repetition loop is the model's fault, and would outweigh any wrong label.
        pairs = zip(records, references, hypotheses, strict=True)
        return cls(
            records, references, [heard[: len(said)] if row["hit_length_cap"] else heard for row, said, heard in pairs]
        )

    @property
    def usual_error_rate(self) -> float:
        """Gives the character error rate of the median clip, since most labels are right."""
        edits = count_edits(self.references, self.hypotheses, "cer")
        return statistics.median(each.errors / max(each.length, 1) for each in edits)

    def ranking(self) -> list[dict[str, Any]]:
        usual = min(max(self.usual_error_rate, 0.1), 0.5)
        # The log odds of a wrong label against a right one, for a wrong character and for a right one.
        wrong, right = math.log(_ERRORS_IF_WRONG / usual), math.log((1 - _ERRORS_IF_WRONG) / (1 - usual))
        rows: list[dict[str, Any]] = []
        for record, said, heard in zip(self.records, self.references, self.hypotheses, strict=True):
            worst = _worst(_stretches(said, heard, wrong, right))
            rows.append(record | {"score": round(worst.score, 1), "reason": _reason(worst, said, heard)})
        return [
            {name: row[name] for name in COLUMNS} for row in sorted(rows, key=lambda row: (-row["score"], row["id"]))
        ]


def _stretches(said: str, heard: str, wrong: float, right: float) -> Iterator[_Stretch]:
    for is_right, run in groupby(align(said, heard, "cer").alignments[0], lambda chunk: chunk.type == "equal"):
        pairs = [(said[at.ref_start_idx : at.ref_end_idx], heard[at.hyp_start_idx : at.hyp_end_idx]) for at in run]
        own, other = map("".join, zip(*pairs, strict=True))
        if is_right:
            yield _Stretch(right * len(own), len(own), len(other))
            continue
        errors = sum(_SUBSTITUTION * len(left) if left and over else len(left + over) for left, over in pairs)
        # Where one side writes a number in digits, the letters that the other has for it are little evidence.
        digits = abs(sum(map(str.isdigit, own)) - sum(map(str.isdigit, other)))
        excused = (1 - _SPELT_NUMBER) * min(errors, _LETTERS_A_DIGIT * digits)
        yield _Stretch(wrong * (errors - excused), len(own), len(other))


def _worst(stretches: Iterator[_Stretch]) -> _Stretch:
    """Gives the run with the largest sum of scores."""
    worst = run = _Stretch()
    for stretch in stretches:
        run = run.followed_by(stretch) if run.score > 0 else stretch
        worst = max(worst, run)
    return worst


def _reason(worst: _Stretch, said: str, heard: str) -> str:
    if not worst.score:
        return "audio and transcript agree"
    if not heard:
        return "no speech was heard"
    if worst.said >= _MOSTLY * len(said) and worst.heard >= _MOSTLY * len(heard) and said:
        return "the transcript is of other audio"
    if worst.said < _MOSTLY * worst.heard:
        return "speech is missing from the transcript"
    if worst.heard < _MOSTLY * worst.said:
        return "words of the transcript were not heard"
    return "other words were heard"
