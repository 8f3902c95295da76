"""CSV, TSV and `id|text` tables, as programs write them and as people save or type them."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from snaketune.data.limits import MAX_ROW_LENGTH
from snaketune.data.readers.columns import WAYS_OUT, UnknownTable
from snaketune.data.readers.headerless import guessed_roles, usual_roles, usual_width
from snaketune.data.readers.lines import blocks, lines
from snaketune.data.readers.listing import AUDIO_SUFFIXES, is_audio, matches, suffix_of
from snaketune.data.readers.reading import Reading
from snaketune.data.readers.records import Record, tabulate
from snaketune.utils.errors import UserError

_DELIMITERS = "\t,;|"
_LINES_ABOVE_HEADER = 30
_MISSING = {"NA", "NaN", "nan", "NULL", "\\N"}  # as R, pandas and databases write an empty cell
_SWALLOWED_ROW = re.compile(rf"\n.*({'|'.join(map(re.escape, AUDIO_SUFFIXES))})\b", re.I)


@dataclass(frozen=True)
class _Shape:
    delimiter: str
    lines_above: int
    """Titles, blank lines and the header."""
    header: list[str]
    width: int
    guessed: dict[str, int] | None = None
    """The roles' positions, where there is no header."""


def read_delimited(path: Path, reading: Reading, guess: bool = True) -> Iterator[pa.Table]:
    """Without `guess`, a table that has no header is read only in its two commonest shapes."""
    top = list(islice(lines(path), _LINES_ABOVE_HEADER))
    shape = _with_header(top, path, reading) or _without_header(top, path, reading, guess)
    if shape is None:
        raise _unknown(top, path, reading)

    def sample() -> Iterator[list[str]]:
        with suppress(csv.Error):  # reported below, with its line
            yield from _reader(path, shape)

    names = shape.header or [str(number + 1) for number in range(shape.width)]
    return tabulate(_records(path, shape, reading.roles(names, path, sample, shape.guessed)))


def _unknown(top: list[str], path: Path, reading: Reading) -> UnknownTable:
    marks = next((mark for mark in "\t|" if all(mark in line for line in top[-2:])), _DELIMITERS)
    widest = max((_cells(line, mark) for line in top[:3] for mark in marks), key=len, default=[])
    is_row = any(
        is_audio(cell) or cell.count(" ") > 3 or (cell.endswith((".", "?", "!")) and " " in cell) for cell in widest
    )
    if "text" in reading.finder.data.columns or not is_row:
        return UnknownTable(f"{reading.finder.unknown(widest, path)} Without a header line, give numbers for names.")
    example = "text: 2" if reading.finder.modality == "text" else "audio: 1, text: 2"
    return UnknownTable(
        f"{path} seems to have no header line. Add one, or number the columns, as in data.columns: {{{example}}}. "
        f"Its first cells are: {', '.join(cell[:40] for cell in widest[:10])}. {WAYS_OUT}"
    )


def _cells(line: str, delimiter: str) -> list[str]:
    csv.field_size_limit(2 * MAX_ROW_LENGTH)
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]


def _with_header(top: list[str], path: Path, reading: Reading) -> _Shape | None:
    own = "\t" if suffix_of(path) == ".tsv" else ","
    # Any row may hold a number, so only the first line can be a header with such names.
    for number, line in enumerate(top[:1] if "text" in reading.finder.numbered() else top, 1):
        delimiter = max(own + _DELIMITERS, key=lambda mark: len(_cells(line, mark)))
        header = _cells(line, delimiter)
        if reading.finder.is_header(header):
            width = max(position for position, name in enumerate(header, 1) if name)
            return _Shape(delimiter, number, header, width)
    return None


