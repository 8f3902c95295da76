"""What readers share while a corpus is read, and all that they leave over for the checks to judge."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa

from snaketune.config.data import Check
from snaketune.data.readers.columns import ColumnFinder
from snaketune.data.readers.conversations import MessageLeftovers
from snaketune.data.readers.layout import LATER_TABLES, Column, Layout
from snaketune.data.readers.leftovers import use_leftovers

_SAMPLED_LAYOUTS = 50


@dataclass
class Reading:
    finder: ColumnFinder
    notes: list[str] = field(default_factory=list)
    layouts: dict[tuple, Layout] = field(default_factory=dict)
    messages: MessageLeftovers = field(default_factory=MessageLeftovers)
    unused_tiers: dict[str, None] = field(default_factory=dict)
    dead_ends: dict[str, str | None] = field(default_factory=dict)
    """For each field of the template, a cell in which its path leads nowhere. None once it led somewhere."""
    is_cut: bool = False
    """`data.max_rows` left rows out."""
    finds_splits: bool = False
    """No test set is given beside the source that is being read, so a column of any name may hold the splits."""

    @property
    def column_names(self) -> list[str]:
        return list(dict.fromkeys(name for layout in self.layouts.values() for name in layout.names))

    def checks(self, check: Check) -> bool:
        return check not in self.finder.data.skip_checks

    def note(self, sentence: str) -> None:
        if sentence not in self.notes:
            self.notes.append(sentence)

    def roles(
        self,
        names: Sequence[str],
        path: Path,
        rows: Callable[[], Iterable[Sequence[Any]]],
        guessed: dict[str, int] | None = None,
    ) -> dict[str, int]:
        """The position of each role's column. `guessed` is for a table without a header."""
        key = (self.finds_splits, *names, *(guessed or {}).items())
        if key not in self.layouts:
            roles = dict(guessed or self.finder.roles(names, path))
            layout = Layout(path, list(map(Column, names)), roles, has_header=not guessed)
            layout.sample(rows() if len(self.layouts) < _SAMPLED_LAYOUTS else ())
            use_leftovers(layout, self.finder.modality, self.finder.data, self.finds_splits)
            self.layouts[key] = layout
        elif 0 < len((layout := self.layouts[key]).first_rows) < LATER_TABLES and layout.unused():
            # A log's conversations are judged whole, and its tables may number them alike.
            layout.sample(() if "role" in layout.roles else rows())
        return self.layouts[key].roles

    def columns_told_by_values(self, role: str) -> list[str]:
        layouts = (layout for layout in self.layouts.values() if role in layout.told_by_values)
        return list(dict.fromkeys(layout.column(role, f"{role}_ms").name for layout in layouts))


Reader = Callable[[Path, Reading], Iterator[pa.Table]]
