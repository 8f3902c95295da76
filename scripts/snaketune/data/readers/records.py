"""What a reader yields.

A table has a column for each role that its file has, and `line`, the row's number in that file. A row that
could not be parsed has a reason in `problem`. Embedded audio is in `audio_bytes`.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa

from snaketune.config.data import TEXT_ROLES
from snaketune.data.readers.columns import ColumnFinder

Record = dict[str, Any]
BATCH_ROWS = 32_768
BATCH_CHARACTERS = 8 << 20


@dataclass
class Reading:
    """What readers share while a corpus is read."""

    finder: ColumnFinder
    notes: list[str] = field(default_factory=list)
    columns_seen: dict[str, None] = field(default_factory=dict)

    def roles(self, names: list[str], path: Path) -> dict[str, int]:
        roles = self.finder.roles(names, path)
        self.columns_seen |= dict.fromkeys(names)
        return roles


Reader = Callable[[Path, Reading], Iterator[pa.Table]]


def tabulate(records: Iterable[Record]) -> Iterator[pa.Table]:
    """Batches of records whose values are text, or for the roles of ids also lists."""
    batch, size = [], 0
    for record in records:
        batch.append(record)
        size += _size(record["input_ids"]) * 8 if "input_ids" in record else len(record.get("text") or "")
        if len(batch) == BATCH_ROWS or size > BATCH_CHARACTERS:
            yield _table(batch)
            batch, size = [], 0
    if batch:
        yield _table(batch)


def id_lists(cells: list[Any]) -> pa.Array:
    """Lists of whole numbers from lists, "1 2 3" or "[1, 2, 3]". Anything else becomes null."""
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


def _size(cell: Any) -> int:
    return len(cell) if isinstance(cell, str | list) else 0


def _table(batch: list[Record]) -> pa.Table:
    columns = {}
    for role in sorted(set().union(*batch)):
        cells = [record.get(role) for record in batch]
        if role in TEXT_ROLES:
            columns[role] = id_lists(cells)
        else:
            columns[role] = pa.array(cells, pa.int64() if role == "line" else pa.string())
    return pa.table(columns)
