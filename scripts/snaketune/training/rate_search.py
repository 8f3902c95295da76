"""`learning_rate: auto`: pilots on the first rows of a point's sample try rates a factor of three apart.

The best rate moves slowly with the amount of data, so an eighth of the rows finds it at a fraction of a grid's cost.
Samples nest and pilots have round sizes, so the points of a sweep share them, and none depends on another point.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from snaketune.config.train import TrainConfig
from snaketune.config.value_lists import Values
from snaketune.workflow.params import TrainParams

Edge = Literal["lowest", "highest"]

USUAL_PILOTS = 3
_SAMPLE_PER_PILOT, _FEWEST_EXAMPLES = 8, 32
_FEWEST_BATCHES = 2  # With one, every step is the same, and the best rate is not that of any larger sample.
_FACTOR, _MOST_MOVES = 3, 4
_LEAST_GAINS = {1: 0.03, -1: 0.02}
"""By direction, as a share of the perplexity or of a loss below 1. A pilot flatters high rates, and low ones cost."""
_GENTLE_GAINS = 4
_PRETRAINED_PATIENCE = 2  # Its loss falls and then rises. That of new weights rests on plateaus first.


@dataclass(frozen=True)
class Pilot:
    rows: int
    examples: int
    train: Values
    """The settings in which it differs from the point's own training."""

    @classmethod
    def of(cls, train: TrainConfig, examples_by_row: NDArray, is_pretrained: bool, fewest: int = 0) -> "Pilot":
        totals, fewest = np.cumsum(examples_by_row), max(fewest, _FEWEST_EXAMPLES, _FEWEST_BATCHES * train.batch_size)
        fewest_rows = int(np.searchsorted(totals, fewest)) + 1
        rows = max(_power_of_two(2 * fewest_rows - 1), _power_of_two(len(totals) // _SAMPLE_PER_PILOT))
        rows = min(rows, _power_of_two(len(totals)))
        examples = int(totals[rows - 1])
        # It always runs until it levels off: a short run favours a rate that leads early and ends worse.
        course: Values = {"epochs": "auto", "steps": None, "warmup_steps": None, "eval_steps": None}
        course["patience"] = _PRETRAINED_PATIENCE if is_pretrained else None
        return cls(rows, examples, course | {"max_epochs": _most_epochs(train, examples)})

    def training(self, own: TrainParams) -> TrainParams:
        return own.trial(self.train).model_copy(update={"pilot_rows": self.rows})


def _most_epochs(train: TrainConfig, examples: int) -> float:
    """Where the user has limited a training's length, a pilot of an eighth of the rows gets half of its steps."""
    if train.steps:
        return min(train.max_epochs, train.steps / 2 * min(1, train.batch_size / examples))
    if isinstance(train.epochs, int | float):
        return min(train.max_epochs, train.epochs * _SAMPLE_PER_PILOT / 2)
    return train.max_epochs


def _power_of_two(limit: int) -> int:
    """Gives the largest that is within the limit, and 1 for 0."""
    return 1 << max(0, limit.bit_length() - 1)


def neighbour(rate: float, moves: int) -> float:
    return float(f"{rate * _FACTOR**moves:.1g}")


def _has_levelled_off(first: float, second: float, third: float, least_gain: float) -> bool:
    """Fits a parabola to three losses. It says nothing while they fall steeply, as after a rate far too high."""
    is_gentle = second - third < _GENTLE_GAINS * least_gain and first - second < _GENTLE_GAINS**2 * least_gain
    return is_gentle and 2 * (second - third) - (first - second) < least_gain


def search_rate(first: float, loss_at: Callable[[float], float]) -> tuple[float, Edge | None]:
    """Walks from the first rate for as long as the loss clearly falls. It is infinite for a rate that diverges."""
    loss_after = cache(lambda moves: loss_at(neighbour(first, moves)))
    # The higher rate's pilot is the shorter one. Unless it is worse, no lower rate can be the best.
    direction = 1 if math.inf > loss_after(0) >= loss_after(1) else -1
    for moves in range(0, direction * _MOST_MOVES, direction):
        if math.isfinite(here := loss_after(moves)):
            least_gain = _LEAST_GAINS[direction] * min(1, here)
            # A lower rate's pilot is the dearest yet, so the last three have to promise the gain.
            is_in_vain = moves < 0 and _has_levelled_off(loss_after(moves + 2), loss_after(moves + 1), here, least_gain)
            if is_in_vain or loss_after(moves + direction) >= here - least_gain:
                return neighbour(first, moves), None
    return neighbour(first, direction * _MOST_MOVES), "highest" if direction > 0 else "lowest"
