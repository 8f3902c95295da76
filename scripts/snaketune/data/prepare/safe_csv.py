"""CSV files of row ids that are safe to open in a spreadsheet."""

import csv
from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa

from snaketune.store.rows import without_formulas
from snaketune.utils.files import atomically


def write_safe_csv(path: Path, header: list[str], tables: Iterable[pa.Table]) -> None:
    with atomically(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(header)
        for table in tables:
            columns = (without_formulas(table[name]) for name in header)
            writer.writerows(zip(*(column.to_pylist() for column in columns), strict=True))
