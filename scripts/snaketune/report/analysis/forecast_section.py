"""The forecast of an experiment, in its own metric and units, or why a figure is withheld."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from snaketune.evaluation.forecast.bands import HORIZON, Forecast, Withheld, forecast_models
from snaketune.evaluation.forecast.power_law import fit_power_law
from snaketune.evaluation.intervals import Estimate
from snaketune.report.analysis.curve import Curve, Size
from snaketune.report.analysis.flaws import flaw
from snaketune.utils import wording

_SEARCHED_SIZES = 100


@dataclass(frozen=True)
class Needed:
    """Examples in all for the target. None is beyond the forecast's horizon."""

    low: int | None
    """Where the band first touches the target."""
    expected: int | None
    high: int | None
    """Where all of the band is below it."""
    missed: int
    """The largest size whose measured score misses the target, or 0. The three others lie beyond it."""


class ForecastSection:
    def __init__(self, curve: Curve, despite_flaw: bool = False) -> None:
        self.curve = curve
        self.flaw = "" if despite_flaw else flaw(curve)
        found = self._forecast_from(curve.sizes)
        self.forecast = found if isinstance(found, Forecast) and not self.flaw else None
        self.withheld = found if isinstance(found, Withheld) else None
        self.double = self.at(2)

    @property
    def why_no_forecast(self) -> str:
        """Gives a clause, or nothing."""
        return self.withheld.value if self.withheld else self.flaw

    @property
    def label(self) -> str:
        """Says what a step along the curve buys."""
        return "more data and more compute" if self.curve.steps_grow else "more data"

    def at(self, times: float) -> Estimate | None:
        """Gives the main metric at a multiple of the largest size."""
        if not self.forecast or not self.forecast.covers(size := times * self.forecast.largest):
            return None
        return self.curve.as_score(self.forecast.at(size))

    def gain(self, times: float) -> Estimate | None:
        """Gives the share by which the error rate or perplexity falls from the largest size to a multiple of it."""
        if not self.forecast:
            return None
        now = self.curve.sizes[-1].totals.value
        ratios = self.forecast.ratio_at(times * self.forecast.largest)
        if self.curve.measure == "loss":
            ratios = self.curve.as_score(Estimate(*(now * (ratio - 1) for ratio in ratios)))
        return Estimate(1 - ratios.value, 1 - ratios.high, 1 - ratios.low)

    @cached_property
    def check(self) -> dict[str, float] | None:
        """Gives the largest size as the others foresee it."""
        earlier = self._forecast_from(self.curve.sizes[:-1]) if self.forecast else None
        if not isinstance(earlier, Forecast) or not earlier.covers(self.curve.sizes[-1].examples):
            return None
        largest = self.curve.sizes[-1]
        predicted = self.curve.in_metric(earlier.at(largest.examples).value)
        return {"predicted": predicted, "measured": largest.score.value, "error": predicted - largest.score.value}

    @cached_property
    def last_batch(self) -> dict[str, Any] | None:
        """Gives what was forecast before the last batch came, from the sizes without it, and what was measured."""
        curve, ends = self.curve, (self.curve.audit or {}).get("batches", [])
        if len(ends) < 2 or not curve.sizes or (largest := curve.sizes[-1]).examples <= ends[-2]:
            return None
        earlier = self._forecast_from([size for size in curve.sizes if size.examples <= ends[-2]])
        if self.flaw or not isinstance(earlier, Forecast) or not earlier.covers(largest.examples):
            return None
        forecast, measured = curve.as_score(earlier.at(largest.examples)), largest.score.value
        sentence = (
            f"With the last batch, at {wording.counted(largest.examples, curve.noun)}: forecast "
            f"{curve.say(forecast.value)} ({wording.span(forecast.low, forecast.high, curve.metric)}), "
            f"measured {curve.say(measured)}."
        )
        return {"examples": largest.examples, "forecast": as_dict(forecast), "measured": measured, "sentence": sentence}

    @cached_property
    def needed(self) -> Needed | None:
        if not self.forecast or not (target := self.curve.settings.target):
            return None
        return self.needed_for(self.curve.in_measure(target))

    def needed_for(self, goal: float) -> Needed:
        """Reads between the measured sizes by their own intervals, and beyond them by the band, if there is one."""
        missed = max((size.examples for size in self.curve.sizes if size.totals.value > goal), default=0)
        examples = np.array([size.examples for size in self.curve.sizes], dtype=float)
        scores = np.array([size.totals.estimate() for size in self.curve.sizes])
        if self.forecast:
            ahead = np.geomspace(1, HORIZON, _SEARCHED_SIZES)[1:] * self.forecast.largest
            examples, scores = np.concatenate([examples, ahead]), np.concatenate([scores, self.forecast.band(ahead).T])

        def first_below(edge: np.ndarray) -> int | None:
            if not len(below := np.flatnonzero((edge <= goal) & (examples > missed))):
                return None
            around = [below[0], max(below[0] - 1, 0)]
            if edge[around[1]] <= goal:
                return max(round(examples[around[1]]), missed + 1)
            return max(round(math.exp(np.interp(goal, edge[around], np.log(examples[around])))), missed + 1)

        expected, low, high = map(first_below, scores.T)
        return Needed(low, expected, high, missed)

    def at_least(self, needed: Needed) -> str:
        """Words the lower bound, as `at least 2.5 h of speech`. Rounding must not turn it into a size that missed."""
        assert needed.low
        least = self.curve.rough_amount(needed.low)
        is_a_miss = needed.missed and least == self.curve.rough_amount(needed.missed)
        return f"{'more than' if is_a_miss else 'at least'} {least}"

    @property
    def why_no_range(self) -> str | None:
        """Says in a clause why the data for the target cannot be given with both bounds."""
        if not self.forecast:
            return self.why_no_forecast
        if not self.needed:
            return "no target is set"
        if self.needed.low is None:
            return f"the target is not reached within {HORIZON} times the data, which is as far as a forecast goes"
        if self.needed.high is None:
            return f"the target needs {self.at_least(self.needed)}, and may need more than {HORIZON} times the data"
        return (
            "the smallest sample already meets the target" if self.needed.high <= self.curve.sizes[0].examples else None
        )

    def figures(self) -> dict[str, Any]:
        """Gives the figures for `forecast.json`. A flawed curve gives no amounts, but its forecast stays on record."""
        as_trained = ForecastSection(self.curve, despite_flaw=True) if self.flaw else self
        curve, needed, why_not = self.curve, self.needed, self.why_no_range
        examples = {"low": needed.low or 0, "high": needed.high or 0} if needed and not why_not else None
        hours = {end: curve.hours(count) for end, count in examples.items()} if examples and curve.is_speech else None
        is_text = not curve.is_speech
        tokens = {end: round(curve.tokens(count)) for end, count in examples.items()} if examples and is_text else None
        missing = "No forecast" if self.withheld else "No figure for the data needed"
        return {
            "metric": curve.metric,
            "curve": self.label,
            "sizes": [size.examples for size in curve.sizes],
            "unit": curve.unit or "rows",
            "amounts": [curve.measured_in_unit(size) for size in curve.sizes],
            "at_double": as_dict(as_trained.double),
            "at_quadruple": as_dict(as_trained.at(4)),
            "gain_at_double": as_dict(as_trained.gain(2)),
            "target": curve.settings.target,
            "examples_needed": examples,
            "hours_needed": hours,
            "tokens_needed": tokens,
            "reason": f"{missing}, because {why_not}." if why_not else None,
            "check": as_trained.check,
            **({"last_batch": self.last_batch} if self.last_batch else {}),
            "fit": as_trained._power_law(),
        }

    def _power_law(self) -> dict[str, Any] | None:
        if not self.forecast:
            return None
        sizes, errors = np.array([(model.examples, model.totals.value) for model in self.curve.models]).T
        floor, scale, exponent = fit_power_law(sizes, errors)
        return {
            "of": f"1 - {self.curve.metric}" if self.curve.rises else self.curve.measure,
            "floor": floor,
            "a": scale,
            "b": exponent,
        }

    def _forecast_from(self, sizes: list[Size]) -> Forecast | Withheld:
        baseline = self.curve.baseline
        models = {size.examples: [model.totals for model in size.models] for size in sizes}
        return forecast_models(models, baseline.totals if baseline else None)


def as_dict(estimate: Estimate | None) -> dict[str, float] | None:
    return estimate._asdict() if estimate else None
