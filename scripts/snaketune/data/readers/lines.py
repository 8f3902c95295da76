"""The text of a file, compressed or not, in pieces of bounded size."""

import bz2
import gzip
import io
import lzma
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

import pyarrow as pa

from snaketune.data.limits import MAX_EXPANSION, MAX_ROW_LENGTH, allowed_bytes
from snaketune.utils.errors import UserError

_BLOCK_CHARACTERS = 1 << 20
_DECOMPRESSORS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda path: pa.input_stream(str(path), compression="zstd"),
}
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError)


def has_content(path: Path) -> bool:
    """Also refuses a compressed file that expands too far, which is quick to tell before its rows are parsed."""
    try:
        size = path.stat().st_size
        if decompressor := _DECOMPRESSORS.get(path.suffix.lower()):
            room = allowed_bytes(size)
            with decompressor(path) as file:
                while room >= 0 and (block := file.read(1 << 20)):
                    room -= len(block)
            if room < 0:
                raise UserError(f"{path} unpacks to over {MAX_EXPANSION} times its size. If you trust it, unpack it.")
    except _DAMAGE as error:
        raise UserError(f"{path} cannot be read: {error}") from error
    return size > 0


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """Keeps line ends as written. What goes wrong while it is read becomes a message."""
    decompressor = _DECOMPRESSORS.get(path.suffix.lower())
    try:
        binary = decompressor(path) if decompressor else path.open("rb")
        with io.TextIOWrapper(binary, encoding="utf-8-sig", newline="") as file:
            yield file
    except UnicodeDecodeError as error:
        raise _not_utf8(path) from error
    except _DAMAGE as error:
        raise UserError(f"{path} cannot be read: {error}") from error


def blocks(path: Path) -> Iterator[str]:
    """Yields whole lines, with their ends as written."""
    with open_text(path) as file:
        while block := file.read(_BLOCK_CHARACTERS):
            rest = file.readline(MAX_ROW_LENGTH)
            if len(rest) == MAX_ROW_LENGTH:
                raise too_long(path)
            if "\0" in block[:4]:
                raise _not_utf8(path)
            yield block + rest


def lines(path: Path) -> Iterator[str]:
    """Yields each with `\\n` for its end, whatever was written. Unicode's other line breaks stay inside a line."""
    for block in blocks(path):
        yield from io.StringIO(block, newline=None)


def too_long(where: Path | str) -> UserError:
    return UserError(
        f"{where} has a row of over {MAX_ROW_LENGTH:,} characters or ids. "
        "Break it up; for a text file, set data.rows to line or paragraph."
    )


def _not_utf8(path: Path) -> UserError:
    return UserError(f'{path} is not UTF-8 text. Save it as UTF-8 (in Excel: "CSV UTF-8").')
