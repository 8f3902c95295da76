"""snaketune removes or replaces only bytes that it wrote. Whatever else stands in the way is moved aside."""

import itertools
import re
import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path

from snaketune.utils.console import log
from snaketune.utils.digests import digest_json
from snaketune.utils.files import remove
from snaketune.workflow.integrity import matches, summary_of
from snaketune.workflow.ledger import Ledger
from snaketune.workflow.paths import MODEL_CARD, POINT_PATTERN, RESULTS, SET_ASIDE, WRITTEN, receipt_in
from snaketune.workflow.records import FileSummary, Receipt

IsOurs = Callable[[Path], bool]

_BOOKKEEPING = re.compile(
    rf"(.*/\.snakemake_timestamp)|[^/]+/(baseline/|{POINT_PATTERN}/)?"
    r"(logs/[^/]+\.log|work/([^/]+\.json|current|training|scorings/.*))"
)
_CARD_SEAL = "<!-- snaketune {} -->\n"
_NAMES_SHOWN = 5
_written = Ledger(WRITTEN)


def note_written(root: Path, files: Mapping[str, FileSummary]) -> None:
    """This outlasts the receipt, which goes when its job starts again."""
    WRITTEN.parent.mkdir(parents=True, exist_ok=True)
    _written.add(_fact(root / name, summary) for name, summary in files.items())


def sealed_card(text: str) -> str:
    """A model card that the user has edited is published again, so a receipt cannot tell whose it is."""
    return text + _CARD_SEAL.format(digest_json(text))


def is_edited_card(text: str) -> bool:
    return text != sealed_card(text.rpartition("<!--")[0])


def discard(paths: Iterable[Path], is_ours: IsOurs | None = None) -> None:
    paths = list(paths)
    set_aside(paths, is_ours)
    for path in paths:
        remove(path)


def set_aside(paths: Iterable[Path], is_ours: IsOurs | None = None) -> None:
    """Moves away what snaketune did not write at these places under `results/`, and says where to."""
    is_ours = is_ours or _Published()
    foreign = [each for path in paths for each in _foreign(path, is_ours)]
    if not foreign:
        return
    folder = _new_folder()
    for path in foreign:
        (target := folder / path.relative_to(RESULTS)).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(path, target)
    more = f" and {len(foreign) - _NAMES_SHOWN} more" if len(foreign) > _NAMES_SHOWN else ""
    names = ", ".join(map(str, foreign[:_NAMES_SHOWN])) + more
    log.warning("Moved to %s, as snaketune would replace what it did not write: %s", folder, names)


def _foreign(path: Path, is_ours: IsOurs) -> Iterator[Path]:
    """Yields a folder whole if nothing in it is ours."""
    if path.match(".*.draft"):
        return
    if path.is_dir() and not path.is_symlink():
        inside = sorted(path.iterdir())
        found = [each for entry in inside for each in _foreign(entry, is_ours)]
        is_whole = inside and set(found) >= {each for each in inside if not _is_empty_folder(each)}
        yield from [path] if found and is_whole else found
    elif (path.is_symlink() or path.exists()) and not is_ours(path):
        yield path


def _is_empty_folder(path: Path) -> bool:
    return path.is_dir() and not any(each.is_symlink() or not each.is_dir() for each in path.rglob("*"))


def _new_folder() -> Path:
    SET_ASIDE.mkdir(parents=True, exist_ok=True)
    now = time.strftime("%Y-%m-%d_%H%M%S")
    for number in itertools.count(1):
        try:
            (folder := SET_ASIDE / (now if number == 1 else f"{now}_{number}")).mkdir()
            return folder
        except FileExistsError:  # Another job's, or this one's of a moment ago.
            continue
    raise AssertionError


class _Published:
    """Tells snaketune's own files outside the cache."""

    def __init__(self) -> None:
        self._vouched_in = cache(_files_in_receipts)

    def __call__(self, file: Path) -> bool:
        if _BOOKKEEPING.fullmatch(file.relative_to(RESULTS).as_posix()):
            return True
        if file.is_symlink() or not file.is_file():
            return False
        if file.match(f"model/{MODEL_CARD}"):
            return not is_edited_card(file.read_bytes().decode(errors="replace"))
        receipts = (self._vouched_in(folder) for folder in file.parents if folder.is_relative_to(RESULTS))
        if any(file in vouched and matches(file, vouched[file]) for vouched in receipts):
            return True
        return _fact(file, summary_of(file)) in _written


def _files_in_receipts(folder: Path) -> dict[Path, FileSummary]:
    receipts = filter(None, map(Receipt.read, receipt_in(folder, "any").parent.glob("*.json")))
    return {file: summary for receipt in receipts for file, summary in receipt.files_under(folder).items()}


def _fact(file: Path, summary: FileSummary) -> tuple[str, str]:
    """With the place, since a user's copy of our file is theirs; without the experiment, which may be renamed."""
    parts = file.relative_to(RESULTS).parts
    return "/".join(parts[1:] or parts), summary[1]
