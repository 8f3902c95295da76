"""Prepared rows in memory-mapped Arrow files: all that training knows of data."""

import csv
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash
from numpy.typing import ArrayLike, NDArray

from snaketune.utils.errors import UserError
from snaketune.utils.files import atomically

FORMAT_VERSION = b"1"
SAMPLE_RATE = 16_000
IGNORED_LABEL = -100

_COMMON = [
    ("id", pa.string()),
    ("key", pa.uint64()),  # which row this is, wherever it stands in its file; seeds its randomness
    ("digest", pa.uint64()),  # of all that a model sees of the row
    ("length", pa.int32()),  # tokens, or audio samples
]
TEXT_SCHEMA = pa.schema(
    [
        *_COMMON,
        ("input_ids", pa.list_(pa.int32())),
        ("labels", pa.list_(pa.int32())),  # null unless the corpus gives them
        ("token_bytes", pa.list_(pa.int32())),  # UTF-8 bytes behind each token; held-out text only
    ]
)
# A row may be several examples, one after the other. Its labels are -100 outside of the answers.
CONVERSATION_SCHEMA = TEXT_SCHEMA.append(pa.field("example_starts", pa.list_(pa.int32())))
ACCEPTED_ANSWERS = pa.field("accepted", pa.list_(pa.string()))
"""Others than a row's last answer that are right too. Only held-out rows of a corpus with such answers have it."""
REFERENCE = pa.field("reference", pa.string())
"""A row's class or completion as the corpus has it, where its labels could not give that back."""
SPEECH_SCHEMA = pa.schema(
    [
        *_COMMON,
        ("audio", pa.large_binary()),  # mono int16 at SAMPLE_RATE
        ("labels", pa.list_(pa.int32())),  # null for a held-out clip that has no loss, such as a long one
        ("text", pa.string()),  # the manifest's, verbatim
        ("speaker", pa.string()),
        ("language", pa.string()),
    ]
)
SPEECH_POOL_SCHEMA = pa.schema(
    [
        *SPEECH_SCHEMA,
        ("recording", pa.uint64()),  # equal for the segments of one file and channel; null for a whole file
        ("start", pa.float64()),  # in that recording, in seconds
    ]
)


@contextmanager
def row_writer(path: Path, schema: pa.Schema) -> Iterator[pa.RecordBatchFileWriter]:
    versioned = schema.with_metadata({b"snaketune_format": FORMAT_VERSION})
    with atomically(path) as draft, pa.ipc.new_file(str(draft), versioned) as writer:
        yield writer


class Rows:
    """Random access to a file of `row_writer`. Only what is asked for is copied into memory."""

    def __init__(self, path: Path) -> None:
        reader = pa.ipc.open_file(pa.memory_map(str(path)))
        self.schema: pa.Schema = reader.schema
        if (self.schema.metadata or {}).get(b"snaketune_format") != FORMAT_VERSION:
            raise UserError(f"{path} was written by a newer snaketune. Upgrade, or delete the file.")
        self.batches = [reader.get_batch(index) for index in range(reader.num_record_batches)]
        self._starts = np.cumsum([0, *(batch.num_rows for batch in self.batches)])

    def __len__(self) -> int:
        return int(self._starts[-1])

    def append(self, batch: pa.RecordBatch) -> None:
        """Adds rows to this view, and not to the file."""
        self.batches.append(batch)
        self._starts = np.append(self._starts, len(self) + len(batch))

    def column(self, name: str) -> NDArray:
        """A whole column of numbers."""
        chunks = [batch.column(name) for batch in self.batches]
        return pa.chunked_array(chunks, self.schema.field(name).type).to_numpy()

    def has_values(self, name: str) -> bool:
        """Tells whether there is such a column with any cell that is not null. It reads none of them."""
        return name in self.schema.names and any(batch[name].null_count < len(batch) for batch in self.batches)

    def take(self, indices: ArrayLike, columns: list[str] | None = None) -> pa.Table:
        """The rows at `indices`, in that order. `Table.take` would first join all batches in memory."""
        wanted = np.asarray(indices, dtype=np.int64)
        names = columns or self.schema.names
        if not len(wanted):
            return self.schema.empty_table().select(names)
        order = np.argsort(wanted, kind="stable")
        ascending = wanted[order]
        cuts = np.searchsorted(ascending, self._starts)
        parts = [
            self.batches[batch].select(names).take(ascending[cuts[batch] : cuts[batch + 1]] - self._starts[batch])
            for batch in np.flatnonzero(np.diff(cuts))
        ]
        table = pa.Table.from_batches(parts)
        return table.combine_chunks() if np.array_equal(ascending, wanted) else table.take(np.argsort(order))

    def cells(self, name: str, indices: ArrayLike) -> list[NDArray | None]:
        """Gives views of the audio, or lists of numbers, that a few rows hold."""
        wanted = np.asarray(indices, dtype=np.int64)
        batches = np.searchsorted(self._starts, wanted, side="right") - 1
        offsets = wanted - self._starts[batches]
        return [
            _as_array(self.batches[batch].column(name)[offset])
            for batch, offset in zip(batches.tolist(), offsets.tolist(), strict=True)
        ]

    def digest(self, indices: ArrayLike | None = None) -> str:
        """Names what a model sees of these rows in this order, or of all rows in any order."""
        digests = self.column("digest")
        chosen = np.sort(digests) if indices is None else digests[np.asarray(indices)]
        return xxhash.xxh3_64_hexdigest(chosen.tobytes())


def without_formulas(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """A cell that a spreadsheet would run as a formula gets an apostrophe before it."""
    return pc.replace_substring_regex(cells, r"^[=+\-@\t\r]", r"'\0")


def write_safe_csv(path: Path, header: list[str], tables: Iterable[pa.Table]) -> None:
    """Writes a CSV file that is safe to open in a spreadsheet."""
    with atomically(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(header)
        for table in tables:
            columns = (without_formulas(table[name]) for name in header)
            writer.writerows(zip(*(column.to_pylist() for column in columns), strict=True))


def _as_array(cell: pa.Scalar) -> NDArray | None:
    if not cell.is_valid:
        return None
    if isinstance(cell, pa.LargeBinaryScalar):
        return np.frombuffer(cell.as_buffer(), dtype=np.int16)
    return cell.values.to_numpy()
