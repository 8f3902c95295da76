"""Checkpoints that are whole or absent, checked before they are trusted, and the same for any number of ranks."""

import shutil
import warnings
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.distributed.checkpoint as dcp

from snaketune.tasks.base import Task
from snaketune.training.distributed.ranks import Ranks
from snaketune.training.distributed.shards import fill, is_sharded
from snaketune.training.optimizers import Optimizers
from snaketune.utils.console import log
from snaketune.utils.digests import digest_file
from snaketune.utils.errors import UserError, system_error_behind
from snaketune.utils.files import atomically, link_or_copy, read_json, remove, write_json
from snaketune.utils.weight_files import follow_umask
from snaketune.workflow.migrations.checkpoints import pickled_best, resume_format_1

FORMAT_VERSION = 2
_MOST_BYTES_HELD = 2 << 30  # Each rank holds a copy. Larger models validate too seldom for the disk to matter.

Tensors = dict[str, torch.Tensor]
"""By the inner model's names for its weights. They are filled in place."""

_unpickle = partial(torch.load, map_location="cpu", weights_only=True, mmap=True)


class Checkpoints:
    """Saves and loads a run's state. All ranks call each method.

    `step_<N>/` holds `manifest.json`, `progress.json`, and folders of `torch.distributed.checkpoint`: `weights`,
    `best`, and one for each kind of the optimizers' state. Apart, they need a third of the host's memory to write.
    """

    def __init__(self, folder: Path, keep: int, ranks: Ranks) -> None:
        self._folder, self._keep, self._ranks = folder, keep, ranks
        self._best: Path | None = None
        self._held_best: Tensors | None = None
        self._unwritten_best_step: int | None = None

    def save_best(self, step: int, weights: Tensors) -> None:
        """Notes the best weights, which stay in the host's memory until a checkpoint is due."""
        if any(map(is_sharded, weights.values())) or sum(each.nbytes for each in weights.values()) > _MOST_BYTES_HELD:
            self._write_best(step, weights)
        else:
            self._held_best = {name: weight.to("cpu", copy=True) for name, weight in weights.items()}
            self._unwritten_best_step = step

    def load_best(self, weights: Tensors) -> None:
        if self._held_best:
            _fill_all(weights, self._held_best)
        else:
            assert self._best, "every run validates before it ends"
            _read(self._best, weights)

    def save(self, step: int, weights: Tensors, optimizers: Optimizers, values: dict[str, Any]) -> None:
        """Writes a checkpoint, with the main rank's `values`."""
        if self._held_best and self._unwritten_best_step is not None:
            self._write_best(self._unwritten_best_step, self._held_best)
            self._unwritten_best_step = None
        target = self._folder / f"step_{step}"
        with self._writing(target) as draft:
            for name, tensors in {"weights": weights, **optimizers.state()}.items():
                self._write(tensors, draft / name)
            if self._ranks.is_main:
                write_json(draft / "progress.json", values)
                if self._best:
                    shutil.copytree(self._best, draft / "best", copy_function=link_or_copy)
            files = [str(path.relative_to(draft)) for path in sorted(draft.rglob("*")) if path.is_file()]
            digests = self._digests(draft, self._ranks.broadcast(files))
            if self._ranks.is_main:
                write_json(draft / "manifest.json", {"format": FORMAT_VERSION, "digests": digests})
        self._point_to_best(target / "best" if self._best else None)
        if self._ranks.is_main:
            for old in self._newest_first()[self._keep :]:
                remove(old)

    def resume(self, weights: Tensors, optimizers: Optimizers) -> dict[str, Any] | None:
        """Fills these from the newest sound checkpoint, and returns its values."""
        if self._ranks.is_main:
            for leftover in [*self._folder.glob("best*"), *self._folder.glob(".*.draft")]:
                remove(leftover)
        for checkpoint in self._ranks.broadcast(self._newest_first()):
            if manifest := self._manifest_if_sound(checkpoint):
                return self._load(checkpoint, manifest, weights, optimizers)
            if self._ranks.is_main:
                log.warning("The checkpoint %s is damaged; going back to the state before it.", checkpoint.name)
                remove(checkpoint)
        return None

    def _load(self, checkpoint: Path, manifest: Any, weights: Tensors, optimizers: Optimizers) -> dict[str, Any]:
        self._best = checkpoint / "best" if any(name.startswith("best/") for name in manifest["digests"]) else None
        if best := pickled_best(checkpoint, manifest["digests"], _unpickle):
            _fill_all(weights, best)
            self.save_best(0, weights)
        if manifest["format"] == 1:
            return resume_format_1(checkpoint, weights, optimizers.parts, _unpickle, _fill_all)
        for name, tensors in {"weights": weights, **optimizers.state()}.items():
            _read(checkpoint / name, tensors)
        return read_json(checkpoint / "progress.json")

    @contextmanager
    def _writing(self, target: Path) -> Iterator[Path]:
        with ExitStack() as stack:
            draft = target
            if self._ranks.is_main:
                draft = stack.enter_context(atomically(target))
                draft.mkdir()
            yield self._ranks.broadcast(draft)
        self._ranks.barrier()  # If a rank left before the checkpoint had its name, torchrun would end the writer.

    def _write(self, tensors: Tensors, folder: Path) -> None:
        """Each rank writes its shards, and its part of what all of them hold."""
        writer = dcp.FileSystemWriter(folder, per_thread_copy_ahead=0)
        with _plain_errors():
            dcp.save(tensors, storage_writer=writer, process_group=self._ranks.hosts)

    def _write_best(self, step: int, weights: Tensors) -> None:
        # Under a new name, since another node's cache of a network file system may still know the old one.
        with self._writing(self._folder / f"best_{step}") as draft:
            self._write(weights, draft)
        self._point_to_best(self._folder / f"best_{step}")

    def _point_to_best(self, best: Path | None) -> None:
        if self._ranks.is_main and self._best and self._best.parent == self._folder:
            remove(self._best)
        self._best = best

    def _manifest_if_sound(self, checkpoint: Path) -> dict[str, Any] | None:
        manifest = self._ranks.broadcast(_read_manifest(checkpoint))
        return (
            manifest if manifest and self._digests(checkpoint, [*manifest["digests"]]) == manifest["digests"] else None
        )

    def _digests(self, folder: Path, names: list[str]) -> dict[str, str]:
        own = [name for name in names[self._ranks.rank :: self._ranks.world_size] if (folder / name).is_file()]
        return dict(self._ranks.gather([(name, digest_file(folder / name)) for name in own]))

    def _newest_first(self) -> list[Path]:
        return sorted(self._folder.glob("step_*"), key=lambda path: -int(path.name.removeprefix("step_")))


