"""Which examples make up each step. It depends on the seed and the sample's size, and on nothing else."""

import math
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from snaketune.config.train import TrainConfig
from snaketune.rng import keyed_bits


class BatchSampler:
    """Shuffled epochs, end to end, so that only the run's last step can be short."""

    def __init__(self, examples: int, config: TrainConfig, seed: int) -> None:
        self._examples, self._seed = examples, seed
        self._step_size = min(config.batch_size, examples)
        if config.steps:
            self.total = config.steps * self._step_size
        else:
            self.total = math.ceil(Fraction(str(config.epochs)) * examples)
        self.steps = -(-self.total // self._step_size)
        self._shuffled: tuple[int, NDArray] | None = None

    def seen_after(self, step: int) -> int:
        return min(step * self._step_size, self.total)

    def step(self, step: int) -> tuple[NDArray, NDArray]:
        """The examples of a step, counted from 1, and the epoch of each."""
        epochs, places = np.divmod(np.arange(self.seen_after(step - 1), self.seen_after(step)), self._examples)
        chosen = [self._epoch(epoch)[places[epochs == epoch]] for epoch in np.unique(epochs).tolist()]
        return np.concatenate(chosen), epochs

    def _epoch(self, epoch: int) -> NDArray:
        if self._shuffled is None or self._shuffled[0] != epoch:
            self._shuffled = epoch, np.argsort(keyed_bits(self._seed, epoch, np.arange(self._examples)))
        return self._shuffled[1]
