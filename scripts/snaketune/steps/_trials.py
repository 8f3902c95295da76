"""A point's trials, one after another. Validation chooses, and one that diverges loses."""

import math
from typing import Any

from snaketune.config.trials import Values, combinations, label, with_values
from snaketune.console import log
from snaketune.errors import UserError
from snaketune.files import read_json, read_json_lines, remove, share, write_json
from snaketune.pipeline import cache
from snaketune.pipeline.jobs import Runtime, TrainJob
from snaketune.pipeline.model_cache import TRAININGS, find_training, training_key
from snaketune.pipeline.paths import TrainingPaths
from snaketune.pipeline.records import Trial
from snaketune.steps._training import (
    as_published,
    completed_run,
    describe_training,
    train_in_cache,
)


def run_trials(job: TrainJob, runtime: Runtime) -> list[Trial]:
    trials: list[Trial] = []
    for values in combinations(job.listed):
        trials.append(_run_trial(*as_trial(job, runtime, values), values))
        best = min(trials, key=lambda trial: trial.rank)
        # As they go, so that the disk holds two sets of weights at most.
        for name in {trial.cache_entry for trial in trials} - {best.cache_entry}:
            _drop_weights_of_loser(name)
    if not best.validation:
        raise UserError("Every trial diverged. Add a lower train.learning_rate, or try train.precision: fp32.")
    log.info("chosen on validation: %s", label(best.values))
    return [trial.model_copy(update={"chosen": trial is best}) for trial in trials]


def as_trial(job: TrainJob, runtime: Runtime, values: Values) -> tuple[TrainJob, Runtime]:
    settings = runtime.settings | {"train": with_values(runtime.settings["train"], values)}
    return job.trial(values), runtime.model_copy(update={"settings": settings, "trial": label(values)})


def _run_trial(job: TrainJob, runtime: Runtime, values: Values) -> Trial:
    """Its record is enough, be it in the cache or beside the point. Only the chosen one needs its weights."""
    point, record = job.paths.point(job.point), describe_training(job, runtime)
    name = find_training(point, training_key(job, record))
    kept = point.trial(name)
    with cache.entry(TRAININGS, name) as folder:
        training = TrainingPaths(folder)
        if training.outcome.exists() and training.run.exists() and training.model.exists():
            completed_run(training)
        source = next((paths for paths in (training, kept) if _has_ended(paths) and not runtime.forced), None)
        if not source:
            source = _train_on_trial(job, runtime, record, training)
        run = read_json(source.run)
        if source is not kept:
            share(source.history, kept.history)
        write_json(kept.run, run | as_published(run, record))
    validation = run.get("validation") and {score: run["validation"][score] for score in (job.metric, "loss")}
    figures = {figure: run.get(figure) for figure in ("steps", "train_seconds")}
    return Trial(values=values, validation=validation, cache_entry=name, **figures)


def _train_on_trial(job: TrainJob, runtime: Runtime, record: dict[str, Any], training: TrainingPaths) -> TrainingPaths:
    try:
        train_in_cache(job, runtime, record, training, on_trial=True)
    except UserError as error:
        lines = read_json_lines(training.history)
        losses = [line[name] for line in lines for name in ("loss", "validation_loss") if name in line]
        if runtime.cached_only or all(map(math.isfinite, losses)):
            raise
        log.warning("This trial diverged, and loses. %s", str(error).partition(". ")[0] + ".")
        write_json(training.run, read_json(training.run) | {"diverged": True})
        remove(training.checkpoints)
    return training


def _has_ended(trial: TrainingPaths) -> bool:
    run = read_json(trial.run) if trial.run.exists() and trial.history.exists() else {}
    return "weights_hash" in run or "diverged" in run


def _drop_weights_of_loser(name: str) -> None:
    """Unless some point has published them, now or before an edit that may be undone."""
    with cache.entry(TRAININGS, name) as folder:
        if TrainingPaths(folder).on_trial.exists():
            remove(TrainingPaths(folder).outcome)
            remove(TrainingPaths(folder).model)