def save_model(task: Task, folder: Path) -> None:
    with atomically(folder) as draft:
        task.save(draft)
        follow_umask(draft)


def _read_manifest(checkpoint: Path) -> dict[str, Any] | None:
    try:
        manifest = read_json(checkpoint / "manifest.json")
        if manifest["format"] > FORMAT_VERSION:
            raise UserError(f"{checkpoint} was written by a newer snaketune. Upgrade to resume it.")
        return manifest if manifest["digests"] else None
    except (FileNotFoundError, ValueError, KeyError):
        return None


def _read(folder: Path, tensors: Tensors) -> None:
    reader = dcp.FileSystemReader(folder)
    _require_same_names(tensors, reader.read_metadata().state_dict_metadata)  # It would pass over the others.
    with _plain_errors():
        dcp.load(dict(tensors), storage_reader=reader, no_dist=True)


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "torch.distributed is (disabled|unavailable)")
            yield
    except dcp.CheckpointException as wrapper:  # It is no `Exception`, so nothing else would catch it.
        error = next(iter(wrapper.failures.values()))[0]
        raise system_error_behind(error) from None  # torch reports a full disk as "unexpected pos".


def _require_same_names(ours: Collection[str], stored: Collection[str]) -> None:
    if unmatched := sorted(set(ours) ^ set(stored)):
        raise UserError(
            f"The checkpoint does not fit the model: {len(unmatched)} weights, such as {unmatched[0]}, are in only "
            "one of them. Resume with the versions of transformers and peft that its run.json names."
        )


def _fill_all(tensors: Tensors, stored: Tensors) -> None:
    _require_same_names(tensors, stored)
    for name, tensor in tensors.items():
        fill(tensor, stored[name])
