"""A test set's scores: the totals with their intervals, and the rows behind them."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from snaketune.evaluation.intervals import Estimate, sum_by_unit
from snaketune.store.rows import without_formulas
from snaketune.utils.errors import UserError
from snaketune.utils.files import atomically, write_csv

FORMAT_VERSION = b"1"
SCORES_FILE = "scores.parquet"
PREDICTION_COLUMNS = ["id", "reference", "hypothesis", "reference_normalized", "hypothesis_normalized"]
RATIOS = {
    "wer": ("word_errors", "words"),
    "cer": ("character_errors", "characters"),
    "loss": ("loss", "targets"),
    "exact_match": ("wrong_answers", "answers"),  # Like the others, it counts what is wrong.
}
"""The columns whose sums make each measure by which models are compared."""


def ratio_columns(measure: str) -> tuple[str, str]:
    return RATIOS.get(measure, (f"{measure}_shortfall", "answers"))


@dataclass(frozen=True)
class Scores:
    metrics: dict[str, Any]
    rows: pa.Table
    """Their order depends on the test set alone. `unit` numbers what is resampled."""
    answers: pa.Table | None = None
    """These are the generated answers, of which a row may have several."""

    def write(self, folder: Path) -> None:
        with atomically(folder / SCORES_FILE) as draft:
            versioned = self.rows.replace_schema_metadata({b"snaketune_format": FORMAT_VERSION})
            pq.write_table(versioned, draft, compression="zstd")
        predictions = self.rows if self.answers is None else self.answers
        if "hypothesis" in predictions.column_names:
            columns = [without_formulas(predictions["id"]), *(predictions[name] for name in PREDICTION_COLUMNS[1:])]
            lines = zip(*(column.to_pylist() for column in columns), strict=True)
            write_csv(folder / "predictions.csv", PREDICTION_COLUMNS, lines, line_end="\r\n")


def read_rows(folder: Path, columns: list[str] | None = None) -> pa.Table:
    with pq.ParquetFile(folder / SCORES_FILE) as file:
        if (file.schema_arrow.metadata or {}).get(b"snaketune_format") != FORMAT_VERSION:
            raise UserError(f"{folder / SCORES_FILE} was written by a newer snaketune. Upgrade to read it.")
        return file.read(columns, use_threads=False)


def unit_totals(rows: pa.Table, amount: str, size: str) -> tuple[NDArray, NDArray]:
    units = rows["unit"].to_numpy()
    return sum_by_unit(rows[amount].to_numpy(), units), sum_by_unit(rows[size].to_numpy(), units)


def with_bounds(name: str, estimate: Estimate) -> dict[str, float]:
    return {name: estimate.value, f"{name}_low": estimate.low, f"{name}_high": estimate.high}


def perplexity_of(loss: float) -> float:
    return math.exp(min(loss, 700))  # JSON has no infinity
