"""How long the rest of a run will take, judged by the trainings and scorings that it has seen so far."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean


@dataclass
class TimedJob:
    """A training or a scoring."""

    experiment: str
    stage: str
    share_of_devices: float = 1
    work: float = 1
    """Its training time grows in proportion to this."""
    seconds: float | None = None
    """Since it started, or that it took. None while it waits."""
    training_seconds: float = 0
    """The part of them that grows with `work`."""
    seconds_left: float | None = None
    """By its own account: 0 once it has ended."""


def seconds_left(jobs: Sequence[TimedJob]) -> float | None:
    """None until some job that takes long can say what it takes."""
    models = {
        (job.experiment, job.stage): job
        for job in sorted(jobs, key=lambda job: job.work)  # The largest is the best guide.
        if job.seconds is not None and job.seconds_left is not None
    }
    trainings = [_duration(model, model.work) for model in models.values() if model.stage == "train"]
    to_come = [job for job in jobs if job.seconds_left != 0]
    if not to_come or not (trainings if any(job.stage == "train" for job in to_come) else models):
        return None

    def left(job: TimedJob) -> float:
        if job.seconds_left is not None:
            return job.seconds_left
        alike = [_duration(model, model.work) for model in models.values() if model.stage == job.stage]
        model = models.get((job.experiment, job.stage))
        whole, spent = _duration(model, job.work) if model else fmean(alike or [0]), job.seconds or 0
        return max(whole - spent, spent / 10)  # One that is overdue has still not ended.

    return max(sum(left(job) * job.share_of_devices for job in to_come), *map(left, to_come))


def _duration(model: TimedJob, work: float) -> float:
    left = model.seconds_left or 0
    fixed = max(0, (model.seconds or 0) - model.training_seconds)
    return fixed + (model.training_seconds + left) * work / model.work
