"""Scores of a language model's test set."""

import math
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from snaketune.evaluation.intervals import ENOUGH_UNITS, Estimate, mean, share
from snaketune.evaluation.scores import RATIOS, Scores, perplexity_of, unit_totals, with_bounds
from snaketune.utils.errors import UserError

_GIVEN = pa.schema(
    [
        ("id", pa.string()),
        ("window", pa.int64()),
        ("loss", pa.float64()),
        ("targets", pa.int64()),
        ("correct", pa.int64()),
        ("bytes", pa.int64()),
    ]
)


def score_likelihood(windows: pa.Table) -> Scores:
    order = [(name, "ascending") for name in ("id", "window", "targets", "loss")]
    windows, answers = windows.sort_by(order), None
    generated = windows["generated"].to_pylist() if "generated" in windows.column_names else None
    windows = windows.select(_GIVEN.names).cast(_GIVEN)
    if generated:
        windows, answers = _with_answers(windows, generated)
    rows = windows.filter(pc.field("targets") > 0)
    _check(rows)
    units, unit_name = _units(rows["id"].combine_chunks().dictionary_encode().indices.to_numpy())
    rows = rows.append_column("unit", pa.array(units, pa.int64()))

    loss = mean(*unit_totals(rows, *RATIOS["loss"]))
    metrics: dict[str, Any] = with_bounds("perplexity", Estimate(*map(perplexity_of, loss)))
    metrics |= with_bounds("loss", loss)
    if not rows["bytes"].null_count and rows["bytes"].to_numpy().any():
        nats, size = unit_totals(rows, "loss", "bytes")
        metrics |= with_bounds("bits_per_byte", mean(nats / math.log(2), size))
    if not rows["correct"].null_count:
        metrics |= with_bounds("token_accuracy", share(*unit_totals(rows, "correct", "targets")))
    if generated:
        metrics |= with_bounds("exact_match", share(*unit_totals(rows, *RATIOS["exact_match"])).complement())
        unfinished = sum(not answer["is_finished"] for each in generated for answer in each)
        metrics |= {"test_answers": sum(map(len, generated)), "capped_hypotheses": unfinished}
    metrics |= {
        "test_examples": len(windows["id"].unique()),
        "test_windows": windows.num_rows,
        "test_targets": int(rows["targets"].to_numpy().sum()),
        "interval_over": unit_name,
        "interval_units": int(units.max()) + 1,
    }
    return Scores(metrics, rows, answers)


def _with_answers(windows: pa.Table, generated: list[list[dict[str, Any]]]) -> tuple[pa.Table, pa.Table]:
    """Gives the windows with their counts of answers, and a row for each answer."""

    def is_wrong(answer: dict[str, Any]) -> bool:
        return not answer["is_finished"] or answer["hypothesis_normalized"] != answer["reference_normalized"]

    windows = windows.append_column("answers", pa.array(map(len, generated), pa.int64()))
    windows = windows.append_column("wrong_answers", pa.array([sum(map(is_wrong, each)) for each in generated]))
    owned = zip(windows["id"].to_pylist(), generated, strict=True)
    return windows, pa.Table.from_pylist([answer | {"id": id_} for id_, each in owned for answer in each])


def _check(rows: pa.Table) -> None:
    if not rows.num_rows:
        raise UserError("The test set has no token to score. Give it longer rows, or raise data.test_size.")
    broken = np.flatnonzero(~np.isfinite(rows["loss"].to_numpy()))
    if len(broken):
        raise UserError(
            f"The loss of test row {rows['id'][broken[0]]} is not finite. "
            "Score with evaluate.precision: fp32, or train with a lower learning rate."
        )


def _units(documents: NDArray) -> tuple[NDArray, str]:
    """The units are whole rows if there are enough, and else runs of neighbouring windows, which share their topic."""
    count = documents[-1] + 1
    if count >= ENOUGH_UNITS or count == len(documents):
        return documents, "rows"
    position = np.arange(len(documents)) - np.searchsorted(documents, documents)
    block_length = max(len(documents) // ENOUGH_UNITS, 1)
    return np.cumsum(position % block_length == 0) - 1, "blocks"
