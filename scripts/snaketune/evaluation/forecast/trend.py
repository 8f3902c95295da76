"""A learning curve as a damped local linear trend: the log of the error against doublings of the data.

The state is a level and a slope. With each doubling the slope is multiplied by exp(bend) and takes a random step.
A Kalman filter follows the measured points for each bend, roughness and noise of a grid, and the forecast is the
mixture of those filters, each weighted by its prior and by how well it foresaw the points.

Arrays have the grid as their last axis. Any axes before it are curves, which lets a back-test run many at once.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import exprel, ndtr, softmax


class Prior(NamedTuple):
    """The five numbers that are fitted to published curves, by benchmarks/forecast.py."""

    bend: float = -0.096
    """The bend of a fine-tuned model that has left the untouched one far behind. Below zero, the curve flattens."""
    early_bend: float = 0.41
    """Added while the error is near the untouched model's, where fine-tuning curves get steeper."""
    bend_without_baseline: float = -0.23
    roughness: float = 0.087
    """The slope's random step in one doubling, as a share of the slope."""
    noise: float = 0.0051
    """The scatter between trainings, as a share of the error."""


FITTED = Prior()

# In standard deviations of each prior. Noise has a long upper arm: one training can be far off.
_BENDS, _ROUGHNESSES, _NOISES = (
    axis.ravel() for axis in np.meshgrid(np.linspace(-2.4, 2.4, 9), [-1.5, 0, 1.5], np.linspace(-2.1, 4.2, 10))
)
_BEND_SPREAD, _BEND_SPREAD_WITHOUT_BASELINE = 0.1, 0.3
_LOG_ROUGHNESS_SPREAD = 0.7
_LEAST_STEP = 0.003
"""Even a flat curve's slope can move."""
_FIRST_SLOPE, _FIRST_SLOPE_SPREAD = -0.1, 0.3
_BISECTIONS = 30


class Mixture(NamedTuple):
    """The components are normal distributions."""

    weights: NDArray
    means: NDArray
    variances: NDArray

    def quantile(self, share: float) -> NDArray:
        deviations = np.sqrt(self.variances + 1e-18)
        low, high = (self.means - 4 * deviations).min(axis=-1), (self.means + 4 * deviations).max(axis=-1)
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            too_low = np.sum(self.weights * ndtr((middle[..., None] - self.means) / deviations), axis=-1) < share
            low, high = np.where(too_low, middle, low), np.where(too_low, high, middle)
        return (low + high) / 2


@dataclass(frozen=True)
class Trend:
    prior: Prior
    baseline: NDArray
    """The log of the untouched model's error, or NaN."""
    log_weight: NDArray
    level: NDArray
    slope: NDArray
    level_variance: NDArray
    covariance: NDArray
    slope_variance: NDArray

    @classmethod
    def through(
        cls, doublings: NDArray, log_errors: NDArray, baseline: ArrayLike, paired_error: float, prior: Prior = FITTED
    ) -> Self:
        """Filters up to the last of these trainings, which come by rising size. Seeds repeat a size."""
        noise = _training_variance(prior) + paired_error**2
        trend = cls(
            prior,
            baseline=np.asarray(baseline)[..., None],
            log_weight=-(_BENDS**2 + _ROUGHNESSES**2 + _NOISES**2) / 2,
            level=log_errors[..., :1],
            slope=np.array(_FIRST_SLOPE),
            level_variance=noise,
            covariance=np.array(0.0),
            slope_variance=np.array(_FIRST_SLOPE_SPREAD**2),
        )
        for place in range(1, doublings.shape[-1]):
            step = doublings[..., place] - doublings[..., place - 1]
            trend = trend._advanced(step)._updated(log_errors[..., place, None], noise)
        return trend

    def score_after(self, doublings: ArrayLike, test_error: float) -> Mixture:
        """Gives the log error of one more training, on new test data."""
        ahead = self._advanced(doublings)
        variances = ahead.level_variance + _training_variance(self.prior) + test_error**2
        return Mixture(softmax(self.log_weight, axis=-1), ahead.level, variances)

    def change_after(self, doublings: ArrayLike) -> Mixture:
        """Gives how far the curve itself moves, in which the luck of one training or test set has no part."""
        ahead = replace(self, level_variance=np.array(0.0), covariance=np.array(0.0))._advanced(doublings)
        return Mixture(softmax(self.log_weight, axis=-1), ahead.level - self.level, ahead.level_variance)

    def _advanced(self, doublings: ArrayLike) -> Self:
        """Advances in two halves, since the bend and the roughness change along the way."""
        half = np.asarray(doublings, dtype=float)[..., None] / 2
        return self._stepped(half)._stepped(half)

    def _stepped(self, step: NDArray) -> Self:
        prior = self.prior
        nearness = np.exp(np.minimum(self.level + self.slope * step - self.baseline, 0))
        bend = np.where(
            np.isnan(self.baseline),
            prior.bend_without_baseline + _BEND_SPREAD_WITHOUT_BASELINE * _BENDS,
            prior.bend + prior.early_bend * nearness + _BEND_SPREAD * _BENDS,
        )
        growth, run = np.exp(bend * step), step * exprel(bend * step)
        roughness = np.exp(_LOG_ROUGHNESS_SPREAD * _ROUGHNESSES) * (prior.roughness * abs(self.slope) + _LEAST_STEP)
        wander = roughness**2 * step
        carried = self.covariance + run * self.slope_variance
        return replace(
            self,
            level=self.level + run * self.slope,
            slope=growth * self.slope,
            level_variance=self.level_variance + run * (self.covariance + carried) + wander * step**2 / 3,
            covariance=growth * carried + wander * step / 2,
            slope_variance=growth**2 * self.slope_variance + wander,
        )

    def _updated(self, measured: NDArray, noise: NDArray) -> Self:
        variance, miss = self.level_variance + noise, measured - self.level
        return replace(
            self,
            log_weight=self.log_weight - (miss**2 / variance + np.log(variance)) / 2,
            level=self.level + self.level_variance / variance * miss,
            slope=self.slope + self.covariance / variance * miss,
            level_variance=self.level_variance * noise / variance,
            covariance=self.covariance * noise / variance,
            slope_variance=self.slope_variance - self.covariance**2 / variance,
        )


def _training_variance(prior: Prior) -> NDArray:
    return (prior.noise * np.exp(_NOISES)) ** 2
