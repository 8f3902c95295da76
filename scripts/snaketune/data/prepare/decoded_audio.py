"""The clips of a corpus that some pool has decoded already, so that another size decodes only the rest."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from numpy.typing import NDArray

from snaketune.store.rows import Rows
from snaketune.utils.digests import digest_json
from snaketune.utils.locks import locked
from snaketune.workflow.integrity import matches, summary_of
from snaketune.workflow.paths import DECODED_AUDIO


class DecodedAudio:
    """Its folder holds links to the pools' own files, which take no further space."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._places: dict[str, tuple[Rows, int]] = {}
        for rows in map(Rows, filter(_is_as_named, sorted(folder.glob("*.arrow")))):
            ids = (name for batch in rows.batches for name in batch.column("id").to_pylist())
            self._places |= {name: (rows, index) for index, name in enumerate(ids)}

    def get(self, clip_id: str) -> NDArray | None:
        if clip_id not in self._places:
            return None
        rows, index = self._places[clip_id]
        return rows.cells("audio", [index])[0]

    def add(self, pool: Path) -> None:
        if any(name not in self._places for batch in Rows(pool).batches for name in batch.column("id").to_pylist()):
            self._folder.mkdir(exist_ok=True)
            with suppress(OSError):  # Where there are no links, decoding again is better than a copy.
                os.link(pool, self._folder / f"{summary_of(pool)[1]}.arrow")


def _is_as_named(file: Path) -> bool:
    """A pool that was damaged took its link along."""
    if not (is_whole := matches(file, (file.stat().st_size, file.stem))):
        file.unlink()
    return is_whole


@contextmanager
def decoded_audio(corpus_digest: str, version: int) -> Iterator[DecodedAudio]:
    """Admits one pool of a corpus at a time, or each would decode the clips that they have in common."""
    folder = DECODED_AUDIO / digest_json([corpus_digest, version])
    folder.parent.mkdir(parents=True, exist_ok=True)
    with locked(folder.with_suffix(".lock")):
        yield DecodedAudio(folder)
