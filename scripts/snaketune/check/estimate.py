"""From the timing of a few steps to the time, memory and disk of each point, and of the whole study."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from snaketune.check.design import trial_settings
from snaketune.check.timing import Timing, sample_rows
from snaketune.config.experiment import Experiment
from snaketune.config.sweep import Point
from snaketune.config.train import TrainConfig
from snaketune.pipeline.graph import Graph
from snaketune.pipeline.paths import ExperimentPaths, place_of, pool_part
from snaketune.pipeline.records import TrainingTimes
from snaketune.store import Rows
from snaketune.training.batch_sampler import BatchSampler
from snaketune.training.schedule import PlateauSchedule, Progress, Schedule

ASSUMED_EPOCHS = 10
"""For `epochs: auto`, whose length only the training itself finds."""

# Fixed costs, as multiples of the time that importing torch and transformers takes on the same machine.
_IMPORTS_PER_JOB = 0.15
_IMPORTS_PER_RUN = 3.0
_IMPORTS_PER_EXPERIMENT = 0.8
_BYTES_PER_STEP = 1500  # in the history and in MLflow
_BYTES_PER_EXPERIMENT = 1_500_000  # its report, also in MLflow


@dataclass(frozen=True)
class Cost:
    """Of a point with all its trials, or of the baseline."""

    point: Point | None
    seconds: float
    is_done: bool
    rows: int = 0
    length: int = 0
    """In tokens, or audio samples."""
    examples: int = 0
    steps: int = 0
    disk_bytes: int = 0


@dataclass(frozen=True)
class Estimate:
    experiment: Experiment
    timing: Timing
    costs: list[Cost]
    devices: int
    """That one of its jobs holds."""

    @property
    def to_do(self) -> list[Cost]:
        return [cost for cost in self.costs if not cost.is_done]

    @property
    def disk_bytes(self) -> int:
        """With the champion's copy in MLflow."""
        points = sum(cost.disk_bytes for cost in self.to_do)
        return points + self.timing.model_bytes + self.timing.base_bytes + _BYTES_PER_EXPERIMENT if points else 0

    def passing_bytes(self, all_devices: int) -> int:
        """Checkpoints, and the best weights so far, of the trainings that run at once."""
        if not (times := self.timing.training) or not self.to_do:
            return 0
        train = self.experiment.train
        saves = train.save_steps or max(cost.seconds for cost in self.to_do) > 60 * train.save_minutes
        one = self.timing.model_bytes + (train.keep_checkpoints + 1) * times.checkpoint_bytes * bool(saves)
        return one * (all_devices // self.devices)


def study_seconds(estimates: list[Estimate], all_devices: int) -> float:
    jobs = [(rank, each.devices, cost.seconds) for each in estimates for rank, cost in enumerate(each.to_do)]
    if not jobs:
        return 0
    imports = min(each.timing.import_seconds for each in estimates)
    fixed = imports * (_IMPORTS_PER_RUN + _IMPORTS_PER_EXPERIMENT * len(estimates))
    return fixed + makespan((job[1:] for job in sorted(jobs)), all_devices)


def makespan(jobs: Iterable[tuple[int, float]], all_devices: int) -> float:
    """Of jobs with so many devices and seconds, started in turn. Small points go first, so the largest ends alone."""
    free_at = [0.0] * all_devices
    for devices, seconds in jobs:
        free_at = sorted([free_at[devices - 1] + seconds] * devices + free_at[devices:])
    return free_at[-1]


def costs(graph: Graph, name: str, timing: Timing) -> Iterator[Cost]:
    experiment, job_seconds = graph.selected[name], _IMPORTS_PER_JOB * timing.import_seconds
    scoring = timing.scoring_seconds + 2 * job_seconds  # with its logging
    if experiment.model.pretrained:
        yield Cost(None, scoring, graph.is_current(graph.action("evaluate", name, "baseline")))
    if not (times := timing.training):
        return
    for point, rows in sorted(sample_rows(name, experiment).items(), key=lambda item: len(item[1])):
        lengths = Rows(ExperimentPaths(name).rows(pool_part(point.dataset_size))).column("length")
        examples = max(1, round(len(rows) * times.examples_per_row))
        trials = [_training(trial, examples, times) for trial in trial_settings(experiment)]
        steps = sum(steps for steps, _ in trials)
        is_trained = graph.is_current(graph.action("train", name, place_of(point)))
        yield Cost(
            point,
            seconds=scoring + (0 if is_trained else sum(seconds + job_seconds for _, seconds in trials)),
            is_done=graph.is_current(graph.action("evaluate", name, place_of(point))),
            rows=len(rows),
            length=int(lengths[rows].sum(dtype=np.int64)),
            examples=examples,
            steps=steps,
            disk_bytes=0 if is_trained else timing.model_bytes + _BYTES_PER_STEP * steps,
        )


def _training(trial: TrainConfig, examples: int, times: TrainingTimes) -> tuple[int, float]:
    """Its steps, and its seconds."""
    is_auto = trial.epochs == "auto"
    if is_auto:
        trial = trial.model_copy(update={"max_epochs": min(trial.max_epochs, ASSUMED_EPOCHS)})
    sampler, progress = BatchSampler(examples, trial, 0), Progress()
    course = (trial, sampler.steps, progress)
    schedule = PlateauSchedule(*course, sampler.steps_per_epoch) if is_auto else Schedule(*course)
    validations = 0
    for progress.step in range(1, sampler.steps + 1):
        if schedule.is_validation_due:
            validations, progress.validated_step = validations + 1, progress.step
    working = sampler.seen_after(sampler.steps) * times.seconds_per_example + validations * times.validation_seconds
    return sampler.steps, times.fixed_seconds + working
