"""Choosing the search's weights on validation, and decoding stored frames on several cores."""

import multiprocessing
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import cache
from itertools import repeat

import numpy as np

from snaketune.evaluation.error_rates import ErrorMetric, error_rate
from snaketune.evaluation.ngram.beam_search import BeamSearch, NgramModel, Weights
from snaketune.evaluation.ngram.frames import Frames
from snaketune.utils.watchdog import end_with

Decode = Callable[[Weights, list[Frames]], list[str]]

TUNING_SECONDS = 20 * 60
"""Three weights need no more speech than this, and each try decodes all of it."""
_GRID = ((0, 0.15, 0.3, 0.45, 0.6, 0.8, 1, 1.25, 1.6, 2), (-3, -2, -1, 0, 1, 2, 3, 4, 6, 8), (0, 0.2, 0.5, 1, 2, 4))
_STARTS = ((4, 4, 2), (2, 3, 2), (6, 5, 2), (0, 3, 0))
"""Places in the grid. The last ignores the model, in case it only does harm."""
# A heavier model makes every word dearer, so its weight also moves together with the bonus.
_DIRECTIONS = ((1, 1, 0), (0, 0, 1), (0, 1, 0), (1, 0, 0))
_model: NgramModel
"""Forked workers inherit it, so that they share one copy."""


@contextmanager
def decoder(model: NgramModel, processes: int) -> Iterator[Decode]:
    global _model
    _model = model
    if processes == 1:
        yield lambda weights, clips: list(map(_transcribe, repeat(weights), clips))
        return
    with ProcessPoolExecutor(processes, multiprocessing.get_context("fork"), end_with, (os.getpid(),)) as pool:
        yield lambda weights, clips: list(pool.map(_transcribe, repeat(weights), clips))


def _transcribe(weights: Weights, clip: Frames) -> str:
    return BeamSearch(_model, weights).hypotheses(*clip)[0].text


def tune(decode: Decode, clips: list[Frames], references: list[str], metric: ErrorMetric) -> tuple[Weights, float]:
    """Walks over a grid for as long as the error rate falls. Returns the weights and that rate."""

    def weights_at(place: tuple[int, ...]) -> Weights:
        return Weights(*(values[index] for values, index in zip(_GRID, place, strict=True)))

    @cache
    def errors_at(place: tuple[int, ...]) -> tuple[float, float]:
        if not all(0 <= index < len(values) for values, index in zip(_GRID, place, strict=True)):
            return np.inf, np.inf
        hypotheses = decode(weights_at(place), clips)
        # Characters break the ties, which are common among a few hundred words.
        return error_rate(references, hypotheses, metric), error_rate(references, hypotheses, "cer")

    best: tuple[int, ...] = min(_STARTS, key=errors_at)
    before = None
    while best != before:
        before = best
        for step in (sign * np.array(direction) for direction in _DIRECTIONS for sign in (1, -1)):
            while errors_at(further := tuple((best + step).tolist())) < errors_at(best):
                best = further
    return weights_at(best), errors_at(best)[0]
