"""A point's trials, one after another, each after the pilots that find its rate. One that diverges loses."""

import math
from typing import Any

from snaketune.config.value_lists import Values, combinations, label, with_values
from snaketune.training.pilots import examples_by_row, fewest_examples, first_rate
from snaketune.training.rate_search import Pilot, neighbour, search_rate
from snaketune.tuning.cached_training import (
    as_published,
    completed_run,
    describe_training,
    is_to_repeat,
    train_in_cache,
)
from snaketune.utils.console import log
from snaketune.utils.errors import UserError
from snaketune.utils.files import atomically, read_json, read_json_lines, remove, write_json
from snaketune.workflow import cache
from snaketune.workflow.model_cache import TRAININGS, find_training, training_key
from snaketune.workflow.params import TrainParams
from snaketune.workflow.paths import PointPaths, TrainingPaths
from snaketune.workflow.records import RateSearch, Trial
from snaketune.workflow.runtime import Runtime
from snaketune.workflow.training_rows import training_sample

_RATES_AFTER_DIVERGING = 2  # A rate that a short pilot bore may still wreck a long training.


def with_train(params: TrainParams, runtime: Runtime, values: Values) -> tuple[TrainParams, Runtime]:
    """Gives the job and the runtime of a config that has those values alone."""
    settings = runtime.settings | {"train": with_values(runtime.settings["train"], values)}
    return params.trial(values), runtime.model_copy(update={"settings": settings})


class Trials:
    def __init__(self, params: TrainParams, runtime: Runtime) -> None:
        self._params, self._runtime = params, runtime
        self._ended: dict[str, Trial] = {}
        self._searches: dict[str, RateSearch] = {}
        self._records: dict[str, tuple[dict[str, Any], bytes]] = {}
        """Each one's `run.json` and history."""
        self.has_trained = False

    def run(self) -> Trial:
        """Returns the one that validation chooses."""
        for values in combinations(self._params.listed):
            if self._params.trial(values).train.learning_rate == "auto":
                self._search_and_train(values)
            else:
                self._run_trial(values)
            # As they go, so that the disk holds two sets of weights at most.
            for loser in self._ranked[1:]:
                _drop_weights_of_loser(loser.cache_entry)
        best = self._ranked[0]
        if not best.validation:
            raise UserError("Every trial diverged. Add a lower train.learning_rate, or try train.precision: fp32.")
        if self._params.listed:
            log.info("chosen on validation: %s", label(best.values))
        return best

    def record(self) -> dict[str, Any]:
        """Gives what the point's `run.json` says of them."""
        best = self._ranked[0]
        trials = [trial.model_copy(update={"chosen": trial is best}).model_dump() for trial in self._ended.values()]
        search = self._searches.get(best.cache_entry)
        return {"trials": trials} | ({"search": search.model_dump()} if search else {})

    def publish(self, point: PointPaths) -> None:
        remove(point.trials)
        if self._records:
            with atomically(point.trials) as draft:
                for name, (run, history) in self._records.items():
                    write_json(TrainingPaths(draft / name).run, run)
                    TrainingPaths(draft / name).history.write_bytes(history)

    @property
    def _ranked(self) -> list[Trial]:
        return sorted((trial for trial in self._ended.values() if not trial.pilot_rows), key=lambda trial: trial.rank)

    def _search_and_train(self, values: Values) -> None:
        params = self._params.trial(values)
        sample = training_sample(params)
        pilot = Pilot.of(
            params.train, examples_by_row(params, sample), bool(params.model.pretrained), fewest_examples(params)
        )

        def loss_at(rate: float) -> float:
            scores = self._run_trial(values | {"learning_rate": rate}, pilot).validation
            return scores["loss"] if scores else math.inf

        found, edge = search_rate(first_rate(params), loss_at)
        for moves in range(_RATES_AFTER_DIVERGING + 1):
            rate = neighbour(found, -moves)
            trial = self._run_trial(values | {"learning_rate": rate})
            self._searches[trial.cache_entry] = RateSearch(learning_rate=rate, pilot_rows=pilot.rows, edge=edge)
            if trial.validation:
                break

    def _run_trial(self, values: Values, pilot: Pilot | None = None) -> Trial:
        """Its record is enough. Only the chosen one needs its weights."""
        params, runtime = with_train(self._params, self._runtime, values | (pilot.train if pilot else {}))
        params = params.model_copy(update={"pilot_rows": pilot.rows if pilot else None})
        point, record = params.paths.point(params.point), describe_training(params, runtime)
        name = find_training(point, training_key(params, record))
        if name in self._ended:  # Listed values that a pilot does not use.
            return self._ended[name]
        with cache.entry(TRAININGS, name) as folder:
            training = TrainingPaths(folder)
            if training.outcome.exists() and training.run.exists() and (pilot or training.model.exists()):
                completed_run(training)
            if is_to_repeat(training, runtime) or not _has_ended(training):
                self.has_trained = True
                _train_on_trial(params, runtime.model_copy(update={"trial": label(values)}), record, training)
            run = read_json(training.run)
            self._records[name] = run | as_published(run, record), training.history.read_bytes()
        scores = ["loss"] if pilot else [params.metric, "loss"]
        validation = run.get("validation") and {score: run["validation"][score] for score in scores}
        figures = {figure: run.get(figure) for figure in ("steps", "examples_seen", "train_seconds")}
        trial = Trial(values=values, validation=validation, pilot_rows=params.pilot_rows, cache_entry=name, **figures)
        return self._ended.setdefault(name, trial)


def _train_on_trial(params: TrainParams, runtime: Runtime, record: dict[str, Any], training: TrainingPaths) -> None:
    try:
        train_in_cache(params, runtime, record, training, on_trial=True)
    except UserError as error:
        lines = read_json_lines(training.history)
        losses = [line[name] for line in lines for name in ("loss", "validation_loss") if name in line]
        if runtime.cached_only or all(map(math.isfinite, losses)):
            raise
        if not params.pilot_rows:  # A pilot is there to find out.
            log.warning("This trial diverged, and loses. %s", str(error).partition(". ")[0] + ".")
        spent = {"steps": lines[-1]["step"], "examples_seen": lines[-1].get("examples")}
        write_json(training.run, read_json(training.run) | {"diverged": True} | spent)
        remove(training.checkpoints)


def _has_ended(trial: TrainingPaths) -> bool:
    run = read_json(trial.run) if trial.run.exists() and trial.history.exists() else {}
    return "weights_hash" in run or "diverged" in run


def _drop_weights_of_loser(name: str) -> None:
    """Unless some point has published them, now or before an edit that may be undone."""
    with cache.entry(TRAININGS, name) as folder:
        if TrainingPaths(folder).on_trial.exists():
            cache.reopen(folder)
            remove(TrainingPaths(folder).outcome)
            remove(TrainingPaths(folder).model)
