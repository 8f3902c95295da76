"""Care of `results/` before the first job of a run, and after its last."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import product
from pathlib import Path

from snaketune.report.render.model_card import keep_edited_card
from snaketune.utils.errors import UserError
from snaketune.utils.files import atomically, read_json
from snaketune.utils.locks import locked
from snaketune.workflow.execution import remove_outputs
from snaketune.workflow.graph import Graph
from snaketune.workflow.integrity import summary_of
from snaketune.workflow.job import Job
from snaketune.workflow.migrations import results as migrations
from snaketune.workflow.model_cache import TRAININGS, current_name, has_dropped_weights
from snaketune.workflow.ownership import note_written
from snaketune.workflow.paths import CACHE, RESULTS, RUN_LOCK, PointPaths, experiments_on_disk
from snaketune.workflow.recovery import recover_training, recover_trials, secure_scorings
from snaketune.workflow.rules import declared_rules
from snaketune.workflow.step import step_of

PREPARING_VARIABLE = "SNAKETUNE_ONLY_PREPARING"
"""Marks the run behind `check --estimate`: asking what an edit would cost takes no result away."""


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
        migrations.adopt(paths)
        for point in map(paths.point, paths.points_on_disk()):
            with suppress(FileNotFoundError, ValueError, KeyError):  # Unfinished, or not as it was written.
                _secure_training(point)
            recover_trials(point)
            if has_dropped_weights(point.published.model):
                secure_scorings(point)


def _secure_training(point: PointPaths) -> None:
    run = read_json(point.published.run)
    name = migrations.entry_name(run)
    recover_training(point, run, name)
    if not point.receipt("train").exists():  # Whatever equals the cache's is ours all the same.
        entry = CACHE / TRAININGS / name
        files = filter(Path.is_file, (*entry.glob("*.*"), *entry.glob("model/**/*")))
        note_written(point.root, {str(file.relative_to(entry)): summary_of(file) for file in files})
    if "cache_entry" in run and not current_name(point):  # Its work/ was deleted.
        with atomically(point.current) as draft:
            draft.write_text(name)
    keep_edited_card(point, run)


def remove_stale_outputs(graph: Graph, names: Iterable[str]) -> int:
    """After a run that stopped short of `all`, remove the files that it has outdated. Returns how many results went."""
    jobs: dict[Job, None] = {}
    for rule, name in product(declared_rules().values(), names):
        is_of_experiment = not (rule.is_at_points or rule.is_at_baseline)
        if step_of(rule.stage).is_public:
            jobs |= dict.fromkeys(
                [graph.job(rule.stage, name)] if is_of_experiment else graph.on_disk(rule.stage, name)
            )
    stale = [job for job in jobs if graph.staleness(job) and not migrations.awaits_adoption(job)]
    gone = {job.folder for job in stale if job.stage == "evaluate" and job.folder.metrics.exists()}
    for job in stale:
        remove_outputs(job)
    return len(gone)
