"""CSV files of row ids that are safe to open in a spreadsheet."""

import csv
from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from snaketune.files import atomically


def write_safe_csv(path: Path, header: list[str], tables: Iterable[pa.Table]) -> None:
    """A cell that a spreadsheet would run as a formula gets an apostrophe before it."""
    with atomically(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(header)
        for table in tables:
            columns = (pc.replace_substring_regex(table[name], r"^[=+\-@\t\r]", r"'\0") for name in header)
            writer.writerows(zip(*(column.to_pylist() for column in columns), strict=True))
