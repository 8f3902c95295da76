"""`data.max_rows`: which rows of a source are kept, counted for each of its splits."""

from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from snaketune.data.readers.columns import split_in_cell
from snaketune.data.readers.discovery import SourceFile
from snaketune.utils.rng import keyed_uniform

_DRAWING = 5  # Splitting and pooling have 1 to 4.
_HELD_BYTES = 64 << 20

Drawn = tuple[pa.Table, NDArray, NDArray]
"""A table with its rows' draws and splits."""


def first_rows_note(most: int) -> str:
    return (
        f"data.max_rows kept the first {most:,} rows of each split, from shuffled files. This is not a uniform sample."
    )


class Quota:
    def __init__(self, most: int | None, seed: int, is_random: bool) -> None:
        """Without `is_random` the first rows are kept, as of a source that was fetched or made no further."""
        self._most, self._seed, self._is_random = most or 0, seed, is_random
        self._counts: Counter[str] = Counter()
        self._has_split_column = self._skips_files = self.is_cut = False

    @property
    def note(self) -> str:
        if not self._is_random:
            return first_rows_note(self._most)
        kept = f"data.max_rows kept {self._most:,} rows of each split, drawn at random"
        return f"{kept} from some of its files. This is not a uniform sample." if self._skips_files else f"{kept}."

    def has_room(self, file: SourceFile) -> bool:
        """Once a split is full, its other files are not even opened, unless they may hold other splits."""
        if self._most and self._counts[file.split or "train"] == self._most and not self._has_split_column:
            self._skips_files = self.is_cut = True
            return False
        return True

    def kept(self, tables: Iterable[pa.Table], again: Iterable[pa.Table], file: SourceFile) -> Iterator[pa.Table]:
        """`again` is read only if the rows to keep are too large to be held in memory."""
        held: list[Drawn] | None = []
        lowest: dict[str, NDArray] = {}
        for table, draws, splits in self._drawn(tables, file):
            self._has_split_column |= "split" in table.column_names
            for split in np.unique(splits).tolist():
                room = self._most - self._counts[split]
                pooled = np.append(lowest.get(split, []), draws[splits == split])
                self.is_cut |= len(pooled) > room
                self._skips_files |= len(pooled) > room and self._counts[split] > 0
                lowest[split] = np.sort(pooled)[:room]
            if held is not None:
                held = list(_among(lowest, [*held, (table, draws, splits)]))
                held = held if sum(each[0].nbytes for each in held) <= _HELD_BYTES else None
        self._counts.update({split: len(draws) for split, draws in lowest.items()})
        yield from (each[0] for each in (_among(lowest, self._drawn(again, file)) if held is None else held))

    def _drawn(self, tables: Iterable[pa.Table], file: SourceFile) -> Iterator[Drawn]:
        done = 0
        for table in tables:
            numbers = np.arange(done, done := done + len(table))
            splits = np.full(len(table), file.split or "train")
            if "split" in table.column_names:
                cells = table["split"].fill_null("").combine_chunks().dictionary_encode()
                names = np.array([split_in_cell(cell) or "train" for cell in cells.dictionary.to_pylist()])
                splits = names[cells.indices.to_numpy()]
            yield table, keyed_uniform(self._seed, _DRAWING, numbers) if self._is_random else numbers, splits


def _among(lowest: dict[str, NDArray], drawn: Iterable[Drawn]) -> Iterator[Drawn]:
    highest = {split: own.max(initial=-1) for split, own in lowest.items()}
    for table, draws, splits in drawn:
        is_kept = np.zeros(len(table), bool)
        for split, draw in highest.items():
            is_kept |= (splits == split) & (draws <= draw)
        if is_kept.any():
            yield (table if is_kept.all() else table.filter(is_kept)), draws[is_kept], splits[is_kept]
