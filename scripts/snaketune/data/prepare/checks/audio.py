"""The decoded clips against their transcripts."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from snaketune.data.prepare.checks import spread
from snaketune.store.problems import DataProblem, DataWarning
from snaketune.store.rows import SAMPLE_RATE, Rows

_SAMPLE_ROWS = 20_000
_CLIPS_HEARD = 300
_SECONDS_HEARD = 60
_LEAST_SHARE = 0.01
"""Any large corpus has a few odd clips."""
_FASTEST, _SLOWEST = 30, 2
"""Letters per second. A corpus of speech in any language has its median between them."""
_QUIETEST_PEAK = 100
"""About 50 dB below full scale."""


def speech_rate(parts: list[Rows]) -> Iterator[DataWarning]:
    table = pa.concat_tables(part.take(spread(len(part), _SAMPLE_ROWS), ["id", "text", "length"]) for part in parts)
    table = table.filter(_letters(table["text"]) > 0)
    if not len(table):
        return
    letters, seconds = _letters(table["text"]), table["length"].to_numpy() / SAMPLE_RATE
    rates = letters / seconds
    median = float(np.median(rates))
    # A single word is often recorded with seconds of silence around it.
    if median > _FASTEST or (median < _SLOWEST and np.median(seconds) > 8):
        yield DataProblem(
            f"The transcripts have about {median:,.1f} letters per second of audio, where speech has 5 to 20. The "
            "clips may be cut wrongly, their times may be in another unit, or the text may be another column's.",
            _examples(table, np.argsort(np.abs(rates - median))),
        )
    elif len(rates) >= 50 and _are_unrelated(letters, seconds):
        yield DataProblem(
            "Longer clips do not have longer transcripts, as they do in speech. The transcripts may belong to other "
            "clips, as when one column of a table was sorted or shifted alone.",
            _examples(table, np.argsort(-np.abs(np.log(rates / median)))),
        )
    elif len(odd := _outliers(letters, seconds, median)) >= _LEAST_SHARE * len(rates):
        yield DataWarning(
            f"{len(odd):,} of {len(rates):,} clips are far too short or too long for their transcripts, at this "
            f"corpus's {median:.0f} letters per second. Part of their audio or of their text may be missing.",
            _examples(table, odd),
        )


def _examples(clips: pa.Table, positions: NDArray[np.int64]) -> list[str]:
    rows = clips.take(positions[:3]).to_pylist()
    return [f"{row['id']} ({row['length'] / SAMPLE_RATE:.1f} s): {row['text']}" for row in rows]


def _letters(texts: pa.ChunkedArray) -> NDArray[np.float64]:
    """A character that stands for a syllable or a number counts as the letters that would spell it."""
    weights = {r"[\pL\pM\pN]": 1.0, r"\p{Han}|\pN": 2.0, r"[\p{Hiragana}\p{Katakana}\p{Hangul}\p{Ethiopic}]": 1.0}
    return np.sum(
        [weight * pc.count_substring_regex(texts, kind).to_numpy() for kind, weight in weights.items()], axis=0
    )


def _are_unrelated(letters: NDArray[np.float64], seconds: NDArray[np.float64]) -> bool:
    """Judges only where both vary widely. Short prompts, or clips that are padded to one length, tell nothing."""
    logs = np.log([letters, seconds])
    return bool(logs.std(axis=1).min() > 0.25 and np.median(letters) > 15 and np.corrcoef(logs)[0, 1] < 0.2)


def _outliers(letters: NDArray[np.float64], seconds: NDArray[np.float64], median: float) -> NDArray[np.int64]:
    expected = letters / median
    is_odd = (expected > 3 * seconds + 1) | (seconds > 4 * expected + 6)
    # Where most clips are padded with silence, one that is not is no faster than speech.
    is_odd &= (expected < seconds) | (letters > 0.8 * _FASTEST * seconds)
    odd = np.flatnonzero(is_odd)
    return odd[np.argsort(-np.abs(np.log(expected / seconds))[odd])]


def audio_level(parts: list[Rows]) -> Iterator[DataWarning]:
    clipped, faint, heard = [], [], 0
    for part in parts:
        positions = spread(len(part), _CLIPS_HEARD)
        for row, audio in zip(
            part.take(positions, ["id", "text"]).to_pylist(), part.cells("audio", positions), strict=True
        ):
            if audio is None or not row["text"]:
                continue
            heard += 1
            levels = np.abs(audio[: _SECONDS_HEARD * SAMPLE_RATE].astype(np.int32))
            if levels.max() < _QUIETEST_PEAK:
                faint.append(f"{row['id']}: its peak is {levels.max()} of 32,768")
            elif (share := (levels > 32_000).mean()) > 0.05:
                clipped.append(f"{row['id']}: {share:.0%} of its samples are at full scale")
    for examples, what in ((clipped, "heavily clipped"), (faint, "nearly silent")):
        if examples and len(examples) >= _LEAST_SHARE * heard:
            yield DataWarning(f"{len(examples):,} of {heard:,} clips that were examined are {what}.", examples)
