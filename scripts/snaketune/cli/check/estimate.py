"""From the timing of a few steps to the time, memory and disk of each point, and of the whole study."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from snaketune.cli.check.timing import Timing, sample_rows
from snaketune.config.experiment import Experiment
from snaketune.config.sweep import Point
from snaketune.config.value_lists import combinations
from snaketune.store.rows import Rows
from snaketune.training.pilots import examples_by_row, fewest_examples
from snaketune.training.rate_search import USUAL_PILOTS, Pilot
from snaketune.training.schedule import expected_course, watched_examples
from snaketune.utils.arrays import distinct
from snaketune.workflow.graph import Graph
from snaketune.workflow.params import TrainParams
from snaketune.workflow.paths import ExperimentPaths, point_folder_of, pool_part
from snaketune.workflow.prepared import own_rows
from snaketune.workflow.records import TrainingTimes
from snaketune.workflow.training_rows import beside

# Fixed costs, as multiples of the time that importing torch and transformers takes on the same machine.
_IMPORTS_PER_JOB = 0.15
_IMPORTS_PER_RUN = 3.0
_IMPORTS_PER_EXPERIMENT = 0.8
_BYTES_PER_STEP = 1500  # in the history and in MLflow
_BYTES_PER_EXPERIMENT = 1_500_000  # its report, also in MLflow


@dataclass(frozen=True)
class Cost:
    """Of a point with all its pilots and trials, or of the baseline."""

    point: Point | None
    seconds: float
    is_done: bool
    rows: int = 0
    length: int = 0
    """In tokens, or audio samples."""
    examples: int = 0
    steps: int = 0
    disk_bytes: int = 0
    name: str = "baseline"
    """Of what is no point."""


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
    times = timing.training
    if experiment.model.pretrained:
        validating = times.fixed_seconds + job_seconds + times.validation_seconds if times else 0
        yield Cost(None, scoring + validating, graph.is_current(graph.job("evaluate", name, "baseline")))
    if not times:
        return
    if experiment.named_teacher:
        yield Cost(None, timing.labelling_seconds, graph.is_current(graph.job("pseudo_label", name)), name="teacher")
    searched: set[str] = set()
    for point, rows in sorted(sample_rows(name, experiment).items(), key=lambda item: len(item[1])):
        lengths = Rows(ExperimentPaths(name).rows(pool_part(point.dataset_size))).column("length")
        examples = max(1, round(len(rows) * times.examples_per_row))
        params, labelling = TrainParams.of(name, experiment, point), 0.0
        settings = params.train.pseudo_labels
        trainings: list[tuple[TrainParams, int]] = []
        if not settings or (
            settings.is_self and not graph.is_current(graph.job("self_label", name, point_folder_of(point)))
        ):
            trainings += _trainings(params, rows, examples, searched)
            labelling = timing.labelling_seconds
        if settings:
            mixed = _with_model_labelled(params, rows, settings.keep)
            trainings += _trainings(params, mixed, len(mixed), searched)
        steps = sum(expected_course(*each).steps for each in trainings)
        is_trained = graph.is_current(graph.job("train", name, point_folder_of(point)))
        training = labelling + sum(_seconds(*each, times) + job_seconds for each in trainings)
        yield Cost(
            point,
            seconds=scoring + (0 if is_trained else training),
            is_done=graph.is_current(graph.job("evaluate", name, point_folder_of(point))),
            rows=len(rows),
            length=int(lengths[rows].sum(dtype=np.int64)),
            examples=examples,
            steps=steps,
            disk_bytes=0 if is_trained else timing.model_bytes + _BYTES_PER_STEP * steps,
        )


def _with_model_labelled(params: TrainParams, rows: NDArray, keep: float) -> NDArray:
    """Gives as many rows as the point trains on if every label is plausible."""
    is_own = rows < own_rows(params.paths, pool_part(params.point.dataset_size))
    further = (~is_own).sum() + round(keep * len(Rows(params.paths.unlabelled / "rows.arrow")))
    return beside(np.zeros_like(distinct(rows[is_own])), np.zeros(further, int), np.zeros(1, np.uint64), 0)


def _trainings(job: TrainParams, rows: NDArray, examples: int, searched: set[str]) -> Iterator[tuple[TrainParams, int]]:
    """Yields each training of a point with its number of examples. `searched` collects the pilots that points share."""
    for values in combinations(job.listed):
        trial = job.trial(values)
        if trial.train.learning_rate == "auto":
            pilot = Pilot.of(
                trial.train, examples_by_row(trial, rows), bool(job.model.pretrained), fewest_examples(job)
            )
            if (search := str([job.point.seed, pilot.rows, values])) not in searched:
                searched.add(search)
                yield from [(pilot.training(trial), pilot.examples)] * USUAL_PILOTS
        yield trial, examples


def _seconds(job: TrainParams, examples: int, times: TrainingTimes) -> float:
    course, whole = expected_course(job, examples), times.validation_seconds
    validating = course.validations * whole
    if watched := watched_examples(job, examples, times.validation_examples):
        validating = course.validations * watched * times.seconds_per_watched + (0 if job.pilot_rows else whole)
    return times.fixed_seconds + course.examples_seen * times.seconds_per_example + validating
