"""A training that ends after a few steps, and says what its parts took."""

import time

import torch

from snaketune.store.rows import Rows
from snaketune.training.distributed.ranks import Ranks
from snaketune.training.requests import Request
from snaketune.training.schedule import Schedule
from snaketune.training.trainer import Trainer
from snaketune.training.validation import Validated
from snaketune.workflow.params import TrainParams
from snaketune.workflow.records import TrainingTimes

_FEWEST_STEPS, _FEWEST_SECONDS, _MOST_SECONDS = 6, 4, 60


class TimedTrainer(Trainer):
    def __init__(self, params: TrainParams, request: Request, ranks: Ranks) -> None:
        self._began = time.monotonic()
        super().__init__(params, request, ranks)
        self._step_seconds: list[float] = []
        self._watching_seconds = self._validation_seconds = self._saving_seconds = 0.0
        self.progress.watched_examples = len(self.validation)  # So it validates once in each way.

    def train_step(self) -> None:
        start = self._now()
        super().train_step()
        self._step_seconds.append(self._now() - start)
        later = self._step_seconds[1:]
        is_enough = sum(later) > _MOST_SECONDS or (len(later) >= _FEWEST_STEPS and sum(later) > _FEWEST_SECONDS)
        if self.ranks.any(is_enough or self.progress.step == self.sampler.steps)[0]:
            self.schedule = Schedule(self.config, self.progress.step, self.progress)
            start = self._now()
            self._save()
            self._saving_seconds = self._now() - start

    def _score(self, watched: int | None) -> Validated:
        start = self._now()
        validated = super()._score(watched)
        if watched is None:
            self._validation_seconds = self._now() - start
        else:
            self._watching_seconds = self._now() - start
        return validated

    def _finish(self, validated: Validated | None) -> None:
        super()._finish(validated)
        # The first step also pays for what happens once, such as the optimizer's state.
        steps, seen = self._step_seconds, self.sampler.seen_after
        skipped = int(len(steps) > 1)
        per_example = sum(steps[skipped:]) / (seen(len(steps)) - seen(skipped))
        timed = per_example * seen(len(steps)) + self.progress.validation_seconds + self._saving_seconds
        held_out = Rows(self.params.paths.rows("validation"))
        timed_share = len(self.request.scored_rows(held_out)) / len(held_out)
        checkpoint = (self.paths.checkpoints / f"step_{len(steps)}").rglob("*")
        TrainingTimes(
            ranks=self.ranks.world_size,
            seconds_per_example=per_example,
            validation_examples=round(len(self.validation) / timed_share),
            validation_seconds=self._validation_seconds / timed_share,
            seconds_per_watched=self._watching_seconds / len(self.validation),
            fixed_seconds=max(0, self._now() - self._began - timed),
            examples_per_row=len(self.examples) / len(self.sample),
            peak_memory_bytes=self.progress.peak_memory_bytes,
            checkpoint_bytes=sum(file.stat().st_size for file in checkpoint if file.is_file()),
        ).write(self.paths.times)

    def _now(self) -> float:
        if self.ranks.device.type == "cuda":
            torch.cuda.synchronize()
        return time.monotonic()
