import numpy as np
import pytest
from scipy.optimize import curve_fit

from benchmarks.coverage import FORECAST_CASES, forecast_quality
from snaketune.evaluation.comparison import Totals
from snaketune.evaluation.forecast import Withheld, forecast
from snaketune.evaluation.power_law import fit_power_laws

SIZES = np.array([100, 200, 400, 800, 1600])


def law(size, floor=0.1, scale=3.0, exponent=0.5):
    return floor + scale * size**-exponent


def curve(scores, sizes=SIZES, units=200, variety=0.1):
    difficulty = np.random.default_rng(0).lognormal(0, variety, units)
    amounts = 100 * difficulty / difficulty.mean()
    return {
        int(size): [Totals("loss", seed * amounts, np.full(units, 100.0)) for seed in np.atleast_1d(score)]
        for size, score in zip(sizes, scores, strict=True)
    }


def width(fitted):
    _, low, high = fitted.at(3200)
    return high - low


@pytest.mark.parametrize("floor", [0.1, -0.03])
def test_the_fit_agrees_with_scipy_also_where_the_floor_is_held_at_zero(floor):
    errors = law(SIZES, floor) * np.random.default_rng(0).normal(1, 0.01, 5)
    expected, _ = curve_fit(law, SIZES, errors, p0=(0.1, 3, 0.5), sigma=errors, bounds=(0, np.inf))
    fitted = fit_power_laws(SIZES / 1600, errors[None], errors**-2)
    assert fitted.at(np.array([4.0]))[0, 0] == pytest.approx(law(6400, *expected), rel=0.03)


def test_an_exact_law_is_continued_and_inverted():
    fitted = forecast(curve(law(SIZES)))
    assert fitted.at(6400).value == pytest.approx(law(6400), rel=0.02)
    assert fitted.check.predicted == pytest.approx(law(1600), rel=0.02)
    low, high = fitted.examples_to_reach(law(2500))
    assert 1600 < low < 2500 < high < 4000


def test_nothing_is_said_beyond_four_times_the_largest_size():
    fitted = forecast(curve(law(SIZES)))
    assert fitted.examples_to_reach(law(50_000)) == (None, None)
    with pytest.raises(ValueError, match="4 times"):
        fitted.at(6401)


def test_the_band_carries_both_kinds_of_noise():
    quiet = width(forecast(curve(law(SIZES), variety=0.01)))
    assert width(forecast(curve(law(SIZES), variety=0.5))) > 3 * quiet
    assert width(forecast(curve(law(SIZES)[:, None] * [0.97, 1.03], variety=0.01))) > 3 * quiet


def test_one_resample_moves_all_points_together():
    """Resampled point by point, the same test set would leave the curve's shape far less certain."""
    models = curve(law(SIZES), variety=0.5)
    value, low, high = models[1600][0].estimate()
    assert width(forecast(models)) / law(3200) == pytest.approx((high - low) / value, rel=0.2)


def test_the_band_is_no_narrower_than_the_checks_miss():
    fitted = forecast(curve(law(SIZES)[:, None] * np.array([1, 1, 1, 1, 0.9])[:, None] * np.ones(20)))
    assert width(fitted) >= 2 * abs(fitted.check.predicted - fitted.check.measured) * 0.999 > 0.03


@pytest.mark.parametrize(
    ("points", "cause"),
    [
        ({}, Withheld.FEW_SIZES),
        (curve(law(SIZES[1:, None]) * [1, 1.01], SIZES[1:]), Withheld.FEW_SIZES),
        (curve(law(SIZES), [100, 110, 120, 130, 140]), Withheld.NARROW_SPAN),
        (curve(law(SIZES), units=9), Withheld.SMALL_TEST_SET),
        (curve(law(SIZES)) | curve([0.15], [3200], units=100), Withheld.MIXED_TEST_SETS),
        (curve([0.3] * 5), Withheld.NO_GAIN),
        (curve([0.2, 0.3, 0.4, 0.5, 0.6]), Withheld.NO_GAIN),
        (curve([0.5, 0.2, 0.6, 0.2, 0.4]), Withheld.POOR_FIT),
    ],
)
def test_a_forecast_is_withheld(points, cause):
    assert forecast(points) is cause


def assert_honest(sweep, simulations):
    given, covered, width_over_spread = forecast_quality(sweep, simulations, seed=0)
    assert given >= 0.8
    assert covered >= 0.85
    assert width_over_spread <= 2


def test_forecasts_are_given_cover_and_are_narrow():
    assert_honest(FORECAST_CASES["WER, 5 sizes, 1 seed, 40 speakers"], 120)


@pytest.mark.slow
@pytest.mark.parametrize("case", FORECAST_CASES)
def test_forecasts_in_every_case(case):
    assert_honest(FORECAST_CASES[case], 1000)
