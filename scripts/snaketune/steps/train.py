"""Train one point, or its pilots and trials, and publish the result."""

from typing import Any

from snaketune.console import log
from snaketune.files import remove, share, write_json
from snaketune.launch.ranks import keeping_ranks
from snaketune.pipeline import cache
from snaketune.pipeline.actions import Action
from snaketune.pipeline.jobs import Runtime, TrainJob
from snaketune.pipeline.model_cache import TRAININGS, find_training, training_key
from snaketune.pipeline.paths import TrainingPaths
from snaketune.steps._entry import run_step
from snaketune.steps._training import (
    as_published,
    completed_run,
    describe_training,
    is_done,
    make_current,
    train_in_cache,
)
from snaketune.steps._trials import Trials, with_train
from snaketune.tasks import check_decoding


@keeping_ranks()
def train(job: TrainJob, runtime: Runtime) -> None:
    job = job.with_corpus_metric()
    point, trials, chosen, tried = job.paths.point(job.point), Trials(job, runtime), {}, {}
    if job.listed or job.train.learning_rate == "auto":
        chosen, tried = trials.run().values, trials.record()
        runtime = runtime.model_copy(update={"forced": False})
    job, runtime = with_train(job, runtime, chosen)
    record = describe_training(job, runtime)
    name = find_training(point, training_key(job, record))
    # The lock also holds off a job of a killed Snakemake, which may be on its way out or on a node.
    with cache.entry(TRAININGS, name) as folder:
        training = TrainingPaths(folder)
        if not is_done(training, runtime):
            train_in_cache(job, runtime, record, training)
        elif not trials.has_trained:
            log.info("not retrained: its rows, tokenizer and settings are those of a finished training")
        make_current(point, name)
        remove(training.on_trial)
        remove(point.under_way)
        # A training that was recovered from a point has that point's trials.
        run = {key: value for key, value in completed_run(training).items() if key not in ("trials", "search")}
        _publish(training, point.published, run | as_published(run, record) | {"cache_entry": name} | tried)
    trials.publish(point)


def _publish(training: TrainingPaths, published: TrainingPaths, run: dict[str, Any]) -> None:
    remove(published.run)
    remove(published.speed)
    remove(published.validation)
    for name in ("model", "history", "speed", "validation"):
        if getattr(training, name).exists():
            share(getattr(training, name), getattr(published, name))
    write_json(published.run, run)


def _check_scoring(action: Action) -> None:
    """`evaluate` may have been edited since the tokenizer's step checked it."""
    check_decoding(action.experiment.task, action.paths.tokenizer, action.experiment.evaluate)


if __name__ == "__main__":
    run_step(train, before=_check_scoring)
