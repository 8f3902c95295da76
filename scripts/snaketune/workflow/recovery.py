"""Puts what a point has published back into a cache that has lost it, as a copy without dot folders has."""

from pathlib import Path
from typing import Any

from snaketune.utils.digests import files_in
from snaketune.utils.files import atomically, share, write_json
from snaketune.workflow import cache
from snaketune.workflow.integrity import matches
from snaketune.workflow.model_cache import SCORINGS, TRAININGS, has_dropped_weights, weights_digest
from snaketune.workflow.paths import CACHE, DROPPED_WEIGHTS, MODEL_CARD, PointPaths, TrainingPaths
from snaketune.workflow.records import Receipt


def recover_training(point: PointPaths, run: dict[str, Any], name: str) -> None:
    """Takes only what is as its receipt says, since users edit published files."""
    training = TrainingPaths(CACHE / TRAININGS / name)
    files = _own_files(point, run)
    if not files:
        return
    # Without a receipt, the published folder may hold the user's files too.
    names = [file.name for file in files if file.parent == point.model]
    if not point.receipt("train").exists():
        names = [] if any(training.model.glob("*.safetensors")) else names
    is_there = has_dropped_weights(point.model) or all((training.model / name).exists() for name in names)
    is_under_way = training.checkpoints.exists() and not training.outcome.exists()  # Forced by another experiment.
    if not is_under_way and not (is_there and training.outcome.exists() and cache.is_whole(training.root)):
        _restore(training, point.root, files, is_finished=True)


def recover_trials(point: PointPaths) -> None:
    """The record of a pilot, or of a trial that lost, saves its training."""
    receipt = Receipt.read(point.receipt("train"))
    written = receipt.files_under(point.root) if receipt else {}
    for trial in map(TrainingPaths, {file.parent for file in written if file.parent.parent == point.trials}):
        training, files = TrainingPaths(CACHE / TRAININGS / trial.root.name), [trial.run, trial.history]
        if not cache.is_whole(training.root) and all(matches(file, written[file]) for file in files):
            _restore(training, trial.root, files, is_finished=False)


def secure_scorings(point: PointPaths) -> None:
    """Without weights they cannot be made again, so they must outlast the cache."""
    receipt = Receipt.read(point.receipt("evaluate"))
    for entry in receipt.entries if receipt else ():
        kept = point.kept_scorings / entry.name
        if entry.parent.name == SCORINGS and cache.is_whole(entry) and not cache.is_whole(kept):
            share(entry, kept)
            cache.seal(kept)
    for kept in filter(cache.is_whole, point.kept_scorings.glob("[!.]*")):
        if not cache.is_whole(entry := CACHE / SCORINGS / kept.name):
            cache.discard(entry)
            share(kept, entry)


def _own_files(point: PointPaths, run: dict[str, Any]) -> list[Path]:
    """None at all if one of them is missing or was changed."""
    published, is_dropped = point.published, has_dropped_weights(point.model)
    if receipt := Receipt.read(point.receipt("train")):
        written = receipt.files_under(point.root)
        files = [file for file in written if point.trials not in file.parents]
        files = [file for file in files if not (is_dropped and file.suffix == ".safetensors")]
        if not all(matches(file, written[file]) for file in files):
            return []
        return files + [point.model / DROPPED_WEIGHTS] * is_dropped
    if not (point.model.is_dir() and published.history.exists()):
        return []
    if not is_dropped and run.get("weights_hash") not in (None, weights_digest(point.model)):
        return []
    files = [published.run, published.history, published.speed, published.validation, *files_in(point.model)]
    return [file for file in files if file.exists() and file.name != MODEL_CARD]


def _restore(training: TrainingPaths, source: Path, files: list[Path], is_finished: bool) -> None:
    cache.discard(training.root)
    with atomically(training.root) as draft:
        for file in files:
            share(file, draft / file.relative_to(source))
        if is_finished:
            write_json(TrainingPaths(draft).outcome, {})
        cache.seal(draft)
