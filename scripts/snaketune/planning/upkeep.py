"""Care of `results/` before the first job of a run, and after its last."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from snaketune.digests import files_in
from snaketune.errors import UserError
from snaketune.files import atomically, read_json, remove_drafts
from snaketune.locks import locked
from snaketune.pipeline import cache, released
from snaketune.pipeline.actions import Action
from snaketune.pipeline.execution import withdraw
from snaketune.pipeline.graph import Graph
from snaketune.pipeline.integrity import summary_of
from snaketune.pipeline.model_cache import TRAININGS, current_name, has_dropped_weights
from snaketune.pipeline.ownership import note_written
from snaketune.pipeline.paths import CACHE, RESULTS, RUN_LOCK, PointPaths, experiments_on_disk
from snaketune.pipeline.recovery import recover_training, recover_trials, secure_scorings
from snaketune.report.render.model_card import keep_edited_card

PREPARING_VARIABLE = "SNAKETUNE_ONLY_PREPARING"
"""Marks the run behind `check --estimate`: asking what an edit would cost takes no result away."""
_PUBLIC_ABOVE_POINTS = (
    *("train_tokenizer", "audit", "list_test", "copy_test_audio", "score_external"),
    *("find_suspects", "choose_to_label"),
)
_PUBLIC_AT_POINTS = ("sample", "train", "evaluate", "export")


@contextmanager
def sole_use_of_results() -> Iterator[None]:
    """Unlike Snakemake's own, this lock ends with its process, so a kill needs no `--unlock`."""
    RESULTS.mkdir(exist_ok=True)
    with ExitStack() as held:
        try:
            held.enter_context(locked(RUN_LOCK, wait=False))
        except TimeoutError:
            raise UserError(f"Another Snakemake is running in {Path.cwd()}. Wait for it, or end it.") from None
        yield


def secure_trainings() -> None:
    """See that the cache holds every training on disk, since Snakemake deletes a job's outputs before it starts."""
    for paths in experiments_on_disk():
        released.vouch_for_bulk(paths)
        released.adopt(paths)
        for point in map(paths.point, paths.points_on_disk()):
            with suppress(FileNotFoundError, ValueError, KeyError):  # Unfinished, or not as it was written.
                _secure_training(point)
            recover_trials(point)
            if has_dropped_weights(point.published.model):
                secure_scorings(point)


def detach_from_hub_cache() -> None:
    """Earlier releases linked to the Hub's cache, and sealed nothing. The baseline now publishes links to these."""
    for entry in CACHE.glob("models/*/[!.]*/"):
        files = [] if cache.is_sealed(entry) else files_in(entry)
        if linked := [file for file in files if file.stat().st_nlink > 1]:
            for file in linked:
                remove_drafts(file)
                with atomically(file) as draft:
                    shutil.copyfile(file, draft)
            cache.seal(entry)


def _secure_training(point: PointPaths) -> None:
    run = read_json(point.published.run)
    name = run.get("cache_entry") or released.entry_name(run)
    recover_training(point, run, name)
    if not point.receipt("train").exists():  # Whatever equals the cache's is ours all the same.
        entry = CACHE / TRAININGS / name
        files = filter(Path.is_file, (*entry.glob("*.*"), *entry.glob("model/**/*")))
        note_written(point.root, {str(file.relative_to(entry)): summary_of(file) for file in files})
    if "cache_entry" in run and not current_name(point):  # Its work/ was deleted.
        with atomically(point.current) as draft:
            draft.write_text(name)
    keep_edited_card(point, run)


def withdraw_stale(graph: Graph, names: Iterable[str]) -> int:
    """After a run that stopped short of `all`, remove the files that it has outdated. Returns how many results went."""
    actions = [graph.action(stage, name) for name in names for stage in _PUBLIC_ABOVE_POINTS]
    actions += [action for name in names for stage in _PUBLIC_AT_POINTS for action in graph.on_disk(stage, name)]
    actions += [action for name in names for action in graph.at_baseline("validate", name)]
    stale = [action for action in actions if graph.staleness(action) and _is_accounted_for(action)]
    gone = {action.folder for action in stale if action.stage == "evaluate" and action.folder.metrics.exists()}
    for action in stale:
        withdraw(action)
    return len(gone)


def _is_accounted_for(action: Action) -> bool:
    """Files of 0.1.0 have no receipt, and stay until a run has looked at them."""
    has_later_receipt = action.stage in ("sample", "train") and action.graph.receipt(action.here("evaluate"))
    if action.graph.receipt(action) or action.attempt.exists() or has_later_receipt:
        return True
    with suppress(OSError, ValueError):
        return action.stage != "export" and "cache_entry" in read_json(action.folder.published.run)
    return False
