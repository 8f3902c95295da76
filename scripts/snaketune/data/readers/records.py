"""What a reader yields.

A table has a column for each role that its file has, and `line`, the row's number in that file. A row that
could not be parsed has a reason in `problem`. Embedded audio is in `audio_bytes`, and a time in
milliseconds in `start_ms`, `end_ms` or `duration_ms`.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from snaketune.config.data import TEXT_ROLES, Check
from snaketune.data.readers.columns import ColumnFinder
from snaketune.data.readers.times import is_in_milliseconds, is_plain_time, time_role

Record = dict[str, Any]
BATCH_ROWS = 32_768
BATCH_CHARACTERS = 8 << 20
SAMPLE_ROWS = 1000
WHOLE_LISTS = 30
"""In so many rows, lists beside the ids are sampled whole: a packed row may have its first boundary anywhere."""
_SAMPLED_CHARACTERS = 500
_SAMPLED_LAYOUTS = 50
_TIME_ROLES = ("start", "end", "duration")


@dataclass(frozen=True)
class Layout:
    """A set of columns, as the first table that has them shows it."""

    path: Path
    names: Sequence[str]
    roles: dict[str, int]
    samples: list[list[str]]
    """For each column, the starts of its first cells that are not empty."""
    has_header: bool = True

    def unused(self) -> dict[str, list[str]]:
        return {name: self.samples[at] for at, name in enumerate(self.names) if name and at not in self.roles.values()}


@dataclass
class Reading:
    """What readers share while a corpus is read."""

    finder: ColumnFinder
    notes: list[str] = field(default_factory=list)
    layouts: dict[tuple, Layout] = field(default_factory=dict)
    is_cut: bool = False
    """By `data.max_rows`."""

    def checks(self, check: Check) -> bool:
        return check not in self.finder.data.skip_checks

    def roles(
        self,
        names: Sequence[str],
        path: Path,
        rows: Callable[[], Iterable[Sequence[Any]]],
        guessed: dict[str, int] | None = None,
    ) -> dict[str, int]:
        """The position of each role's column. `guessed` is for a table without a header."""
        key = (*names, *(guessed or {}).items())
        if key not in self.layouts:
            roles = guessed or self.finder.roles(names, path)
            samples = _samples(rows() if len(self.layouts) < _SAMPLED_LAYOUTS else (), len(names), "input_ids" in roles)
            if self.finder.modality == "speech":
                roles = self._with_times(Layout(path, names, roles, samples))
            self.layouts[key] = Layout(path, names, roles, samples, has_header=not guessed)
        return self.layouts[key].roles

    def _with_times(self, layout: Layout) -> dict[str, int]:
        roles, names, named = dict(layout.roles), layout.names, self.finder.data.columns
        clips = layout.samples[roles["audio"]] if "audio" in roles else []
        # Where each row has a file of its own, such times may only tell where the clip was cut from.
        if len(set(clips)) < 0.98 * len(clips):
            for name, cells in layout.unused().items():
                role = time_role(name, cells)
                if role and role not in named and is_plain_time(name):
                    if "onset" in name.lower() and "start" in roles and "offset" in names[roles["start"]].lower():
                        roles.setdefault("end", roles.pop("start"))
                    roles.setdefault(role, names.index(name))
        return {
            f"{role}_ms" if role in _TIME_ROLES and is_in_milliseconds(names[at]) else role: at
            for role, at in roles.items()
        }


def _samples(rows: Iterable[Sequence[Any]], width: int, has_ids: bool) -> list[list[str]]:
    columns: list[list[str]] = [[] for _ in range(width)]
    for number, row in enumerate(islice(rows, SAMPLE_ROWS)):
        most = None if has_ids and number < WHOLE_LISTS else _SAMPLED_CHARACTERS
        for column, cell in zip(columns, row, strict=False):
            start = cell[:most] if isinstance(cell, str | list) else cell
            if cell is not None and (text := str(start)[:most].strip()):
                column.append(text)
    return columns


Reader = Callable[[Path, Reading], Iterator[pa.Table]]


def tabulate(records: Iterable[Record]) -> Iterator[pa.Table]:
    """Batches of records whose values are text, or for the roles of ids also lists."""
    batch, size = [], 0
    for record in records:
        batch.append(record)
        size += _size(record["input_ids"]) * 8 if "input_ids" in record else sum(map(_size, record.values()))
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
