"""The rows that a stage left out, and why."""

from collections import Counter
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike

from snaketune.data.readers.columns import WAYS_OUT
from snaketune.store.rows import Rows, row_writer
from snaketune.utils.errors import UserError

Outcome = Literal["filtered", "rejected"]
"""A filtered row was left out on purpose, and a rejected one is broken."""
SCHEMA = pa.schema(
    [
        ("position", pa.int64()),  # in the corpus table; -1 for a row too broken to enter it
        *((name, pa.string()) for name in ("id", "reason", "outcome", "detail")),
    ]
)
NO_TRANSCRIPT = "no transcript"
_FAIR_DRAW = 100
"""Fewer rows than this may have many broken ones by bad luck."""
_FILE = "dropped.arrow"


class DroppedRows:
    def __init__(self) -> None:
        self._tables: list[pa.Table] = []
        self._rows: list[tuple[int, str, str, str, str]] = []
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def add(self, outcome: Outcome, reason: str, row_id: str, detail: str = "", position: int = -1) -> None:
        self._rows.append((position, row_id, reason, outcome, detail))
        self._count += 1

    def add_all(self, outcome: Outcome, reason: str, ids: pa.Array, positions: ArrayLike = -1) -> None:
        self._flush()
        self._count += len(ids)
        texts = [pa.repeat(text, len(ids)) for text in (reason, outcome, "")]
        self._tables.append(pa.table([np.broadcast_to(positions, len(ids)).copy(), ids, *texts], SCHEMA.names))

    def table(self) -> pa.Table:
        """Gives the rows in the order in which they were added."""
        self._flush()
        return pa.concat_tables([SCHEMA.empty_table(), *self._tables])

    def _flush(self) -> None:
        if self._rows:
            self._tables.append(pa.table(list(map(list, zip(*self._rows, strict=True))), schema=SCHEMA))
            self._rows = []


def write_dropped(folder: Path, dropped: pa.Table) -> None:
    with row_writer(folder / _FILE, SCHEMA) as writer:
        writer.write_table(dropped)


def read_dropped(folder: Path) -> pa.Table:
    rows = Rows(folder / _FILE)
    return pa.Table.from_batches(rows.batches, rows.schema)


def count_reasons(dropped: pa.Table, outcome: Outcome) -> Counter[str]:
    reasons = dropped["reason"].filter(pc.equal(dropped["outcome"], outcome))
    return Counter({entry["values"]: entry["counts"] for entry in reasons.value_counts().to_pylist()})


def commonest(dropped: pa.Table, with_filtered: bool = False) -> str:
    """Gives a sentence with the commonest reason for a broken row and an example, or nothing if there is none."""
    counts = count_reasons(dropped, "rejected") + (count_reasons(dropped, "filtered") if with_filtered else Counter())
    if not counts:
        return ""
    reason, count = counts.most_common(1)[0]
    example = dropped.slice(pc.index(dropped["reason"], reason).as_py(), 1).to_pylist()[0]
    detail = f": {example['detail']}" if example["detail"] else ""
    advice = " If they are empty on purpose, set data.keep_empty_transcripts: true." if reason == NO_TRANSCRIPT else ""
    return f'The commonest reason is "{reason}" ({count:,}, such as {example["id"]}{detail}).{advice}'


def check_broken_share(dropped: pa.Table, rows: int, limit: float, drawn_from: int = 0, what: str = "rows") -> None:
    """One broken row never stops a run, nor does bad luck where a few `rows` were `drawn_from` more."""
    broken = count_reasons(dropped, "rejected").total()
    if broken > max(1, limit * max(rows, min(_FAIR_DRAW, drawn_from))):
        ways_out = f" {WAYS_OUT}" if broken == rows else ""
        raise UserError(
            f"{broken:,} of {rows:,} {what} are broken, over data.max_broken_share ({limit:g}). "
            f"{commonest(dropped)} Mend them, or raise that limit to go on without them.{ways_out}"
        )
