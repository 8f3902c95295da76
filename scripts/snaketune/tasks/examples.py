"""What batches count: clips, or windows of text rows."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from snaketune.store.rows import Rows


@dataclass(frozen=True)
class Examples:
    """Parallel arrays that point into a store."""

    store: Rows
    row: NDArray
    start: NDArray
    """Where in its row the example begins."""
    length: NDArray

    @classmethod
    def whole_rows(cls, store: Rows, rows: NDArray) -> "Examples":
        return cls(store, rows, np.zeros(len(rows), dtype=np.int32), store.column("length")[rows])

    def __len__(self) -> int:
        return len(self.row)

    def batch(self, indices: NDArray, seed: int = 0, epochs: NDArray | None = None) -> "Batch":
        rows = self.row[indices]
        return Batch(
            store=self.store,
            row=rows,
            start=self.start[indices],
            length=self.length[indices],
            key=self.store.take(rows, ["key"])["key"].to_numpy(),
            epoch=np.zeros(len(rows), dtype=np.int64) if epochs is None else epochs,
            seed=seed,
        )


@dataclass(frozen=True)
class Batch(Examples):
    """A step, or a part of one, with all that its randomness is keyed by."""

    key: NDArray
    epoch: NDArray
    seed: int

    def only(self, kept: NDArray) -> "Batch":
        arrays = {name: value[kept] for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        return replace(self, **arrays)

    def cells(self, name: str) -> list:
        return self.store.cells(name, self.row)

    def texts(self, name: str) -> list:
        return self.store.take(self.row, [name])[name].to_pylist()
