"""Checkpoints that are whole or absent, and that are checked before they are trusted."""

import os
from pathlib import Path
from typing import Any

import torch

from snaketune.console import log
from snaketune.digests import digest_file, files_in
from snaketune.errors import UserError
from snaketune.files import atomically, link_or_copy, read_json, remove, write_json

FORMAT_VERSION = 1


class Checkpoints:
    """`step_<N>/` holds `state.pt`, the best weights up to then as `best.pt`, and `manifest.json`."""

    def __init__(self, folder: Path, keep: int) -> None:
        self._folder, self._keep = folder, keep
        self._best = folder / "best.pt"

    def save_best(self, weights: dict[str, torch.Tensor]) -> None:
        with atomically(self._best) as draft:
            _write(weights, draft)

    def load_best(self) -> dict[str, torch.Tensor]:
        return _read(self._best)

    def save(self, step: int, state: dict[str, Any]) -> None:
        with atomically(self._folder / f"step_{step}") as draft:
            draft.mkdir()
            _write(state, draft / "state.pt")
            if self._best.exists():
                link_or_copy(self._best, draft / "best.pt")
            digests = {path.name: digest_file(path) for path in files_in(draft)}
            write_json(draft / "manifest.json", {"format": FORMAT_VERSION, "digests": digests})
        for old in self._newest_first()[self._keep :]:
            remove(old)

    def recover(self) -> None:
        """Leave the folder as it was when the newest sound checkpoint was written. One rank calls this."""
        for leftover in [self._best, *self._folder.glob(".*.draft")]:
            remove(leftover)
        for checkpoint in self._newest_first():
            if _is_sound(checkpoint):
                if (checkpoint / "best.pt").exists():
                    link_or_copy(checkpoint / "best.pt", self._best)
                return
            log.warning("The checkpoint %s is damaged; going back to the state before it.", checkpoint.name)
            remove(checkpoint)

    def load_newest(self) -> dict[str, Any] | None:
        newest = self._newest_first()[:1]
        return _read(newest[0] / "state.pt") if newest else None

    def _newest_first(self) -> list[Path]:
        return sorted(self._folder.glob("step_*"), key=lambda path: -int(path.name.removeprefix("step_")))


def _is_sound(checkpoint: Path) -> bool:
    try:
        manifest = read_json(checkpoint / "manifest.json")
        if manifest["format"] > FORMAT_VERSION:
            raise UserError(f"{checkpoint} was written by a newer snaketune. Upgrade to resume it.")
        return all(digest_file(checkpoint / name) == digest for name, digest in manifest["digests"].items())
    except (FileNotFoundError, ValueError, KeyError):
        return False


def _write(content: Any, path: Path) -> None:
    with path.open("wb") as file:
        try:
            torch.save(content, file)
        except RuntimeError as error:
            # torch reports a full disk as "unexpected pos"; the true cause is the error before it.
            raise error.__context__ or error from None
        file.flush()
        os.fsync(file.fileno())


def _read(path: Path) -> Any:
    return torch.load(path, map_location="cpu", weights_only=True)
