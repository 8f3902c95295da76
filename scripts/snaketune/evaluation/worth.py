"""What a change is worth in labels: the size at which a reference curve reaches the changed model's score.

The interval holds each size at which the two cannot be told apart, given the test units and the luck of a training.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import isotonic_regression
from scipy.special import stdtrit

from snaketune.evaluation.comparison import Totals, average, compare
from snaketune.evaluation.forecast.bands import HORIZON, Forecast, positive_error
from snaketune.evaluation.forecast.power_law import fit_power_law
from snaketune.evaluation.intervals import Z_95, Estimate, jackknife_half_width

Models = Mapping[int, Sequence[Totals]]
"""The trainings of an experiment, by their number of examples."""

_ASSUMED_SCATTER, _ASSUMED_SCATTER_OF_LOSS, _ASSUMED_DEGREES = 0.03, 0.01, 2
_POWER_LAW_PARAMETERS = 3
_STEPS_PER_DOUBLING = 24


class Scatter(NamedTuple):
    """The log of the error varies this much between trainings that differ only by luck."""

    variance: float
    degrees_of_freedom: int

    @classmethod
    def of(cls, measure: str, *curves: Models) -> "Scatter":
        """Pools the spread of seeds and each curve's misfit to a power law with a weak assumption."""
        assumed = _ASSUMED_SCATTER_OF_LOSS if measure == "loss" else _ASSUMED_SCATTER
        squares, degrees = _ASSUMED_DEGREES * assumed**2, _ASSUMED_DEGREES
        for curve in curves:
            logs = [np.log(list(map(positive_error, seeds))) for seeds in curve.values()]
            squares += sum(len(seeds) * float(seeds.var()) for seeds in logs)
            degrees += sum(len(seeds) - 1 for seeds in logs)
            if len(curve) > _POWER_LAW_PARAMETERS:
                sizes, means = np.array(list(curve), float), np.array([seeds.mean() for seeds in logs])
                floor, scale, exponent = fit_power_law(sizes, np.exp(means))
                squares += float(np.dot(list(map(len, logs)), (means - np.log(floor + scale * sizes**-exponent)) ** 2))
                degrees += len(curve) - _POWER_LAW_PARAMETERS
        return cls(squares / degrees, degrees)

    def margin(self, residuals: NDArray, sizes: NDArray, weight: float, level: float = 0.975) -> float:
        """Gives the margin of a difference of logs. `weight` is how many single trainings' variances it holds."""
        of_units, of_luck = (jackknife_half_width(residuals, sizes) / Z_95) ** 2, weight * self.variance
        degrees = self.degrees_of_freedom * (1 + of_units / max(of_luck, 1e-12)) ** 2  # Satterthwaite's
        return float(stdtrit(degrees, level)) * math.sqrt(of_units + of_luck)


def examples_to_match(models: Sequence[Totals], curve: Models, scatter: Scatter, ahead: Forecast | None) -> Estimate:
    """Gives the size at which `curve` scores as `models` do: 0 below its sizes, and infinity beyond its forecast."""
    sizes, own = sorted(curve), average(list(models))
    means, seeds = [average(list(curve[size])) for size in sizes], np.array([len(curve[size]) for size in sizes])
    levels = isotonic_regression(np.log(list(map(positive_error, means))), weights=seeds, increasing=False).x
    shares = np.array([each.amounts / positive_error(each) for each in means])
    furthest = sizes[-1] * (HORIZON if ahead else 1)
    grid = np.union1d(
        np.geomspace(sizes[0], furthest, round(_STEPS_PER_DOUBLING * math.log2(furthest / sizes[0]))), sizes
    )
    band = []
    for size in grid:
        weights = np.array([np.interp(math.log(size), np.log(sizes), knot) for knot in np.eye(len(sizes))])
        residuals = own.amounts / positive_error(own) - weights @ shares
        margin = scatter.margin(residuals, own.sizes, 1 / len(models) + float(np.sum(weights**2 / seeds)))
        change, low, high = np.log(ahead.ratio_at(size)) if ahead and size > sizes[-1] else (0, 0, 0)
        level = weights @ levels + change
        band.append((level, level - math.hypot(margin, change - low), level + math.hypot(margin, high - change)))
    expected, lower, upper = np.array(band).T - math.log(positive_error(own))
    value, low, high = _crossing(grid, expected, 0), _crossing(grid, lower, 0), _crossing(grid, upper, -1)
    return Estimate(value, min(low, furthest), max(high, sizes[0]))


def _crossing(grid: NDArray, gaps: NDArray, which: int) -> float:
    """Gives the first or the last size at which the gap falls to zero."""
    padded = np.concatenate([[1], gaps, [-1]])
    after = int(np.flatnonzero((padded[:-1] > 0) & (padded[1:] <= 0))[which])
    if after in (0, len(grid)):
        return math.inf if after else 0
    return math.exp(np.interp(0, gaps[[after, after - 1]], np.log(grid[[after, after - 1]])))


def is_measurably_better(
    models: Sequence[Totals], others: Sequence[Totals], scatter: Scatter, luck: float, challengers: int
) -> bool:
    """Of several useless challengers, at most one study in twenty finds any to be. `luck` is as `weight` above."""
    ours, theirs = average(list(models)), average(list(others))
    if not (change := compare(ours, theirs)) or change.verdict != "better":
        return False
    gain = 1 - ours.value / theirs.value
    residuals = (theirs.amounts - ours.amounts) / theirs.value - gain * theirs.amounts / theirs.value
    return gain > scatter.margin(residuals, ours.sizes, luck, 1 - 0.025 / challengers)
