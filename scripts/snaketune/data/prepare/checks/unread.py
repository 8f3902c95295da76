"""The start of a file that no reader took, as text, so that the checks can judge it by what it holds."""

import warnings
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from snaketune.data.readers.layout import SAMPLE_ROWS
from snaketune.data.readers.lines import open_text
from snaketune.data.readers.listing import suffix_of
from snaketune.utils.errors import UserError

BINARY = (".xlsx", ".xls", ".ods", ".docx", ".doc", ".odt", ".epub", ".parquet", ".arrow", ".feather", ".pkl")
"""Formats of text and tables whose bytes show no sentences."""
_SAMPLED_CHARACTERS, _SAMPLED_COLUMNS, _CELL_CHARACTERS = 1 << 16, 50, 200
_WORKBOOK_BYTES = 32 << 20
"""All of a workbook's strings are loaded before its first row."""


def start_of(path: Path) -> str:
    """Reads the first rows of parquet and Excel with tabs between their cells, and nothing of other binary files."""
    if suffix_of(path) in BINARY:
        return _start_of_table(path)
    try:
        with open_text(path) as file:
            return file.read(_SAMPLED_CHARACTERS)
    except UserError:  # It is not UTF-8, but may be text all the same.
        if not path.is_file():
            return ""
        with path.open("rb") as file:
            start = file.read(_SAMPLED_CHARACTERS)
        is_utf16 = start.startswith((BOM_UTF16_LE, BOM_UTF16_BE))
        return start.decode("utf-16" if is_utf16 else "latin-1", "replace") if is_utf16 or b"\0" not in start else ""


def _start_of_table(path: Path) -> str:
    if not (rows_of := {".parquet": _parquet_rows, ".xlsx": _workbook_rows}.get(suffix_of(path))):
        return ""
    try:
        with warnings.catch_warnings(action="ignore"):  # openpyxl tells of each style that it does not know.
            rows = list(islice(rows_of(path), SAMPLE_ROWS))
    except ImportError:
        raise
    except Exception:  # A damaged workbook fails in a dozen ways. It is then judged by its name.
        return ""
    return "\n".join("\t".join(map(_as_text, row)).rstrip("\t") for row in rows)


def _as_text(cell: Any) -> str:
    return "" if cell is None else " ".join(str(cell)[:_CELL_CHARACTERS].split())


def _parquet_rows(path: Path) -> Iterator[Sequence[Any]]:
    file = pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False)
    names = [each.name for each in file.schema_arrow if not each.type.num_fields and "binary" not in str(each.type)]
    yield names[:_SAMPLED_COLUMNS]
    for batch in file.iter_batches(100, columns=names[:_SAMPLED_COLUMNS]):
        yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)


def _workbook_rows(path: Path) -> Iterator[Sequence[Any]]:
    from openpyxl import load_workbook

    if path.stat().st_size <= _WORKBOOK_BYTES:
        with closing(load_workbook(path, read_only=True, data_only=True)) as workbook:
            for sheet in workbook.worksheets:
                yield from filter(any, sheet.iter_rows(max_row=SAMPLE_ROWS, max_col=_SAMPLED_COLUMNS, values_only=True))