def _without_header(top: list[str], path: Path, reading: Reading, guess: bool) -> _Shape | None:
    finder, filled = reading.finder, list(filter(str.strip, top))
    numbered, needed = finder.numbered(), {"audio", "text"} if finder.modality == "speech" else {"text"}
    is_numbered = needed <= numbered.keys()
    if not filled or (finder.data.columns.keys() & needed) - numbered.keys():
        return None
    if finder.modality == "text" and not is_numbered:
        return None
    tables = {delimiter: _split(filled, delimiter) for delimiter in "|\t;,"}
    if is_numbered:
        wide = [mark for mark, rows in tables.items() if usual_width(rows) > max(1, *numbered.values())]
        # The delimiter is the mark that every line has equally often.
        best = min(wide, key=lambda mark: len(set(map(len, tables[mark]))), default=None)
        return _Shape(best, 0, [], usual_width(tables[best]), numbered) if best and guess else None

    def shape(mark: str, width: int, roles: dict[str, int]) -> _Shape:
        return _Shape(mark, 0, [], width, roles | {role: at for role, at in numbered.items() if at < width})

    for mark, rows in tables.items():
        if roles := usual_roles(rows, mark):
            return shape(mark, len(rows[0]), roles)
    home = matches(finder.data.audio_root)[0] if finder.data.audio_root else path.parent
    for mark, rows in tables.items() if guess else ():
        if roles := guessed_roles(rows, mark, home):
            return shape(mark, usual_width(rows), roles)
    return None


def _split(top: list[str], delimiter: str) -> list[list[str]]:
    if delimiter in ",;" or top[0].startswith('"'):
        return [_cells(line, delimiter) for line in top]
    # Here a quotation mark that opens a sentence is text, and must not swallow the cells after it.
    return [[cell.strip() for cell in line.split(delimiter)] for line in top]


def _is_quoted(path: Path, shape: _Shape) -> bool:
    """With tabs and bars a quotation mark is mostly just text, unless a spreadsheet wrote the file."""
    if shape.delimiter in ",;":
        return True
    sample = next(blocks(path), "")
    if sample.startswith('"'):
        return True
    if {"sentence", "up_votes"} <= set(shape.header):  # Common Voice
        return False
    mark = re.escape(shape.delimiter)
    cell = re.compile(rf'(?<![^\n{mark}])"((?:[^"{mark}]|"")*+)"(?![^\r\n{mark}])')
    quoted = cell.findall(sample)
    had_to_be = any('""' in text or "\n" in text for text in quoted) or all("," in text for text in quoted)
    return bool(quoted) and had_to_be and '"' not in cell.sub("", sample)


def _reader(path: Path, shape: _Shape) -> Any:
    return csv.reader(
        islice(lines(path), shape.lines_above, None),
        delimiter=shape.delimiter,
        quoting=csv.QUOTE_MINIMAL if _is_quoted(path, shape) else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )


def _records(path: Path, shape: _Shape, roles: dict[str, int]) -> Iterator[Record]:
    rows = _reader(path, shape)
    number = last_line = 0
    optional = roles.keys() & {"input", "system", "history", "tools"}
    try:
        for cells in rows:
            last_line = rows.line_num
            if not "".join(cells).strip() or cells == shape.header:
                continue
            number += 1
            record: dict[str, Any] = {role: cells[at] for role, at in roles.items() if at < len(cells)}
            record["line"] = number
            for role in optional:
                record[role] = "" if record.get(role) in _MISSING else record.get(role)
            if len(cells) > shape.width and any(map(str.strip, cells[shape.width :])):
                record["problem"] = f"more cells than columns (put text with {shape.delimiter!r} in quotes)"
            elif "\n" in record.get("text", "") and "audio" in record and _SWALLOWED_ROW.search(record["text"]):
                raise csv.Error("the text runs on into the rows below")
            yield record  # type: ignore[misc]
    except csv.Error as error:
        raise UserError(
            f"{path}, near line {shape.lines_above + last_line + 1}: a quotation mark is out of place "
            f'({error}). Put the whole cell in quotes, and write each quote inside it as "". {WAYS_OUT}'
        ) from error
