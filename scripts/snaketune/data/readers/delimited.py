"""CSV, TSV and `id|text` tables, as programs write them and as people save or type them."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import pyarrow as pa

from snaketune.data.limits import MAX_ROW_LENGTH
from snaketune.data.readers.lines import blocks, lines
from snaketune.data.readers.listing import AUDIO_SUFFIXES, is_audio, suffix_of
from snaketune.data.readers.records import Reading, Record, tabulate
from snaketune.errors import UserError

_DELIMITERS = "\t,;|"
_LINES_ABOVE_HEADER = 30
_SWALLOWED_ROW = re.compile(rf"\n.*({'|'.join(map(re.escape, AUDIO_SUFFIXES))})\b", re.I)


@dataclass(frozen=True)
class _Shape:
    delimiter: str
    lines_above: int
    """Titles, blank lines and the header."""
    header: list[str]
    roles: dict[str, int]
    width: int


def read_delimited(path: Path, reading: Reading) -> Iterator[pa.Table]:
    top = list(islice(lines(path), _LINES_ABOVE_HEADER))
    shape = _with_header(top, path, reading) or _without_header(top, path, reading)
    if shape is None:
        widest = max((_cells(line, mark) for line in top[:3] for mark in _DELIMITERS), key=len, default=[])
        raise reading.finder.unknown(widest, path)
    return tabulate(_records(path, shape))


def _cells(line: str, delimiter: str) -> list[str]:
    csv.field_size_limit(2 * MAX_ROW_LENGTH)
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]


def _with_header(top: list[str], path: Path, reading: Reading) -> _Shape | None:
    own = "\t" if suffix_of(path) == ".tsv" else ","
    for number, line in enumerate(top, 1):
        delimiter = max(own + _DELIMITERS, key=lambda mark: len(_cells(line, mark)))
        header = _cells(line, delimiter)
        if reading.finder.is_header(header):
            width = max(position for position, name in enumerate(header, 1) if name)
            return _Shape(delimiter, number, header, reading.roles(header, path), width)
    return None


def _without_header(top: list[str], path: Path, reading: Reading) -> _Shape | None:
    first = next(filter(str.strip, top), "")
    if reading.finder.modality != "speech" or reading.finder.data.columns.keys() & {"audio", "text"}:
        return None
    for delimiter in "|\t;,":
        cells = _cells(first, delimiter)
        if delimiter == "|" and len(cells) in (2, 3) and not re.search(r"[,;\t]", cells[0]):
            # The text comes last both in LJ Speech's `id|raw|normalized` and in `id|speaker|text`.
            text = 1 if len(cells) == 2 or _ends_with_speaker(top) else 2
            return _Shape(delimiter, 0, [], {"audio": 0, "text": text}, len(cells))
        if len(cells) == 2 and is_audio(cells[0]) and not re.fullmatch(r"[\d.]+", cells[1]):
            return _Shape(delimiter, 0, [], {"audio": 0, "text": 1}, 2)
    return None


def _ends_with_speaker(top: list[str]) -> bool:
    """Tells `id|text|speaker`: its last cells are single words, much shorter and no more varied than the middle."""
    rows = [cells for line in top if len(cells := line.strip().split("|")) == 3]
    middle, last = ([cells[at].strip() for cells in rows] for at in (1, 2))
    is_shorter = 2 * sum(map(len, last)) < sum(map(len, middle))
    return is_shorter and len(set(last)) <= len(set(middle)) and not any(" " in cell for cell in last)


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


def _records(path: Path, shape: _Shape) -> Iterator[Record]:
    rows = csv.reader(
        islice(lines(path), shape.lines_above, None),
        delimiter=shape.delimiter,
        quoting=csv.QUOTE_MINIMAL if _is_quoted(path, shape) else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    number = last_line = 0
    try:
        for cells in rows:
            last_line = rows.line_num
            if not "".join(cells).strip() or cells == shape.header:
                continue
            number += 1
            record: Record = {role: cells[at] for role, at in shape.roles.items() if at < len(cells)}
            record["line"] = number
            if len(cells) > shape.width and any(map(str.strip, cells[shape.width :])):
                record["problem"] = f"more cells than columns (put text with {shape.delimiter!r} in quotes)"
            elif "\n" in record.get("text", "") and "audio" in record and _SWALLOWED_ROW.search(record["text"]):
                raise csv.Error("the text runs on into the rows below")
            yield record
    except csv.Error as error:
        raise UserError(
            f"{path}, near line {shape.lines_above + last_line + 1}: a quotation mark is out of place "
            f'({error}). Put the whole cell in quotes, and write each quote inside it as "".'
        ) from error
