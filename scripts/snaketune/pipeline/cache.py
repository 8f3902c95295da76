"""Large folders that are whole or absent, and leave nothing behind when a job is killed."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

from snaketune.digests import digest_json
from snaketune.files import atomically, remove
from snaketune.locks import locked
from snaketune.pipeline.paths import CACHE


def rebuilt(target: Path) -> AbstractContextManager[Path]:
    """`atomically` for a rule's output, which has one writer: any draft of it is a killed job's."""
    for draft in target.parent.glob(f".{target.name}.*.draft"):
        if draft.stem.removeprefix(f".{target.name}.").isdecimal():
            remove(draft)
    return atomically(target)


def cached_folder(kind: str, key: object, build: Callable[[Path], None]) -> Path:
    """Built once, and shared between experiments."""
    folder = CACHE / kind / digest_json(key)
    if folder.exists():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with locked(folder.with_suffix(".lock")):
        if not folder.exists():
            # Under the lock one name will do, so what a killed job left is cleared by the next.
            draft = folder.with_suffix(".draft")
            remove(draft)
            draft.mkdir()
            try:
                build(draft)
                draft.rename(folder)
            finally:
                remove(draft)
    return folder
