"""Folders in the cache that experiments share: each is built once, and is whole or absent."""

from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from snaketune.config.layout import CACHE
from snaketune.digests import digest_json
from snaketune.files import remove


def cached_folder(kind: str, key: object, build: Callable[[Path], None]) -> Path:
    folder = CACHE / kind / digest_json(key)
    if folder.exists():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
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
