"""What more data would bring, with a 95% band: for the models of an experiment, or for any measured curve."""

import math
from dataclasses import dataclass
from enum import Enum
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike, NDArray

from snaketune.evaluation.comparison import Totals, average
from snaketune.evaluation.forecast.trend import FITTED, Mixture, Prior, Trend
from snaketune.evaluation.intervals import Z_95, Estimate, jackknife_half_width

FEWEST_SIZES = 3
FEWEST_UNITS = 10
NARROWEST_SPAN = 2
"""The largest size over the smallest."""
HORIZON = 4
"""A forecast reaches this many times the largest size. The back-test goes no further."""
ASSUMED_TEST_ERROR = 0.005
"""This is assumed for a curve that comes without intervals."""
_ROUNDING = 1.05
"""Published sizes are rounded, so four times 44 may be 178."""
_RECENT_SIZES, _RECENT_SPAN = 5, 16
"""A curve's bend changes, so only the last five sizes count, or all within this factor if those are more."""
_WIDEST_SPAN = 10_000
"""A size further back says nothing of the slope, and the filter's variances would lose their precision on the way."""
_CLEAR_RISE = 0.02
_QUANTILES = (0.5, 0.025, 0.975)


class Withheld(Enum):
    """Each value is a clause that can follow "because"."""

    FEW_SIZES = f"there are fewer than {FEWEST_SIZES} training sizes"
    NARROW_SPAN = f"the largest size is less than {NARROWEST_SPAN} times the smallest"
    SMALL_TEST_SET = f"the test set has fewer than {FEWEST_UNITS} independent parts"
    MIXED_TEST_SETS = "the points were not all scored on the same words or tokens"
    RISING = "the largest size is measurably worse than the smallest"


@dataclass(frozen=True)
class Measurements:
    errors: dict[float, list[float]]
    """The error rate or loss of each training, by size. All are above zero."""
    baseline: float | None = None
    """The untouched model's error."""
    test_error: float = ASSUMED_TEST_ERROR
    """The standard error that the test set gives a score, as a share of the score."""
    paired_error: float = ASSUMED_TEST_ERROR / 2
    """The part of it that the models do not share."""


class Forecast:
    def __init__(self, measured: Measurements, prior: Prior = FITTED) -> None:
        self.measured = measured
        self.largest = max(measured.errors)
        recent = _recent(sorted(measured.errors))
        sizes, errors = np.array([(size, error) for size in recent for error in measured.errors[size]]).T
        baseline = math.log(measured.baseline) if measured.baseline else math.nan
        self._trend = Trend.through(np.log2(sizes), np.log(errors), baseline, measured.paired_error, prior)

    def covers(self, size: float) -> bool:
        return self.largest <= size <= HORIZON * _ROUNDING * self.largest

    def band(self, sizes: ArrayLike) -> NDArray:
        """Gives the expected error, and the lower and upper bound for one more training: a row each."""
        return _band(self._trend.score_after(self._doublings(sizes), self.measured.test_error))

    def at(self, size: float) -> Estimate:
        return Estimate(*map(float, self.band(size)))

    def ratio_at(self, size: float) -> Estimate:
        """Gives the curve's error at this size over its error at the largest measured one."""
        return Estimate(*map(float, _band(self._trend.change_after(self._doublings(size)))))

    def _doublings(self, sizes: ArrayLike) -> NDArray:
        if not all(map(self.covers, np.ravel(sizes))):
            raise ValueError(f"A forecast runs from the largest size to {HORIZON} times that.")
        return np.log2(np.asarray(sizes) / self.largest)


def forecast(measured: Measurements, prior: Prior = FITTED) -> Forecast | Withheld:
    errors = measured.errors
    if len(errors) < FEWEST_SIZES:
        return Withheld.FEW_SIZES
    if max(errors) < NARROWEST_SPAN * min(errors):
        return Withheld.NARROW_SPAN
    rise = np.log(errors[max(errors)]).mean() - np.log(errors[min(errors)]).mean()
    if rise > _CLEAR_RISE + Z_95 * math.sqrt(2) * measured.paired_error:
        return Withheld.RISING
    return Forecast(measured, prior)


def forecast_models(curve: dict[int, list[Totals]], baseline: Totals | None = None) -> Forecast | Withheld:
    """`curve` holds the models trained on each number of examples, whose test rows give the test set's error."""
    if len(curve) < FEWEST_SIZES:
        return Withheld.FEW_SIZES
    largest = curve[max(curve)]
    if not all(model.pairs_with(largest[0]) for group in curve.values() for model in group):
        return Withheld.MIXED_TEST_SETS
    if len(largest[0].sizes) < FEWEST_UNITS:
        return Withheld.SMALL_TEST_SET
    mean = average(largest)
    _, low, high = mean.estimate()
    last = [model for size in sorted(curve)[-_RECENT_SIZES:] for model in curve[size]]
    measured = Measurements(
        {size: [positive_error(model) for model in group] for size, group in curve.items()},
        positive_error(baseline) if baseline else None,
        test_error=relative_error(Estimate(positive_error(mean), low, high)),
        paired_error=float(np.median([_paired_error(*pair) for pair in pairwise(last)])),
    )
    return forecast(measured)


def relative_error(interval: Estimate) -> float:
    """Gives the standard error behind a 95% interval, as a share of the value, and at most the whole."""
    return min((interval.high - interval.low) / (2 * Z_95 * interval.value), 1.0)


def _recent(sizes: list[float]) -> list[float]:
    start = max(min(sizes[-_RECENT_SIZES:][0], sizes[-1] / _RECENT_SPAN), sizes[-1] / _WIDEST_SPAN)
    return [size for size in sizes if size >= start]


def _band(log_errors: Mixture) -> NDArray:
    return np.exp(np.minimum([log_errors.quantile(share) for share in _QUANTILES], 700))


def positive_error(model: Totals) -> float:
    """No errors at all count as half of one, since zero has no logarithm."""
    return model.value or 0.5 / max(float(model.sizes.sum()), 1)


def _paired_error(one: Totals, other: Totals) -> float:
    """Gives each model's share of the standard error in the ratio of their scores."""
    residuals = one.amounts / positive_error(one) - other.amounts / positive_error(other)
    return jackknife_half_width(residuals, one.sizes) / Z_95 / math.sqrt(2)
