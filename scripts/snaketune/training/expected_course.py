"""How long a training is likely to be, before it has run: for the estimate, and for the time that a run has left."""

from typing import NamedTuple

from snaketune.training.batch_sampler import BatchSampler
from snaketune.training.schedule import Progress, schedule_of
from snaketune.workflow.params import TrainParams


class Course(NamedTuple):
    steps: int
    examples_seen: int
    validations: int


def epochs_to_level_off(params: TrainParams) -> int:
    """Gives a usual figure for this kind of model. Only the training finds its own."""
    return (8 if params.task == "speech_ctc" else 3) if params.model.pretrained else 50


def expected_course(params: TrainParams, examples: int) -> Course:
    """Runs the real schedule on a loss that, under `epochs: auto`, falls for the usual number of epochs."""
    sampler, progress, validations = BatchSampler(examples, params.train, 0), Progress(), 0
    schedule = schedule_of(params, sampler, progress)
    levels_off = (
        epochs_to_level_off(params) * sampler.steps_per_epoch if params.train.epochs == "auto" else sampler.steps
    )
    while not schedule.is_over:
        progress.step = progress.validated_step = schedule.next_validation
        validations += 1
        if is_best := progress.best_step < levels_off:
            progress.best_step = progress.step
        schedule.note_validation({"loss": 1 / progress.best_step}, is_best, says_nothing=False)
    return Course(progress.step, sampler.seen_after(progress.step), validations)
