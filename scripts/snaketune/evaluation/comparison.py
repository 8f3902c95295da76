"""Paired comparisons: two models on the same test rows, so that what makes a row hard for both cancels."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from snaketune.evaluation import intervals
from snaketune.evaluation.intervals import Estimate
from snaketune.evaluation.macro_f1 import macro_f1_by_row
from snaketune.evaluation.scores import ratio_columns, read_rows, unit_totals

Verdict = Literal["better", "worse", "unclear"]
FEWEST_TO_COMPARE = 6
"""Five units all fall on one side by chance more than 5% of the time."""
_INTERVALS = {
    "wer": intervals.rate,
    "cer": intervals.rate,
    "loss": intervals.mean,
    "exact_match": intervals.share,
}


@dataclass(frozen=True)
class Totals:
    """One model's errors or nats for each unit of a test set, or the mean of several models'."""

    measure: str
    """`wer`, `cer`, `loss`, or a score that rises, for which the amounts are what is missing to 1."""
    amounts: NDArray
    sizes: NDArray

    @property
    def value(self) -> float:
        return float(self.amounts.sum() / max(self.sizes.sum(), 1))

    def estimate(self) -> Estimate:
        return _INTERVALS.get(self.measure, intervals.bounded_mean)(self.amounts, self.sizes)

    def pairs_with(self, other: "Totals") -> bool:
        return self.measure == other.measure and np.array_equal(self.sizes, other.sizes)


@dataclass(frozen=True)
class Change:
    estimate: Estimate
    """Below zero is better."""
    verdict: Verdict


def read_totals(folder: Path, measure: str) -> Totals:
    columns = ("reference", "hypothesis") if measure == "macro_f1" else ("unit", *ratio_columns(measure))
    return totals_of(read_rows(folder, list(columns)), measure)


def totals_of(rows: pa.Table, measure: str) -> Totals:
    if measure == "macro_f1":
        scores = macro_f1_by_row(np.asarray(rows["reference"]), np.asarray(rows["hypothesis"]))
        return Totals(measure, 1 - scores, np.ones(len(rows)))
    return Totals(measure, *unit_totals(rows, *ratio_columns(measure)))


def totals_of_part(rows: pa.Table, measure: str) -> Totals:
    """Totals some of a test set's rows. If they are all of one unit, such as a speaker, each row becomes a unit."""
    units = np.unique(rows["unit"].to_numpy(), return_inverse=True)[1]
    units = units if units.any() else np.arange(len(units))
    return totals_of(rows.drop_columns("unit").append_column("unit", [units]), measure)


def average(models: list[Totals]) -> Totals:
    return Totals(models[0].measure, np.mean([model.amounts for model in models], axis=0), models[0].sizes)


def compare(model: Totals, other: Totals) -> Change | None:
    """Gives the paired difference, or None unless both were scored on the same words or targets."""
    if not model.pairs_with(other):
        return None
    change = intervals.difference(model.amounts - other.amounts, model.sizes)
    if len(model.sizes) < FEWEST_TO_COMPARE or change.low <= 0 <= change.high:
        return Change(change, "unclear")
    return Change(change, "better" if change.high < 0 else "worse")
