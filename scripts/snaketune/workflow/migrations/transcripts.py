"""Brings transcripts that the cache holds from before Whisper's length cap to what decoding gives now."""

from collections.abc import Callable

import pyarrow as pa


def with_loops_cut(records: pa.Table, window_seconds: float, within_duration: Callable[[str, float], str]) -> pa.Table:
    """Leaves longer recordings as they are: their text does not say which window it came from."""
    rows = records.to_pylist()
    for row in rows:
        cut = within_duration(row["hypothesis"], row["seconds"])
        if row["seconds"] <= window_seconds and cut != row["hypothesis"]:
            row |= {"hypothesis": cut, "hit_length_cap": True}
    return pa.Table.from_pylist(rows, records.schema)
