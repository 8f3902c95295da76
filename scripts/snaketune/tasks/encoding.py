"""What the `encode` rule asks of a task. Nothing here, or in a task's `prepare`, imports torch at the top."""

from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


@dataclass(frozen=True)
class Encoded:
    columns: dict[str, pa.Array]
    """A value for every row given. Speech: `labels`. Text: `input_ids`, `labels` and `token_bytes`."""
    rejections: dict[int, tuple[str, str]]
    """By position among the rows given: a reason that rows have in common, and this row's detail."""
    restarted: NDArray[np.bool_] | bool = False
    """The rows whose later windows each get a start token. Their ids do not show it, so their digests must."""
    filtered: dict[int, tuple[str, str]] = field(default_factory=dict)
    """As `rejections`, for rows that are not broken."""


class Encoder(Protocol):
    def encode(self, rows: pa.Table, training: bool) -> Encoded:
        """Make rows ready for the model. Held-out rows are never rejected, unless they are conversations.

        Speech rows have `id`, `text`, `language` (may be null) and `length` (audio samples). Text rows have
        `id`, `text`, `input_ids` and `labels`: either `text` or `input_ids` is null, and `labels` may be.
        Conversations have `conversation` too, and rows with classes `label` and `texts`. An encoder of text whose
        columns are not those of `TEXT_SCHEMA` has a `schema`.
        """
