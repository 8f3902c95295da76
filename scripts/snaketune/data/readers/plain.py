"""Plain text, and the Leipzig collection's `number<TAB>sentence` lines."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import pyarrow as pa

from snaketune.data.limits import MAX_ROW_LENGTH
from snaketune.data.readers.lines import blocks, lines, too_long
from snaketune.data.readers.records import Reading, Record, tabulate

_NUMBERED = re.compile(r"\d+\t")


def read_plain(path: Path, reading: Reading) -> Iterator[pa.Table]:
    rows = {"line": _lines, "paragraph": _paragraphs, "file": _whole}[reading.finder.data.rows]
    return tabulate(rows(path))


def _lines(path: Path) -> Iterator[Record]:
    is_numbered = all(map(_NUMBERED.match, islice(filter(str.strip, lines(path)), 100)))
    for number, line in enumerate(lines(path), 1):
        if not line.isspace():
            prefix = _NUMBERED.match(line) if is_numbered else None
            yield {"line": number, "text": line[prefix.end() if prefix else 0 :].removesuffix("\n")}


def _paragraphs(path: Path) -> Iterator[Record]:
    for number, paragraph in paragraphs(path):
        yield {"line": number, "text": "\n".join(paragraph)}


def paragraphs(path: Path) -> Iterator[tuple[int, list[str]]]:
    """The lines between blank lines, with the number of the first."""
    held: list[str] = []
    first = size = 0
    for number, line in enumerate(lines(path), 1):
        if not line.isspace():
            first, size = (first, size + len(line)) if held else (number, len(line))
            if size > MAX_ROW_LENGTH:
                raise too_long(path)
            held.append(line.removesuffix("\n"))
        elif held:
            yield first, held
            held = []
    if held:
        yield first, held


def _whole(path: Path) -> Iterator[Record]:
    yield {"line": 1, "text": whole_text(path)}


def whole_text(path: Path) -> str:
    text = ""
    for block in blocks(path):
        text += block
        if len(text) > MAX_ROW_LENGTH:
            raise too_long(path)
    return text
