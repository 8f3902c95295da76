"""Scores of a speech test set."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from snaketune.evaluation.error_rates import count_edits
from snaketune.evaluation.intervals import ENOUGH_UNITS, rate
from snaketune.evaluation.normalizers import normalize
from snaketune.evaluation.scores import RATIOS, Scores, unit_totals, with_bounds
from snaketune.utils.errors import UserError

_GIVEN = pa.schema(
    [
        ("id", pa.string()),
        ("speaker", pa.string()),
        ("seconds", pa.float64()),
        ("reference", pa.string()),
        ("hypothesis", pa.string()),
        ("hit_length_cap", pa.bool_()),
    ]
)
_RATES = {
    "wer": RATIOS["wer"],
    "cer": RATIOS["cer"],
    "wer_raw": ("raw_word_errors", "raw_words"),
    "substitution_rate": ("substitutions", "words"),
    "deletion_rate": ("deletions", "words"),
    "insertion_rate": ("insertions", "words"),
}


def score_transcripts(rows: pa.Table, normalizer: str, replacements: dict[str, str] | None = None) -> Scores:
    if not rows.num_rows:
        raise UserError("The test set has no usable clips. See data/rejected.csv, or raise data.test_size.")
    order = [(name, "ascending") for name in ("id", "reference", "seconds", "hypothesis")]
    rows = _with_errors(rows.select(_GIVEN.names).cast(_GIVEN).sort_by(order), normalizer, replacements)
    speakers = rows["speaker"].to_pylist()
    named = len(set(filter(None, speakers)))
    by_speaker = named >= ENOUGH_UNITS
    units = _speaker_units(speakers) if by_speaker else np.arange(len(speakers))
    rows = rows.append_column("unit", pa.array(units))

    metrics: dict[str, Any] = {}
    for name, columns in _RATES.items():
        metrics |= with_bounds(name, rate(*unit_totals(rows, *columns)))
    metrics |= {name: int(rows[name].to_numpy().sum()) for name in ("substitutions", "deletions", "insertions")}
    metrics |= {
        "capped_hypotheses": rows["hit_length_cap"].to_pylist().count(True),
        "empty_hypotheses": rows["hypothesis_normalized"].to_pylist().count(""),
        "test_examples": rows.num_rows,
        "test_words": int(rows["words"].to_numpy().sum()),
        "test_speakers": named,
        "interval_over": "speakers" if by_speaker else "rows",
        "interval_units": int(units.max()) + 1,
    }
    return Scores(metrics, rows)


def _with_errors(rows: pa.Table, normalizer: str, replacements: dict[str, str] | None) -> pa.Table:
    verbatim = rows["reference"].to_pylist(), rows["hypothesis"].to_pylist()
    references, hypotheses = normalize(*verbatim, normalizer, replacements)
    words = count_edits(references, hypotheses, "wer")
    characters = count_edits(references, hypotheses, "cer")
    raw_words = count_edits(*verbatim, "wer")
    columns = {
        "reference_normalized": references,
        "hypothesis_normalized": hypotheses,
        "words": [row.length for row in words],
        "word_errors": [row.errors for row in words],
        "substitutions": [row.substitutions for row in words],
        "deletions": [row.deletions for row in words],
        "insertions": [row.insertions for row in words],
        "characters": [row.length for row in characters],
        "character_errors": [row.errors for row in characters],
        "raw_words": [row.length for row in raw_words],
        "raw_word_errors": [row.errors for row in raw_words],
    }
    for name, values in columns.items():
        rows = rows.append_column(name, pa.array(values))
    return rows


def _speaker_units(speakers: list[str | None]) -> NDArray:
    """A clip without a speaker is a unit of its own."""
    numbers: dict[str | int, int] = {}
    return np.array([numbers.setdefault(speaker or row, len(numbers)) for row, speaker in enumerate(speakers)])
