"""The one cache, `results/.cache/<kind>/<key>/`. Experiments share its entries, and no rule declares one."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from snaketune.digests import digest_json
from snaketune.files import atomically, remove_drafts
from snaketune.locks import locked
from snaketune.pipeline.paths import CACHE

used: set[Path] = set()
"""The entries that this process's action has asked for. Its receipt lists them, so that `clean` keeps them."""


@contextmanager
def entry(kind: str, key: str) -> Iterator[Path]:
    """The entry's folder, which may not exist yet, for this process alone."""
    folder = CACHE / kind / key
    folder.parent.mkdir(parents=True, exist_ok=True)
    used.add(folder)
    with locked(folder.with_name(f"{key}.lock")):
        remove_drafts(folder)
        yield folder


def cached_folder(kind: str, key: object, build: Callable[[Path], None]) -> Path:
    with entry(kind, digest_json(key)) as folder:
        if not folder.exists():
            with atomically(folder) as draft:
                draft.mkdir()
                build(draft)
    return folder
