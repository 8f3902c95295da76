"""The folder that `preprocess` writes: one table of the valid rows, and each part's positions in it."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from snaketune.config.data import ALWAYS
from snaketune.store.rows import Rows
from snaketune.utils.errors import UserError
from snaketune.utils.files import read_json
from snaketune.workflow.paths import ExperimentPaths

FORMAT = 1
Positions = NDArray[np.int64]

_COMMON = [
    ("id", pa.string()),
    ("key", pa.uint64()),
    ("size", pa.int32()),  # characters or ids
    ("text", pa.string()),
    ("speaker", pa.string()),
]
TEXT_ROWS = pa.schema(
    [
        *_COMMON,
        ("given_id", pa.string()),  # stands for `id` if the corpus gives every row its own
        ("input_ids", pa.list_(pa.int32())),
        ("labels", pa.list_(pa.int32())),
        ("conversation", pa.string()),  # JSON with `messages` and any `tools`; `text` then joins the messages
    ]
)
CLASS_COLUMNS = pa.schema([("label", pa.string()), ("texts", pa.list_(pa.string()))])  # `text` joins a pair
SPEECH_ROWS = pa.schema(
    [
        *_COMMON,
        ("language", pa.string()),
        ("recording", pa.uint64()),  # equal for the segments of one file
        ("audio", pa.string()),
        ("audio_bytes", pa.large_binary()),
        ("start", pa.float64()),
        ("end", pa.float64()),
        ("channel", pa.int32()),
    ]
)


class CorpusRows:
    def __init__(self, folder: Path, id_column: str) -> None:
        self.rows = Rows(folder / "rows.arrow")
        self._id_column = id_column
        self._sizes = self.rows.column("size")

    def take(self, positions: Positions, columns: list[str]) -> pa.Table:
        stored = [self._id_column if name == "id" else name for name in columns]
        return self.rows.take(positions, stored).rename_columns(columns)

    def batches(self, positions: Positions, size: int = 2 << 20, rows: int = 32_768) -> Iterator[Positions]:
        """Yields runs of these positions that hold about `size` characters or ids at most."""
        for start in range(0, len(positions), rows):
            run = positions[start : start + rows]
            filled = np.cumsum(self._sizes[run], dtype=np.int64) // size
            yield from np.split(run, np.flatnonzero(np.diff(filled)) + 1)


class PreparedCorpus(CorpusRows):
    def __init__(self, paths: ExperimentPaths) -> None:
        self.facts: dict[str, Any] = read_json(paths.corpus_facts)
        if self.facts["format"] != FORMAT:
            raise UserError(f"{paths.corpus} was written by another version of snaketune. Delete it.")
        super().__init__(paths.corpus, self.facts["id_column"])
        self.folder = paths.corpus
        self.has_conversations: bool = self.facts.get("has_conversations", False)
        self.own_columns = CLASS_COLUMNS.names * ("classes" in self.facts) + ["conversation"] * self.has_conversations
        """What its kind of text has beyond the usual."""
        self.has_languages = bool(self.facts["languages"])
        """If not, a column of languages that the rows came with is ignored."""
        self.skipped_checks: list[str] = self.facts.get("skipped_checks", [])

    def take(self, positions: Positions, columns: list[str]) -> pa.Table:
        table = super().take(positions, columns)
        if "language" not in columns or self.has_languages:
            return table
        return table.set_column(columns.index("language"), "language", pa.nulls(len(table), pa.string()))

    def part(self, name: str) -> Positions:
        """Gives `train` in the order from which sizes draw; the others in file order."""
        return np.load(part_path(self.folder, name))

    def training_batches(self) -> list[Positions]:
        """Gives `train` in the batches in which its rows arrived. Without `data.splits` it is one."""
        return np.split(self.part("train"), self.facts.get("batches", [0])[:-1])


def incomplete_path(folder: Path) -> Path:
    """The recordings that lost a segment in reading. Absent if there are none."""
    return folder / "incomplete_recordings.npy"


def part_path(folder: Path, name: str) -> Path:
    return folder / f"{name}.npy"


def training_texts(paths: ExperimentPaths, max_rows: int) -> Iterator[list[str]]:
    """Yields in batches the text of the first `max_rows` training rows of the order, and nothing for given ids."""
    corpus = PreparedCorpus(paths)
    if not corpus.facts["has_ids"]:
        # Subwords of bytes can spell any text, and other ones would train every point again. An alphabet cannot.
        rows = corpus.training_batches()[0][:max_rows]
        if corpus.facts["modality"] == "speech":
            names = [name for name in ("train", ALWAYS) if name in corpus.facts["splits"]]
            rows = np.concatenate([corpus.part(name)[:max_rows] for name in names])
        for positions in corpus.batches(np.sort(rows)):
            yield corpus.take(positions, ["text"])["text"].to_pylist()


def rows_of_each_split(paths: ExperimentPaths, most: int | None) -> Iterator[pa.Table]:
    """Yields batches of all rows, or for each split one batch of at most so many, from all over it."""
    corpus = PreparedCorpus(paths)
    columns = ["id", "input_ids", "labels"] if corpus.facts["has_ids"] else ["id", "text"]
    columns += corpus.own_columns
    for name in corpus.facts["splits"]:
        positions = corpus.part(name)
        batches = corpus.batches(np.sort(positions[:: 1 + len(positions) // most] if most else positions))
        yield from (corpus.take(batch, columns) for batch in islice(batches, 1 if most else None))
