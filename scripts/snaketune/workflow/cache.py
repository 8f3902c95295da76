"""The one cache, `results/.cache/<kind>/<key>/`. Experiments share its entries, and no rule declares one.

A finished entry is sealed with its files' digests. One that no longer matches them is made again.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from snaketune.utils.console import log
from snaketune.utils.digests import digest_json
from snaketune.utils.files import atomically, read_json, remove, remove_drafts
from snaketune.utils.locks import locked
from snaketune.workflow import ownership
from snaketune.workflow.integrity import matches, summary_of
from snaketune.workflow.paths import CACHE, TrainingPaths
from snaketune.workflow.records import Seal

_SEAL = ".seal.json"
_UNSEALED_FILES = (_SEAL, TrainingPaths(Path()).on_trial.name)
_UNSEALED_KINDS = ("archives",)  # One may hold a million clips, and `preprocess` reads few of them.
_RECORDS = ("run.json", "outcome.json", ".entry.json", "search_*.json", "work/*.sources.json", "*.parquet")

used: set[Path] = set()
"""The entries that this process's action has asked for. Its receipt lists them, so that `clean` keeps them."""


@contextmanager
def entry(kind: str, key: str) -> Iterator[Path]:
    """The entry's folder, which may not exist yet, for this process alone. It is sealed if the block ends well."""
    folder = CACHE / kind / key
    folder.parent.mkdir(parents=True, exist_ok=True)
    used.add(folder)
    with locked(folder.with_name(f"{key}.lock")):
        remove_drafts(folder)
        if kind not in _UNSEALED_KINDS:
            mend(folder)
        yield folder
        if kind not in _UNSEALED_KINDS and folder.exists():
            seal(folder)


def cached_folder(kind: str, key: object, build: Callable[[Path], None]) -> Path:
    with entry(kind, digest_json(key)) as folder:
        if not folder.exists():
            with atomically(folder) as draft:
                draft.mkdir()
                build(draft)
    return folder


def seal(folder: Path) -> None:
    earlier = Seal.read(folder / _SEAL)
    known = {name: was for name, was in (earlier.files if earlier else {}).items() if matches(folder / name, was)}
    if (
        sealed := Seal(files={name: known.get(name) or summary_of(folder / name) for name in _names(folder)})
    ) != earlier:
        sealed.write(folder / _SEAL)


def reopen(folder: Path) -> None:
    """Comes before any change to a finished entry, so that a kill does not pass for damage."""
    remove(folder / _SEAL)


def is_sealed(folder: Path) -> bool:
    return (folder / _SEAL).exists()


def is_whole(folder: Path) -> bool:
    if sealed := Seal.read(folder / _SEAL):
        return all(matches(folder / name, summary) for name, summary in sealed.files.items())
    return folder.exists() and not _torn_records(folder)


def mend(folder: Path) -> None:
    """Leaves the entry as it was sealed, or absent."""
    if not folder.exists():
        return
    if is_whole(folder):
        ownership.set_aside([folder], is_sealed_in(folder))
    elif TrainingPaths(folder).checkpoints.exists():  # It goes on from these, and writes its records anew.
        reopen(folder)
        for file in _torn_records(folder):
            remove(file)
    else:
        log.warning("%s was damaged, and is made again.", folder)
        discard(folder)


def discard(folder: Path) -> None:
    """What differs from the seal may be the user's: published weights are links to these."""
    ownership.discard([folder], is_sealed_in(folder))


def is_sealed_in(folder: Path) -> ownership.IsOurs:
    sealed = Seal.read(folder / _SEAL)

    def is_ours(file: Path) -> bool:
        name = file.relative_to(folder).as_posix()
        return not sealed or name in _UNSEALED_FILES or (name in sealed.files and matches(file, sealed.files[name]))

    return is_ours


def _names(folder: Path) -> list[str]:
    files = (file.relative_to(folder) for file in folder.rglob("*") if file.is_file())
    names = (file.as_posix() for file in files if not any(part.endswith(".draft") for part in file.parts))
    return sorted(name for name in names if name not in _UNSEALED_FILES)


def _torn_records(folder: Path) -> list[Path]:
    """Of an entry without a seal: one that is unfinished, or was made by an earlier release."""
    return [file for pattern in _RECORDS for file in folder.glob(pattern) if _is_torn(file)]


def _is_torn(file: Path) -> bool:
    try:
        if file.suffix == ".json":
            return read_json(file) is None
        with file.open("rb") as table:
            table.seek(-4, os.SEEK_END)
            return table.read() != b"PAR1"
    except (OSError, ValueError):
        return True
