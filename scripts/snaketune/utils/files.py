"""Files that are whole or absent, whenever the process dies."""

import csv
import json
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

from snaketune.utils.errors import UserError

_LARGE_FILES = (".arrow", ".npy", ".safetensors", ".bin", ".arpa")
_MOST_FILES_TO_SYNC = 200
_TAIL_BYTES = 1 << 16


class DamagedFileError(UserError, ValueError):
    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} is damaged. If snaketune wrote it, delete it and run Snakemake again.")


@contextmanager
def atomically(target: Path) -> Iterator[Path]:
    """Give a path at which to build a file or folder that becomes `target` when the block ends well."""
    with _draft_of(target) as draft:
        yield draft
        _flush(draft)
        if target.is_dir():
            remove(target)
        draft.replace(target)


@contextmanager
def scratch_beside(target: Path) -> Iterator[Path]:
    """Gives a path for the length of the block, to the only one who writes there now."""
    remove_drafts(target)
    with _draft_of(target) as draft:
        yield draft


@contextmanager
def _draft_of(target: Path) -> Iterator[Path]:
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{target.name}.{os.getpid()}.draft")
    remove(draft)
    try:
        yield draft
    finally:
        remove(draft)


def _flush(path: Path) -> None:
    """After a power cut, a rename may have reached the disk while the bytes have not."""
    files = list(islice(filter(Path.is_file, chain([path], path.rglob("*"))), _MOST_FILES_TO_SYNC + 1))
    if len(files) > _MOST_FILES_TO_SYNC:
        os.sync()
        return
    for file in files:
        with file.open("rb") as opened:
            os.fsync(opened.fileno())


def remove_drafts(target: Path) -> None:
    """Removes what killed writers left. The caller must be the only one to write `target` now."""
    for draft in target.parent.glob(f".{target.name}.*.draft"):
        if draft.stem.removeprefix(f".{target.name}.").isdecimal():
            remove(draft)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def link_or_copy(source: str | Path, target: str | Path) -> None:
    """A hard link costs no space, but not every pair of folders allows one."""
    try:
        os.link(Path(source).resolve(), target)
    except OSError:
        shutil.copy2(source, target)


def share(source: Path, target: Path) -> None:
    """Put a file or folder in a second place: large files as read-only links, and what people may edit as copies."""

    def link_if_large(file: str | Path, copy: str | Path) -> None:
        if not str(file).endswith(_LARGE_FILES):
            shutil.copy2(file, copy)
            return
        link_or_copy(file, copy)
        with suppress(OSError):  # A write through one link would reach all.
            Path(copy).chmod(Path(copy).stat().st_mode & ~0o222)

    with atomically(target) as draft:
        if source.is_dir():
            shutil.copytree(source, draft, copy_function=link_if_large, ignore=shutil.ignore_patterns(".*"))
        else:
            (link_if_large if source.name.endswith(_LARGE_FILES) else shutil.copyfile)(source, draft)


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_text(encoding="utf-8"))
    except ValueError as error:
        raise DamagedFileError(path) from error


def read_json_if_whole(path: Path) -> dict[str, Any]:
    """Gives an empty record for one that is absent or damaged, and so is yet to be made again."""
    try:
        return read_json(path)
    except (OSError, ValueError):
        return {}


def write_json(path: Path, content: Any) -> None:
    with atomically(path) as draft:
        draft.write_text(json.dumps(content, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Iterable[Any]], line_end: str = "\n") -> None:
    """A row holds its cells in order, or is a dict that may lack some of the columns."""
    with atomically(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator=line_end)
        writer.writerow(header)
        writer.writerows(map(row.get, header) if isinstance(row, dict) else row for row in rows)


def read_json_lines(path: Path) -> list[dict[str, Any]]:
    """Gives the complete lines of a file that may be absent, or still growing."""
    if not path.exists():
        return []
    try:
        return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]]
    except ValueError as error:
        raise DamagedFileError(path) from error


def last_json_line(path: Path) -> dict[str, Any]:
    """Gives an empty record if the file is absent, or has no complete line yet."""
    try:
        with path.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
            return json.loads(file.read().split(b"\n")[-2])
    except (OSError, IndexError, ValueError):
        return {}
