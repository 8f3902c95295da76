"""What a reader yields.

A table has a column for each role that its file has, and `line`, the row's number in that file. A row that
could not be parsed has a reason in `problem`. Embedded audio is in `audio_bytes`, and a time in
milliseconds in `start_ms`, `end_ms` or `duration_ms`.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from operator import length_hint
from typing import Any, TypedDict

import pyarrow as pa

from snaketune.config.data import TEXT_ROLES

BATCH_ROWS = 32_768
BATCH_CHARACTERS = 8 << 20
_TYPES = {"line": pa.int64(), "audio_bytes": pa.large_binary()}


class Record(TypedDict, total=False):
    """A row of any reader, with its cells as they are written. A table's row may have any other role too."""

    line: int
    problem: str | None
    id: str | None
    text: str | None
    speaker: str | None
    split: str | None
    # A clip, or a segment of a recording
    audio: str | None
    audio_bytes: bytes | None
    language: str | None
    start: str | None
    end: str | None
    duration: str | None
    channel: str | None
    # Ids
    input_ids: list[int] | str | None
    labels: list[int] | str | None
    attention_mask: list[int] | str | None
    # A conversation, with lists as JSON
    messages: str | None
    prompt: str | None
    completion: str | None
    liked: str | None
    # One message of a conversation
    role: str | None
    thread: str | None
    turn: str | None


@dataclass(frozen=True)
class Cue:
    """A stretch of a recording with its text, from subtitles or from a labelling tool. Times are in seconds."""

    start: float
    end: float
    lines: list[str]
    speaker: str | None = None
    problem: str | None = None

    def record(self, audio: str, number: int) -> Record:
        start, end = f"{self.start:.6f}", f"{self.end:.6f}"
        text = " ".join(" ".join(self.lines).split())
        return Record(
            line=number, audio=audio, text=text, speaker=self.speaker, problem=self.problem, start=start, end=end
        )


def tabulate(records: Iterable[Record]) -> Iterator[pa.Table]:
    """Yields batches of records whose values are text, or for the roles of ids also lists."""
    batch, size = [], 0
    for record in records:
        batch.append(record)
        size += (
            length_hint(record["input_ids"]) * 8 if "input_ids" in record else sum(map(length_hint, record.values()))
        )
        if len(batch) == BATCH_ROWS or size > BATCH_CHARACTERS:
            yield _table(batch)
            batch, size = [], 0
    if batch:
        yield _table(batch)


def id_lists(cells: list[Any]) -> pa.Array:
    """Makes lists of whole numbers from lists, "1 2 3" or "[1, 2, 3]". Anything else becomes null."""
    return pa.array(map(_id_list, cells), pa.list_(pa.int64()))


def _id_list(cell: Any) -> list[int] | None:
    if isinstance(cell, str):
        try:
            cell = list(map(int, cell.strip().strip("[]").replace(",", " ").split()))
        except ValueError:
            return None
    if not isinstance(cell, list) or not set(map(type, cell)) <= {int, bool}:
        return None
    return list(map(int, cell)) if max(map(abs, cell), default=0) < 2**63 else None


def _table(batch: list[Record]) -> pa.Table:
    columns = {}
    for role in sorted(set().union(*batch)):
        cells = [record.get(role) for record in batch]
        if role in TEXT_ROLES:
            columns[role] = id_lists(cells)
        else:
            columns[role] = pa.array(cells, _TYPES.get(role, pa.string()))
    return pa.table(columns)
