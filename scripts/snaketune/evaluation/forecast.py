"""What more data would bring: a power law through the measured sizes, with a 95% band."""

from dataclasses import dataclass
from enum import Enum, auto

import numpy as np
from numpy.typing import ArrayLike, NDArray

from snaketune.evaluation.comparison import Totals, average, compare
from snaketune.evaluation.intervals import Estimate, jackknife_half_width, resample_counts
from snaketune.evaluation.power_law import PowerLaws, fit_power_laws

FEWEST_SIZES = 5
FEWEST_UNITS = 10
NARROWEST_SPAN = 4
"""The largest size over the smallest."""
REACH = 4
"""Times the largest size. Further out, a fit with tiny residuals can still be far off."""
_REPLICATES = 600
_WORST_MISFIT = 0.25
"""Root mean square residual, as a share of the curve's whole fall."""


class Withheld(Enum):
    FEW_SIZES = auto()
    NARROW_SPAN = auto()
    SMALL_TEST_SET = auto()
    MIXED_TEST_SETS = auto()
    NO_GAIN = auto()
    POOR_FIT = auto()


@dataclass(frozen=True)
class Check:
    """The largest size as the others predict it."""

    predicted: float
    measured: float


@dataclass(frozen=True)
class Forecast:
    smallest: int
    largest: int
    law: PowerLaws
    """Of the size as a share of the largest."""
    check: Check
    check_step: float
    """The largest size over the next smaller one."""
    replicates: PowerLaws
    training_noise: NDArray
    """For each replicate, how far one more training lands from the curve, as a share of its score."""

    def band(self, examples: ArrayLike) -> tuple[NDArray, NDArray, NDArray]:
        """The expected score, and the bounds for one more training, at each size."""
        shares = np.asarray(examples, dtype=float) / self.largest
        if shares.max() > REACH * (1 + 1e-9):
            raise ValueError(f"No forecast reaches beyond {REACH} times the largest size.")
        value = self.law.at(shares)[0]
        outcomes = self.replicates.at(shares) * (1 + self.training_noise[:, None])
        low, high = np.quantile(outcomes, [0.025, 0.975], axis=0)
        # Noise says nothing of a curve that is not a power law. The check's miss does.
        steps_out = np.clip(np.log(shares) / np.log(self.check_step), 0, 2)
        miss = abs(self.check.predicted - self.check.measured) * steps_out
        return value, np.maximum(np.minimum(low, value - miss), 0), np.maximum(high, value + miss)

    def at(self, examples: float) -> Estimate:
        return Estimate(*(float(column[0]) for column in self.band([examples])))

    def examples_to_reach(self, target: float) -> tuple[int | None, int | None]:
        """From where the band touches the target to where all of it is below. None is out of reach."""
        sizes = np.geomspace(self.smallest, REACH * self.largest, 400)
        _, low, high = self.band(sizes)
        first, last = (np.flatnonzero(edge <= target) for edge in (low, high))
        return (
            round(sizes[max(first[0] - 1, 0)]) if len(first) else None,
            round(sizes[last[0]]) if len(last) else None,
        )


def forecast(curve: dict[int, list[Totals]]) -> Forecast | Withheld:
    """`curve` holds the models trained on each number of examples."""
    curve = dict(sorted(curve.items()))
    if obstacle := _obstacle(curve):
        return obstacle
    sizes = np.array(list(curve), dtype=float)
    shares = sizes / sizes[-1]
    models = [model for group in curve.values() for model in group]
    repeats = np.array([len(group) for group in curve.values()])
    size_of = np.repeat(np.arange(len(sizes)), repeats)
    to_means = (size_of[:, None] == np.arange(len(sizes))) / repeats

    scores = np.array([[model.value for model in models]])
    means = scores @ to_means
    # Trainings scatter in proportion to their score, and more so on small samples.
    scatter = np.maximum(means[0], means.max() / 100) * shares**-0.25
    weights = repeats / scatter**2

    def fit(values: NDArray) -> tuple[PowerLaws, NDArray]:
        laws = fit_power_laws(shares, values @ to_means, weights)
        return laws, np.sum(((values - laws.at(shares)[:, size_of]) / scatter[size_of]) ** 2, axis=1)

    law, squares = fit(scores)
    if np.sqrt(np.mean((means - law.at(shares)) ** 2)) > _WORST_MISFIT * (means[0, 0] - means[0, -1]):
        return Withheld.POOR_FIT

    resampled = _resample_test_set(models)
    random = np.random.default_rng(0)
    freedom = len(models) - 3
    # The residuals hold some test-set noise, which the resamples carry already.
    from_test_set = max(fit(resampled)[1].mean() - squares[0], 0) / freedom
    deviation = np.sqrt(np.maximum(squares[0] / random.chisquare(freedom, _REPLICATES) - from_test_set, 0))
    retrained = deviation[:, None] * scatter[size_of] * random.standard_normal(resampled.shape)

    without_largest = fit_power_laws(shares[:-1], means[:, :-1], weights[:-1])
    return Forecast(
        smallest=int(sizes[0]),
        largest=int(sizes[-1]),
        law=law,
        check=Check(float(without_largest.at(shares[-1:])[0, 0]), float(means[0, -1])),
        check_step=float(sizes[-1] / sizes[-2]),
        replicates=fit(resampled + retrained)[0],
        training_noise=deviation * random.standard_normal(_REPLICATES),
    )


def _obstacle(curve: dict[int, list[Totals]]) -> Withheld | None:
    if len(curve) < FEWEST_SIZES:
        return Withheld.FEW_SIZES
    smallest, largest = curve[min(curve)], curve[max(curve)]
    if not all(model.pairs_with(largest[0]) for group in curve.values() for model in group):
        return Withheld.MIXED_TEST_SETS
    if len(largest[0].sizes) < FEWEST_UNITS:
        return Withheld.SMALL_TEST_SET
    if max(curve) < NARROWEST_SPAN * min(curve):
        return Withheld.NARROW_SPAN
    change = compare(average(largest), average(smallest))
    return None if change and change.verdict == "better" else Withheld.NO_GAIN


def _resample_test_set(models: list[Totals]) -> NDArray:
    """A row a resample and a column a model. All models meet the same resample, as they met the same test."""
    sizes, last = models[-1].sizes, models[-1]
    counts = resample_counts(len(sizes))[:_REPLICATES]
    scores = np.array([model.value for model in models])
    residuals = np.stack([model.amounts for model in models], axis=1) - sizes[:, None] * scores
    moves = (counts @ residuals) / np.maximum(counts @ sizes, 1)[:, None]
    # Resamples of few units spread too little; the jackknife says by how much.
    wanted = jackknife_half_width(last.amounts - last.value * sizes, sizes) / 1.96
    spread = moves[:, -1].std()
    return scores + moves * (max(wanted / spread, 1) if spread > 1e-12 else 1)
