"""95% intervals for a ratio of sums, such as errors over words, from independent units such as speakers.

A percentile bootstrap is too narrow for a few dozen unequal units. Each bound here is the further of a
studentized bootstrap's, which follows skew, and a jackknife t interval's, which allows for dominant units.
A share of right or wrong answers has an exact interval of its own.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import betaincinv, stdtrit

ENOUGH_UNITS = 30
"""From this many speakers or documents on, they are what is resampled."""
RESAMPLES = 1999
_MAX_UNITS = 1000
_MIN_UNITS_TO_BOOTSTRAP = 10
Z_95 = 1.959964


class Estimate(NamedTuple):
    value: float
    low: float
    high: float

    def complement(self) -> "Estimate":
        """Gives a score from its shortfall, or the other way round."""
        return Estimate(1 - self.value, 1 - self.high, 1 - self.low)


def sum_by_unit(values: ArrayLike, units: ArrayLike) -> NDArray:
    """Gives totals of units numbered from 0."""
    return np.bincount(np.asarray(units), weights=np.asarray(values, dtype=float))


def _pooled(totals: NDArray) -> NDArray:
    """Very many units are pooled at random before they are resampled, which keeps them independent."""
    if len(totals) <= _MAX_UNITS:
        return totals
    return np.bincount(np.random.default_rng(0).permutation(len(totals)) % _MAX_UNITS, weights=totals)


@lru_cache(maxsize=2)
def resample_counts(units: int) -> NDArray:
    """Gives how often each unit (a column) is drawn in each resample. The same for all who ask."""
    draws = np.random.default_rng(0).integers(units, size=(RESAMPLES, units))
    cells = draws + units * np.arange(RESAMPLES)[:, None]
    return np.bincount(cells.ravel(), minlength=draws.size).reshape(draws.shape).astype(float)


def difference(amounts: NDArray, sizes: NDArray) -> Estimate:
    """Gives the interval for unit totals of either sign, such as one model's errors less another's."""
    amounts, sizes = _pooled(amounts), _pooled(sizes)
    value = float(amounts.sum() / max(sizes.sum(), 1))
    if np.count_nonzero(sizes) < 2:
        # One unit shows no spread, so the range is wide enough to rule nothing out.
        half_width = max(2 * abs(value), 1.0)
        return Estimate(value, value - half_width, value + half_width)
    residuals = amounts - value * sizes
    below = above = jackknife_half_width(residuals, sizes)
    if np.count_nonzero(sizes) >= _MIN_UNITS_TO_BOOTSTRAP:
        lower, upper = _studentized_quantiles(residuals, sizes)
        error = np.sqrt(np.sum(residuals**2)) / sizes.sum()
        below, above = max(below, upper * error), max(above, -lower * error)
    # Rounded, since the last bits of a matrix product depend on the number of threads.
    return Estimate(value, value - float(f"{below:.6g}"), value + float(f"{above:.6g}"))


def mean(amounts: NDArray, sizes: NDArray) -> Estimate:
    """Gives the interval for amounts that cannot be negative, such as nats."""
    value, low, high = difference(amounts, sizes)
    return Estimate(value, max(low, 0.0), high)


def rate(counts: NDArray, sizes: NDArray) -> Estimate:
    """Gives the interval for counts: never narrower than for independent trials, so no errors is not certainty."""
    counts, sizes = _pooled(counts), _pooled(sizes)
    value, low, high = mean(counts, sizes)
    if value:
        # A sample that missed the worst speakers has too low a rate and too little spread, both at once.
        high += (high - value) * min((high - value) / value, 1) / 3
    if np.count_nonzero(sizes) >= _MIN_UNITS_TO_BOOTSTRAP:
        # One huge unit, such as a repetition loop, would stretch the lower arm to below the best unit.
        low = max(low, min(float(np.min(counts[sizes > 0] / sizes[sizes > 0])), value))
    if value > 1:
        return Estimate(value, low, high)
    trials = max(float(sizes.sum()), 1.0)
    centre = (value * trials + Z_95**2 / 2) / (trials + Z_95**2)  # Wilson's interval
    half_width = Z_95 * (value * (1 - value) * trials + Z_95**2 / 4) ** 0.5 / (trials + Z_95**2)
    return Estimate(value, max(min(low, centre - half_width), 0.0), max(high, centre + half_width))


def share(counts: NDArray, sizes: NDArray) -> Estimate:
    """Gives Clopper and Pearson's interval, for trials that are right or wrong.

    Where a unit holds several trials, they count as fewer by their design effect (Korn and Graubard, 1998).
    """
    trials = float(sizes.sum())
    if not trials:
        return Estimate(0.0, 0.0, 1.0)
    value, group = float(counts.sum()) / trials, float(np.sum(sizes**2)) / trials
    # A few wrong answers cannot show whether they come in groups, so half a wholly wrong group is counted with them.
    spread = np.sum((counts - value * sizes) ** 2) + group**2 / 2
    design_effect = np.clip(spread / (trials * value * (1 - value) + group / 2), 1, group)
    t_of_trials, t_of_groups = stdtrit(np.maximum([trials - 1, trials / group - 1], 1), 0.975)
    effective = max(trials / design_effect * (t_of_trials / t_of_groups) ** 2, trials / group)
    hits, misses = value * effective, (1 - value) * effective
    low = float(betaincinv(hits, misses + 1, 0.025)) if hits else 0.0
    high = float(betaincinv(hits + 1, misses, 0.975)) if misses else 1.0
    return Estimate(value, low, high)


def bounded_mean(amounts: NDArray, sizes: NDArray) -> Estimate:
    """Gives the interval for scores from 0 to 1. However alike they are, rare rows may lie at either end unseen."""
    if ((amounts == np.round(amounts)) & (amounts >= 0) & (amounts <= sizes)).all():
        return share(amounts, sizes)
    value, low, high = difference(amounts, sizes)
    unseen = 1 - 0.025 ** (1 / len(sizes))
    return Estimate(value, max(min(low, value * (1 - unseen)), 0.0), min(max(high, value + (1 - value) * unseen), 1.0))


def jackknife_half_width(residuals: NDArray, sizes: NDArray) -> float:
    """Gives half the width of a t interval, from how far the ratio moves when each unit is left out."""
    units = len(sizes)
    moves = residuals / (sizes.sum() - sizes)
    error = np.sqrt((units - 1) / units * np.sum(moves**2))
    effective_units = sizes.sum() ** 2 / np.sum(sizes**2)
    return float(stdtrit(max(effective_units - 1, 1), 0.975) * error)


def _studentized_quantiles(residuals: NDArray, sizes: NDArray) -> NDArray:
    terms = np.stack([residuals, sizes, residuals**2, residuals * sizes, sizes**2], axis=1)
    residual, size, squares, products, size_squares = (resample_counts(len(sizes)) @ terms).T
    shift = residual / np.maximum(size, 1)
    spread = squares - 2 * shift * products + shift**2 * size_squares
    # Where errors are rare, a resample may hold none, and would stretch the interval without end.
    least = max(np.sum(residuals**2) / 25, 1e-300)
    return np.quantile(residual / np.sqrt(np.maximum(spread, least)), [0.025, 0.975])
