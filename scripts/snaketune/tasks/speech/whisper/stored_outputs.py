"""Brings transcripts that the cache holds from before Whisper's length cap to what decoding gives now."""

from pathlib import Path

import pyarrow as pa

from snaketune.store.rows import SAMPLE_RATE
from snaketune.tasks.speech.seq2seq.prepare import is_whisper
from snaketune.tasks.speech.whisper.prepare import WhisperMetadata


def with_loops_cut(records: pa.Table, tokenizer: Path) -> pa.Table:
    """Leaves longer recordings as they are: their text does not say which window it came from."""
    from snaketune.tasks.speech.transcriber import within_duration

    if not is_whisper(tokenizer):
        return records
    window, rows = WhisperMetadata.read(tokenizer).window_samples / SAMPLE_RATE, records.to_pylist()
    for row in rows:
        if (
            row["seconds"] <= window
            and (cut := within_duration(row["hypothesis"], row["seconds"])) != row["hypothesis"]
        ):
            row |= {"hypothesis": cut, "hit_length_cap": True}
    return pa.Table.from_pylist(rows, records.schema)
