"""Which examples make up each step. It depends on the seed and the sample's size, and on nothing else."""

import math
import sys
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from snaketune.config.train import TrainConfig
from snaketune.utils.rng import keyed_bits


class BatchSampler:
    """Lays shuffled epochs end to end, so that only the run's last step can be short."""

    def __init__(self, examples: int, config: TrainConfig, seed: int) -> None:
        self._examples, self._seed = examples, seed
        self._step_size = min(config.batch_size, examples)
        self.steps_per_epoch = examples / self._step_size
        epochs = config.max_epochs if config.epochs == "auto" else config.epochs
        total = config.steps * self._step_size if config.steps else math.ceil(Fraction(str(epochs)) * examples)
        self.steps = -(-total // self._step_size)
        """With `epochs: auto` this is the cap, and whole steps go on after it for the decay."""
        self._total = sys.maxsize if config.epochs == "auto" else total
        self._shuffled: tuple[int, NDArray] | None = None

    def seen_after(self, step: int) -> int:
        return min(step * self._step_size, self._total)

    def step(self, step: int) -> tuple[NDArray, NDArray]:
        """Gives the examples of a step, counted from 1, and the epoch of each."""
        epochs, places = np.divmod(np.arange(self.seen_after(step - 1), self.seen_after(step)), self._examples)
        chosen = [self._epoch(epoch)[places[epochs == epoch]] for epoch in np.unique(epochs).tolist()]
        return np.concatenate(chosen), epochs

    def _epoch(self, epoch: int) -> NDArray:
        if self._shuffled is None or self._shuffled[0] != epoch:
            self._shuffled = epoch, np.argsort(keyed_bits(self._seed, epoch, np.arange(self._examples)))
        return self._shuffled[1]
