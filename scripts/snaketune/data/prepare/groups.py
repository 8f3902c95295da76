"""`data.sample_by`: the groups of the training rows, and the orders in which pools and samples take them whole."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from snaketune.config.data import GROUPINGS
from snaketune.data.prepare.corpus import Positions, PreparedCorpus
from snaketune.data.prepare.hashing import Hashes, hash_cells, hash_names
from snaketune.data.prepare.splits import Index
from snaketune.store.rows import Rows
from snaketune.utils.arrays import distinct
from snaketune.utils.errors import UserError
from snaketune.utils.rng import keyed_bits

_FILE = "groups.npy"
_POOLING = 4  # Splitting has 1 to 3, and the first groups of a pool must not be those nearest to the test set.


@dataclass(frozen=True)
class GroupOrder:
    """Rows, with each group's next to each other."""

    rows: Positions
    ends: Positions
    """The number of rows up to the end of each group."""

    @classmethod
    def of(cls, rows: Positions, draws: Hashes) -> "GroupOrder":
        """The rows of a group have one draw."""
        order = np.argsort(draws, kind="stable")
        ascending = draws[order]
        return cls(rows[order], np.append(np.flatnonzero(ascending[1:] != ascending[:-1]) + 1, len(rows)))

    def rounded_up(self, count: int) -> int:
        """Rounds a number of rows up to the end of a group."""
        return int(self.ends[np.searchsorted(self.ends, min(count, len(self.rows)))])


class TrainingGroups:
    """A row without a group is one of its own, so that the whole corpus is the same however it is sampled."""

    def __init__(self, corpus: PreparedCorpus, sample_by: str) -> None:
        self._corpus, self._sample_by, self._train = corpus, sample_by, corpus.part("train")
        known = _speakers(corpus.rows) if sample_by == "speaker" else np.load(corpus.folder / _FILE)
        known = known[self._train]
        self._count, self._ungrouped = _counts(known, sample_by)
        self._groups = np.where(known != 0, known, corpus.rows.column("key")[self._train])

    @property
    def note(self) -> str:
        note = (
            f"Samples grow by {self._sample_by}, of which the {len(self._train):,} training rows have {self._count:,}."
        )
        return note + (f" {self._ungrouped:,} rows have none, and are drawn one by one." if self._ungrouped else "")

    def pool_order(self, seed: int) -> GroupOrder:
        """Draws batch by batch, so that a new one changes no earlier pool."""
        draws, start, orders = keyed_bits(seed, _POOLING, self._groups), 0, []
        for rows in self._corpus.training_batches():
            order = GroupOrder.of(rows, draws[start : start + len(rows)])
            orders.append((order.rows, start + order.ends))
            start += len(rows)
        return GroupOrder(*map(np.concatenate, zip(*orders, strict=True)))

    def sample(self, pool: Rows, shuffled: Positions, size: int, seed: int) -> Positions:
        """Takes as many of the groups in `shuffled` as reach `size` rows.

        They keep the order of `shuffled`, so that a whole pool is the same training as when sampled by row.
        """
        in_corpus = _hashed(self._corpus.take(run, ["id"])["id"] for run in self._corpus.batches(self._train))
        by_id = np.argsort(in_corpus)
        in_pool = _hashed(batch.column("id") for batch in pool.batches)[shuffled]
        groups = self._groups[by_id[np.searchsorted(in_corpus[by_id], in_pool)]]
        order = GroupOrder.of(shuffled, keyed_bits(seed, groups))
        return shuffled[np.isin(shuffled, order.rows[: order.rounded_up(size)])]


def write_groups(folder: Path, index: Index, train: Positions, sample_by: str) -> None:
    """Writes them for any `sample_by` but the speaker, whom the corpus table holds."""
    if sample_by in ("row", "speaker"):
        return
    groups = index.groups.get(sample_by if sample_by in GROUPINGS else "sample_group", np.zeros_like(index.key))
    _counts(groups[train], sample_by)
    np.save(folder / _FILE, groups)


def _counts(groups: Hashes, sample_by: str) -> tuple[int, int]:
    """Counts the groups and the rows without one. Refuses what gives no curve."""
    known = groups[groups != 0]
    count = len(distinct(known))
    if count < 2 and len(groups):
        problem = "the training rows have only one, so a sample cannot grow" if count else "no training row has one"
        hint = "Name its column with data.columns: {speaker: NAME}" if sample_by == "speaker" and not count else ""
        raise UserError(
            f"data.sample_by is {sample_by}, but {problem}. {hint or 'Name another column'}, or remove data.sample_by."
        )
    return count, len(groups) - len(known)


def _speakers(rows: Rows) -> Hashes:
    return np.concatenate([hash_names(batch.column("speaker")) for batch in rows.batches])


def _hashed(ids: Iterable[pa.Array | pa.ChunkedArray]) -> Hashes:
    return np.concatenate([hash_cells(cells) for cells in ids])
