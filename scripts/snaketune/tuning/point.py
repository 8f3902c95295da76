"""Train one point, or its pilots and trials, and publish the result."""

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
from snaketune.workflow.model_cache import TRAININGS, find_training, training_key
from snaketune.workflow.params import TrainParams
from snaketune.workflow.paths import TrainingPaths
from snaketune.workflow.runtime import Runtime


@keeping_ranks()
def train(params: TrainParams, runtime: Runtime) -> None:
    params = params.with_corpus_metric()
    point, trials, chosen, tried = params.paths.point(params.point), Trials(params, runtime), {}, {}
    if params.listed or params.train.learning_rate == "auto":
        chosen, tried = trials.run().values, trials.record()
        runtime = runtime.model_copy(update={"forced": False})
    params, runtime = with_train(params, runtime, chosen)
    record = describe_training(params, runtime)
    name = find_training(point, training_key(params, record))
    # The lock also holds off a job of a killed Snakemake, which may be on its way out or on a node.
    with cache.entry(TRAININGS, name) as folder:
        training = TrainingPaths(folder)
        if not is_done(training, runtime):
            train_in_cache(params, runtime, record, training)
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
