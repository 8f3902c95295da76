"""Train one point, or its pilots and trials, and publish the result."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from snaketune.launch.ranks import keeping_ranks
from snaketune.tuning.cached_training import (
    as_published,
    completed_run,
    describe_training,
    is_done,
    make_current,
    train_in_cache,
)
from snaketune.tuning.trials import Trials, with_train
from snaketune.utils.console import log
from snaketune.utils.files import remove, share, write_json
from snaketune.workflow import cache
from snaketune.workflow.model_cache import TRAININGS, find_training, has_dropped_weights, training_key
from snaketune.workflow.params import TrainParams
from snaketune.workflow.paths import TrainingPaths
from snaketune.workflow.runtime import Runtime


@keeping_ranks()
def train(params: TrainParams, runtime: Runtime) -> None:
    params = params.with_corpus_metric()
    point, trials = params.paths.point(params.point), Trials(params, runtime)
    with _chosen_training(params, runtime, trials) as (training, record):
        make_current(point, training.root.name)
        # A training that was recovered from a point has that point's trials, and its account of the labels.
        of_point = ("trials", "search", "model_labelled")
        run = {key: value for key, value in completed_run(training).items() if key not in of_point}
        run |= as_published(run, record) | {"cache_entry": training.root.name}
        _publish(training, point.published, run | (trials.record() if _has_trials(params) else {}))
    trials.publish(point)


@keeping_ranks()
def train_teacher(params: TrainParams, runtime: Runtime, target: Path) -> dict[str, Any]:
    """Puts the weights that `train` would publish at `target`, and returns their `run.json`."""
    params = params.with_corpus_metric()
    runtime = with_train(params, runtime, {"pseudo_labels": None})[1]
    trials = Trials(params, runtime)
    with _chosen_training(params, runtime, trials, needs_weights=True) as (training, _):
        share(training.model, target)
        return completed_run(training) | (trials.record() if _has_trials(params) else {"trials": []})


def _has_trials(params: TrainParams) -> bool:
    return bool(params.listed) or params.train.learning_rate == "auto"


@contextmanager
def _chosen_training(
    params: TrainParams, runtime: Runtime, trials: Trials, needs_weights: bool = False
) -> Iterator[tuple[TrainingPaths, dict[str, Any]]]:
    """Gives the finished training, under its lock, and what this point would write in its `run.json`."""
    point, chosen = params.paths.point(params.point), {}
    if _has_trials(params):
        chosen, runtime = trials.run().values, runtime.model_copy(update={"forced": False})
    params, runtime = with_train(params, runtime, chosen)
    record = describe_training(params, runtime)
    # The lock also holds off a job of a killed Snakemake, which may be on its way out or on a node.
    with cache.entry(TRAININGS, find_training(point, training_key(params, record))) as folder:
        training = TrainingPaths(folder)
        if not is_done(training, runtime) or (needs_weights and has_dropped_weights(training.model)):
            train_in_cache(params, runtime, record, training)
        elif not trials.has_trained:
            log.info("not retrained: its rows, tokenizer and settings are those of a finished training")
        remove(training.on_trial)
        remove(point.under_way)
        yield training, record


def _publish(training: TrainingPaths, published: TrainingPaths, run: dict[str, Any]) -> None:
    remove(published.run)
    remove(published.speed)
    remove(published.validation)
    for name in ("model", "history", "speed", "validation"):
        if getattr(training, name).exists():
            share(getattr(training, name), getattr(published, name))
    write_json(published.run, run)
