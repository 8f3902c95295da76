"""A CTC model's outputs as they are stored with a clip's record, so that a new language model need not run it."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from snaketune.evaluation.ngram.beam_search import SYMBOLS_PER_FRAME, likeliest_symbols

Frames = tuple[NDArray, NDArray]
"""The `likeliest_symbols` of a clip."""


def frame_columns(log_probs: NDArray) -> dict[str, bytes]:
    ids, best = likeliest_symbols(log_probs)
    return {"symbol_ids": ids.tobytes(), "log_probs": best.tobytes()}


def stored_frames(records: pa.Table, head_rows: int) -> list[Frames]:
    width = min(head_rows, SYMBOLS_PER_FRAME)
    return [
        (np.frombuffer(ids, np.int32).reshape(-1, width), np.frombuffer(log_probs, np.float32).reshape(-1, width))
        for ids, log_probs in zip(records["symbol_ids"].to_pylist(), records["log_probs"].to_pylist(), strict=True)
    ]
