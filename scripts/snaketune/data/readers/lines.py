"""The text of a file, gzipped or not, in pieces of bounded size."""

import gzip
import io
import zlib
from collections.abc import Iterator
from pathlib import Path

from snaketune.data.limits import MAX_EXPANSION, MAX_ROW_LENGTH, allowed_bytes
from snaketune.errors import UserError

_BLOCK_CHARACTERS = 1 << 20


def has_content(path: Path) -> bool:
    """Also refuses a gzipped file that expands too far, which is quick to tell before its rows are parsed."""
    try:
        size = path.stat().st_size
        if path.suffix.lower() == ".gz":
            with gzip.open(path) as file:
                file.seek(allowed_bytes(size))
                if file.read(1):
                    raise UserError(
                        f"{path} unpacks to over {MAX_EXPANSION} times its size. If you trust it, gunzip it."
                    )
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(f"{path} cannot be read: {error}") from error
    return size > 0


def blocks(path: Path) -> Iterator[str]:
    """Whole lines, with their ends as written."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", newline="") as file:
            while block := file.read(_BLOCK_CHARACTERS):
                rest = file.readline(MAX_ROW_LENGTH)
                if len(rest) == MAX_ROW_LENGTH:
                    raise too_long(path)
                if "\0" in block[:4]:
                    raise _not_utf8(path)
                yield block + rest
    except UnicodeDecodeError as error:
        raise _not_utf8(path) from error
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(f"{path} cannot be read: {error}") from error


def lines(path: Path) -> Iterator[str]:
    """Each with `\\n` for its end, whatever was written. Unicode's other line breaks stay inside a line."""
    for block in blocks(path):
        yield from io.StringIO(block, newline=None)


def too_long(where: Path | str) -> UserError:
    return UserError(
        f"{where} has a row of over {MAX_ROW_LENGTH:,} characters or ids. "
        "Break it up; for a text file, set data.rows to line or paragraph."
    )


def _not_utf8(path: Path) -> UserError:
    return UserError(f'{path} is not UTF-8 text. Save it as UTF-8 (in Excel: "CSV UTF-8").')
