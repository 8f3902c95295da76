"""The course of a run: its learning rates, when it validates, when it ends, and how long that is likely to take."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from snaketune.config.train import TrainConfig
from snaketune.training.batch_sampler import BatchSampler
from snaketune.workflow.params import TrainParams

_DECAY_SHARE, _FEWEST_STEPS = 0.2, 10
_PATIENCE, _PATIENCE_AT_CAP = 4, 2
_LEAST_GAIN = 1e-3  # Ever smaller gains would otherwise keep a run going to its cap.
_FEWEST_WATCHED, _FEWEST_WATCHED_PRETRAINED = 128, 48  # A pretrained model validates after as little as one step.
_FEWEST_WATCHED_CLASSES = 256  # Such a row is one target, where others are dozens.
_NEW_HEAD_STEPS = 100  # A classifier rests at chance for dozens of steps before it learns.
_SAMPLE_PER_WATCHED = 8
"""Scoring an example costs a third of training on it, so four validations an epoch take a seventh of the time."""


@dataclass
class Progress:
    """Holds all that a run needs to go on, beside its weights and optimizer state: randomness is keyed by step."""

    step: int = 0
    validated_step: int = 0
    best_step: int = 0
    best: dict[str, float] = field(default_factory=dict)
    validations_since_best: int = 0
    seconds: float = 0.0
    validation_seconds: float = 0.0
    peak_memory_bytes: int = 0
    lowest_loss: float | None = None
    watched_examples: int | None = None
    """How many validation examples steer the run. None is all, decoded in full."""
    # Only for `epochs: auto`:
    lowest: dict[str, float] = field(default_factory=dict)
    decay_start: int | None = None
    decay_steps: int = 0


class Schedule:
    """Steers a run whose length is given. All that changes is in `progress`, so a checkpoint holds it."""

    def __init__(self, config: TrainConfig, steps: int, progress: Progress) -> None:
        self._config, self._steps, self._progress = config, steps, progress

    @property
    def last_step(self) -> int | None:
        """It is None while it is not known."""
        return self._steps

    @property
    def warmup_steps(self) -> int:
        given = self._config.warmup_steps
        return round(self._config.warmup_share * self._steps) if given is None else given

    @property
    def next_validation(self) -> int:
        every = self._config.eval_steps or math.ceil(self._steps / (4 if self._steps < 1000 else 10))
        return min((self._progress.validated_step // every + 1) * every, self._steps)

    @property
    def is_validation_due(self) -> bool:
        return self._progress.validated_step < self._progress.step >= self.next_validation

    @property
    def is_over(self) -> bool:
        return self._progress.step == self._steps or self._progress.validations_since_best == self._config.patience

    @property
    def stopped_early(self) -> bool:
        """Tells whether the run ended because validation no longer improved."""
        return self._progress.step < self._steps

    @property
    def hit_cap(self) -> bool:
        """Tells whether the run was cut off while it was still looking for its length."""
        return False

    def learning_rate(self, step: int) -> float:
        """Gives the rate of a step counted from 1. No rate is zero, so a run of one step learns too."""
        peak, warmup = self._config.peak_rate, self.warmup_steps
        if step <= warmup:
            return peak * step / warmup
        return peak * self._decay((step - 1 - warmup) / (self._steps - warmup))

    def note_validation(self, scores: dict[str, float], is_best: bool, says_nothing: bool) -> bool:
        """Returns whether the run goes on from the best weights, and not from its present ones."""
        self._progress.validations_since_best = 0 if is_best else self._progress.validations_since_best + 1
        return False

    def _decay(self, done: float) -> float:
        factors = {"linear": 1 - done, "cosine": (1 + math.cos(math.pi * done)) / 2, "constant": 1.0}
        return factors[self._config.schedule]


class PlateauSchedule(Schedule):
    """Keeps the rate of `epochs: auto` until validation stops improving, then decays briefly from the best weights.

    Nothing but the latest start of the decay depends on the cap, `steps`.
    """

    def __init__(
        self, config: TrainConfig, steps: int, progress: Progress, epoch: float, is_pretrained: bool, rest: int = 0
    ) -> None:
        """`epoch` and `rest`, within which validation may stand still, are counted in steps."""
        super().__init__(config, steps, progress)
        self._epoch, self._rest = epoch, rest
        # A pretrained model can memorise a small sample in ten steps. New weights rest that long on early plateaus.
        self._short_phase = min(_FEWEST_STEPS, math.ceil(epoch)) if is_pretrained else _FEWEST_STEPS

    @property
    def last_step(self) -> int | None:
        start = self._progress.decay_start
        return None if start is None else start + self._progress.decay_steps

    @property
    def warmup_steps(self) -> int:
        share, given = self._config.warmup_share, self._config.warmup_steps
        return given if given is not None else max(self._short_phase, round(share * self._epoch)) if share else 0

    @property
    def next_validation(self) -> int:
        if self.last_step is not None:
            return self.last_step
        previous = self._progress.validated_step
        # Growing gaps make the patience a share of the run so far, however long that is.
        gap = self._config.eval_steps or max(self._short_phase, math.ceil(self._epoch / 4), previous // 8)
        return min(previous + gap, self._steps)

    @property
    def is_over(self) -> bool:
        return self._progress.step == self.last_step

    @property
    def stopped_early(self) -> bool:
        return not self.hit_cap

    @property
    def hit_cap(self) -> bool:
        # A sample of one batch has few steps under the cap, and may have turned worse with no room left for patience.
        return self._progress.validations_since_best < min(self._config.patience or _PATIENCE, _PATIENCE_AT_CAP)

    def learning_rate(self, step: int) -> float:
        start = self._progress.decay_start
        rate = self._config.peak_rate * min(1, min(step, start or step) / max(1, self.warmup_steps))
        return rate if start is None else rate * self._decay((step - 1 - start) / self._progress.decay_steps)

    def note_validation(self, scores: dict[str, float], is_best: bool, says_nothing: bool) -> bool:
        progress = self._progress
        if progress.decay_start is not None:
            return False
        # Either score counts: CTC's loss falls while every word is wrong, and later rises while WER still falls.
        gains = {
            name: score
            for name, score in scores.items()
            if score < progress.lowest.get(name, math.inf) * (1 - _LEAST_GAIN)
        }
        progress.lowest |= gains
        is_too_soon = says_nothing or progress.step <= max(self._epoch, self.warmup_steps, self._rest)
        progress.validations_since_best = 0 if gains or is_too_soon else progress.validations_since_best + 1
        if progress.validations_since_best < (self._config.patience or _PATIENCE) and progress.step < self._steps:
            return False
        progress.decay_start = progress.step
        progress.decay_steps = max(self._short_phase, math.ceil(_DECAY_SHARE * progress.best_step))
        return True


def watched_examples(params: TrainParams, examples: int, held_out: int) -> int | None:
    """A small sample needs many validations and cannot pay for large ones, so it watches only some of the rows."""
    if params.train.epochs != "auto" and not params.pilot_rows:
        return None
    fewest = _FEWEST_WATCHED_PRETRAINED if params.model.pretrained else _FEWEST_WATCHED
    fewest = _FEWEST_WATCHED_CLASSES if params.task == "text_classification" else fewest
    return min(held_out, max(fewest, examples // _SAMPLE_PER_WATCHED))


def schedule_of(params: TrainParams, sampler: BatchSampler, progress: Progress) -> Schedule:
    if params.train.epochs == "auto":
        is_pretrained, rest = bool(params.model.pretrained), _NEW_HEAD_STEPS * (params.task == "text_classification")
        return PlateauSchedule(params.train, sampler.steps, progress, sampler.steps_per_epoch, is_pretrained, rest)
    return Schedule(params.train, sampler.steps, progress)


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
