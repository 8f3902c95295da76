"""Simulated studies, in which the worth of a change is known."""

import math

import numpy as np
import pytest

from snaketune.evaluation.comparison import Totals
from snaketune.evaluation.forecast.bands import Forecast, forecast_models
from snaketune.evaluation.worth import Scatter, examples_to_match, is_measurably_better

SIZES = [100, 200, 400, 800, 1600]


def trainer(random, units, luck):
    """Units differ in length and difficulty; each training has luck of its own, overall and on each unit."""
    words, difficulty = random.integers(10, 80, units), random.gamma(4, 1 / 4, units)

    def train(examples, seeds=1):
        rates = (0.08 + 3 * examples**-0.45) * np.exp(random.normal(0, luck, (seeds, 1))) * difficulty
        errors = random.poisson(rates * words * random.gamma(50, 1 / 50, rates.shape))
        return [Totals("wer", each.astype(float), words.astype(float)) for each in errors]

    return train


def worth_in(random, examples, multiple, units, luck, seeds):
    train = trainer(random, units, luck)
    curve, changed = {size: train(size, seeds) for size in SIZES}, train(examples * multiple, seeds)
    ahead = forecast_models(curve) if examples * multiple > SIZES[-1] else None
    scatter = Scatter.of("wer", curve, {examples: changed})
    found = examples_to_match(changed, curve, scatter, ahead if isinstance(ahead, Forecast) else None)
    return [each / examples for each in found]


@pytest.mark.parametrize(
    ("examples", "multiple", "units", "luck", "seeds", "widest"),
    [
        (150, 4, 300, 0.02, 1, 2.5),
        (150, 4, 30, 0.02, 1, 8),
        (200, 1, 1000, 0.05, 1, 2.5),
        (150, 4, 1000, 0.05, 3, 2),
        pytest.param(800, 4, 1000, 0.01, 1, math.inf, marks=pytest.mark.slow),
    ],
)
def test_the_interval_holds_the_true_worth_nine_times_in_ten(examples, multiple, units, luck, seeds, widest):
    random = np.random.default_rng(0)
    value, low, high = np.array([worth_in(random, examples, multiple, units, luck, seeds) for _ in range(150)]).T
    held = np.mean((low <= multiple) & (multiple <= high))
    print(f"held {held:.3f}; medians {np.median(value):.2f} ({np.median(low):.2f} to {np.median(high):.2f})")
    assert held >= 0.9 and np.median(value) == pytest.approx(multiple, rel=0.15)
    assert np.median(high) <= widest * np.median(low)


def test_beyond_the_curve_only_a_bound_is_given():
    random = np.random.default_rng(0)
    assert worth_in(random, 100, 10_000, 1000, 0, 1) == [math.inf, 64, math.inf]
    assert worth_in(random, 100, 0.2, 1000, 0, 1) == [0, 0, 1]


@pytest.mark.parametrize(
    ("units", "luck", "seeds", "challengers", "multiple"),
    [(50, 0.02, 1, 1, 1), (500, 0.05, 1, 1, 1), (500, 0.05, 1, 4, 1), (500, 0.05, 3, 4, 1), (500, 0.02, 1, 1, 4)],
)
def test_a_useless_change_is_seldom_found_better_and_a_real_one_is(units, luck, seeds, challengers, multiple):
    random = np.random.default_rng(0)

    def study():
        train = trainer(random, units, luck)
        curve = {size: train(size, seeds) for size in SIZES}
        return any(
            is_measurably_better(own, curve[1600], Scatter.of("wer", curve, {1600: own}), 2 / seeds, challengers)
            for own in (train(1600 * multiple, seeds) for _ in range(challengers))
        )

    share = np.mean([study() for _ in range(200)])
    print(f"recommended in {share:.3f}")
    assert share <= 0.05 if multiple == 1 else share >= 0.9
