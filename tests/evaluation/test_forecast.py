import os
from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import brentq, curve_fit
from scipy.stats import norm

from benchmarks import forecast as back_test
from benchmarks.coverage import FORECAST_CASES, forecast_quality
from snaketune.evaluation.comparison import Totals
from snaketune.evaluation.forecast.bands import Measurements, Withheld, forecast, forecast_models
from snaketune.evaluation.forecast.power_law import fit_power_law
from snaketune.evaluation.forecast.trend import FITTED, Mixture

SIZES = np.array([100, 200, 400, 800, 1600])


def law(size, floor=0.1, scale=3.0, exponent=0.5):
    return floor + scale * size**-exponent


def curve(scores, sizes=SIZES, units=200, variety=0.1, own_variety=0.0):
    """`variety` makes a unit hard for all models, and `own_variety` for one."""
    random = np.random.default_rng(0)
    difficulty = random.lognormal(0, variety, units)

    def model(score):
        amounts = difficulty * random.lognormal(0, own_variety, units)
        return Totals("loss", score * 100 * amounts / amounts.mean(), np.full(units, 100.0))

    return {int(size): list(map(model, np.atleast_1d(score))) for size, score in zip(sizes, scores, strict=True)}


def measured(values, sizes=SIZES, baseline=None):
    return forecast(Measurements({size: [value] for size, value in zip(sizes, values, strict=True)}, baseline))


def width(estimate):
    return estimate.high - estimate.low


@pytest.mark.parametrize("floor", [0.1, -0.03])
def test_the_power_law_agrees_with_scipy_also_where_the_floor_is_held_at_zero(floor):
    errors = law(SIZES, floor) * np.random.default_rng(0).normal(1, 0.01, 5)
    scatter = errors * SIZES**-0.25
    expected, _ = curve_fit(law, SIZES, errors, p0=(0.1, 3, 0.5), sigma=scatter, bounds=(0, np.inf))
    assert law(6400, *fit_power_law(SIZES, errors)) == pytest.approx(law(6400, *expected), rel=0.03)


def test_a_mixtures_quantile_agrees_with_scipy():
    weights, means, deviations = np.array([[0.9, 0.1], [0, 3], [1, 5]])
    expected = brentq(lambda x: weights @ norm.cdf(x, means, deviations) - 0.975, -50, 50)
    assert Mixture(weights, means, deviations**2).quantile(0.975) == pytest.approx(expected)


@pytest.mark.parametrize(("floor", "exponent"), [(0, 0.1), (0, 0.5), (0.1, 0.5), (0.3, 1.0), (2, 0.3)])
@pytest.mark.parametrize("sizes", [SIZES, [30, 250, 300, 900, 1600], range(40, 1601, 40)])
def test_an_exact_law_is_continued(floor, exponent, sizes):
    value, low, high = measured(law(np.array(sizes), floor, exponent=exponent), sizes).at(6400)
    truth = law(6400, floor, exponent=exponent)
    assert low < truth < high
    assert value == pytest.approx(truth, rel=0.06)


def test_the_units_of_size_and_value_do_not_matter():
    rescaled = measured(100 * law(SIZES), SIZES / 7, baseline=60).at(3200 / 7)
    assert rescaled == pytest.approx([100 * number for number in measured(law(SIZES), baseline=0.6).at(3200)])


def test_a_curve_still_near_the_untouched_model_is_expected_to_get_steeper():
    """The rectified scaling law of Lin et al. 2024, which begins flat."""

    def rectified(size):
        return 1 + 300 / (100 + size**0.5)

    near, unknown = (measured(rectified(SIZES), baseline=baseline).at(6400) for baseline in (rectified(0), None))
    last_pace = rectified(1600) * (rectified(1600) / rectified(800)) ** 2
    assert near.low < rectified(6400) < near.high
    assert near.value < min(unknown.value, last_pace)


@pytest.mark.parametrize("sizes", [[1, 1e12, 2e12], [1, 1e12, 1e24], [1, 9000, 10_000]])
def test_sizes_far_apart_give_a_finite_band(sizes):
    value, low, high = measured([0.5] * 3, sizes, baseline=0.5).at(4 * sizes[-1])
    assert 0 < low < value < high < 1e3


def test_three_sizes_give_a_wider_band():
    assert width(measured(law(SIZES[2:]), SIZES[2:]).at(6400)) > 1.1 * width(measured(law(SIZES)).at(6400))


