"""A table's columns with a sample of their cells: what readers know of it before its rows, and checks after them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from snaketune.data.readers.columns import FIELD
from snaketune.data.readers.conversations import parsed

SAMPLE_ROWS = 1000
LATER_ROWS, LATER_TABLES = 20, 100
"""Further tables with the same columns are sampled too. With a table for each voice, the first shows only one."""
WHOLE_LISTS = 30
"""In so many rows, lists beside the ids are sampled whole: a packed row may have its first boundary anywhere."""
_SAMPLED_CHARACTERS = 500
_ASKING, _ANSWERING = ("system", "history", "prompt", "input"), ("messages", "completion", "answers")


@dataclass
class Column:
    name: str
    rows: list[str] = field(default_factory=list)
    """The start of its cell in each of the first rows."""
    longest_list: int = 0
    """It counts the cells that the file stores as lists of texts or numbers."""
    has_lists_of_numbers: bool = False
    goes_on: bool = False
    """Its first table has more rows than were sampled."""

    @property
    def cells(self) -> list[str]:
        """Leaves out the empty ones."""
        return list(filter(None, self.rows))

    @property
    def may_vary(self) -> bool:
        """A sorted table starts with one value."""
        return len(set(self.cells)) > 1 or self.goes_on


@dataclass
class Layout:
    """A set of columns, as the first table that has them shows it, and the first rows of later ones."""

    path: Path
    columns: list[Column]
    roles: dict[str, int]
    """The position of each role's column."""
    has_header: bool = True
    told_by_values: set[str] = field(default_factory=set)
    """The roles that neither the config nor a usual name gave."""
    exchanges: list[tuple[int, str]] = field(default_factory=list)
    """For each sampled row of conversations, a hash of all that is asked and the start of the last answer."""
    first_rows: set[int] = field(default_factory=set)
    """A hash for each table that was sampled."""

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def column(self, *roles: str) -> Column:
        """Gives the column of the first of these roles that the table has, or else an empty one."""
        return next((self.columns[self.roles[role]] for role in roles if role in self.roles), Column(""))

    def unused(self) -> list[Column]:
        return [column for at, column in enumerate(self.columns) if column.name and at not in self.roles.values()]

    def use(self, role: str, column: Column) -> None:
        self.roles[role] = next(at for at, each in enumerate(self.columns) if each is column)
        self.told_by_values.add(role)

    def sample(self, rows: Iterable[Sequence[Any]]) -> None:
        """Adds a table's first rows."""
        is_later, has_ids = bool(self.first_rows), "input_ids" in self.roles
        has_answers = not self.roles.keys().isdisjoint(_ANSWERING)
        for number, row in enumerate(islice(rows, LATER_ROWS if is_later else SAMPLE_ROWS)):
            if not number:
                if (mark := hash(str(row))) in self.first_rows:  # The table is being read again.
                    return
                self.first_rows.add(mark)
            most = None if has_ids and number < WHOLE_LISTS else _SAMPLED_CHARACTERS
            cells = [*row, *[None] * (len(self.columns) - len(row))]
            for column, cell in zip(self.columns, cells, strict=False):
                if isinstance(cell, list) and cell and not isinstance(cell[0], list | dict):
                    column.longest_list = max(column.longest_list, len(cell))
                    column.has_lists_of_numbers |= not isinstance(cell[0], str)
                start = cell[:most] if isinstance(cell, str | list) else cell
                column.rows.append("" if cell is None or cell == [] else str(start)[:most].strip())
                column.goes_on |= number + 1 == SAMPLE_ROWS
            if has_answers:
                self.exchanges.append(_exchange({role: cells[at] for role, at in self.roles.items()}))


def _exchange(row: dict[str, Any]) -> tuple[int, str]:
    """Hashes whole cells, since prompts may differ only after a long instruction."""
    asked = [cell for role, cell in row.items() if role in _ASKING or role.startswith(FIELD)]
    answer = next(row[role] for role in _ANSWERING if role in row)
    if "messages" in row and isinstance(answer, str):
        answer = parsed(answer)
    if isinstance(answer, list) and answer and isinstance(answer[-1], dict):
        *earlier, last = answer
        asked, answer = [asked, earlier], last.get("content", last.get("value", last))
    return hash(str(asked)), str(answer)[:_SAMPLED_CHARACTERS]