def test_nothing_is_said_beyond_four_times_the_largest_size():
    with pytest.raises(ValueError, match="4 times"):
        measured(law(SIZES)).at(8000)


def test_the_band_carries_each_kind_of_noise():
    quiet = width(forecast_models(curve(law(SIZES), variety=0.01)).at(3200))
    for noisy in (
        curve(law(SIZES), variety=1),
        curve(law(SIZES), variety=0.01, own_variety=0.5),
        curve(law(SIZES)[:, None] * [0.96, 1.04], variety=0.01),
    ):
        assert width(forecast_models(noisy).at(3200)) > 2 * quiet


def test_what_makes_the_test_set_hard_for_all_models_leaves_the_gain_alone():
    quiet, shared, own = (
        width(forecast_models(curve(law(SIZES), **noise)).ratio_at(3200))
        for noise in ({"variety": 0.01}, {"variety": 1}, {"own_variety": 0.5})
    )
    assert shared == pytest.approx(quiet)
    assert own > 1.5 * quiet


def test_a_flat_curve_rules_out_a_gain():
    assert forecast_models(curve([0.3] * 5)).ratio_at(3200) == pytest.approx([1, 1, 1], abs=0.01)


def test_a_zigzag_gets_a_band_as_wide_as_its_jumps():
    _, low, high = forecast_models(curve([0.5, 0.2, 0.6, 0.2, 0.4])).at(3200)
    assert low < 0.2 and high > 0.5


def test_a_model_without_errors_has_a_forecast():
    assert all(0 < bound < 0.01 for bound in forecast_models(curve([0.004, 0.001, 0.0005, 0, 0])).at(3200))


@pytest.mark.parametrize(
    ("points", "cause"),
    [
        ({}, Withheld.FEW_SIZES),
        (curve(law(SIZES[3:, None]) * [1, 1.01], SIZES[3:]), Withheld.FEW_SIZES),
        (curve(law(SIZES), [100, 110, 120, 130, 140]), Withheld.NARROW_SPAN),
        (curve(law(SIZES), units=9), Withheld.SMALL_TEST_SET),
        (curve(law(SIZES)) | curve([0.15], [3200], units=100), Withheld.MIXED_TEST_SETS),
        (curve([0.2, 0.3, 0.4, 0.5, 0.6]), Withheld.RISING),
    ],
)
def test_a_forecast_is_withheld(points, cause):
    assert forecast_models(points) is cause


def assert_honest(sweep, simulations):
    given, covered, band, gain_covered = forecast_quality(sweep, simulations, seed=0)
    assert given >= 0.95
    assert min(covered, gain_covered) >= 0.92
    assert band <= (0.7 if sweep.measure == "wer" else 0.16)


def test_forecasts_are_given_cover_and_are_narrow():
    assert_honest(FORECAST_CASES["WER, 5 sizes, 1 seed, 40 speakers"], 120)


@pytest.mark.slow
@pytest.mark.parametrize("case", FORECAST_CASES)
def test_forecasts_in_every_case(case):
    assert_honest(FORECAST_CASES[case], 1000)


def test_the_back_test_never_shows_a_prior_the_source_that_it_forecasts(monkeypatch):
    curves = {(source, "curve"): {2**n: law(2**n) for n in range(7)} for source in ("a", "b", "c")}
    monkeypatch.setattr(back_test, "fit_prior", lambda cases: {case.source for case in cases})
    cases = back_test.cases(curves)
    assert [(max(case.measured.errors), case.size) for case in cases] == [(16, 64)] * 3
    assert back_test.left_out_priors(cases) == {"a": {"b", "c"}, "b": {"a", "c"}, "c": {"a", "b"}}


@pytest.mark.slow
@pytest.mark.skipif("SNAKETUNE_CORPORA" not in os.environ, reason="needs the published curves in SNAKETUNE_CORPORA")
def test_published_curves_are_forecast_by_priors_that_never_saw_their_source():
    curves = back_test.read_curves(Path(os.environ["SNAKETUNE_CORPORA"]) / "curves" / "curves.csv")
    _, training = back_test.back_test(curves)
    given, held, error, band = back_test.quality(back_test.cases(curves), back_test.left_out_priors(training))
    assert given >= 0.95
    assert 0.92 <= held <= 0.97
    assert error <= 0.05
    assert band <= 0.16
    assert back_test.fit_prior(training) == pytest.approx(FITTED, rel=0.05)
