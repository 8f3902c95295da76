"""The forecast of an experiment: its figures, or why they are withheld and what to do next."""

import math
from dataclasses import dataclass
from typing import Any

from snaketune.evaluation.forecast import (
    FEWEST_SIZES,
    FEWEST_UNITS,
    NARROWEST_SPAN,
    REACH,
    Forecast,
    Withheld,
    forecast,
)
from snaketune.evaluation.intervals import Estimate
from snaketune.report import wording
from snaketune.report.analysis.curve import Curve

FORMAT_VERSION = 1
_SWEEP = "percent_sample: [0.06, 0.12, 0.25, 0.5, 1]"


@dataclass(frozen=True)
class Obstacle:
    why: str
    """A clause that can follow "because"."""
    remedy: str
    """A sentence."""


class Outlook:
    def __init__(self, curve: Curve) -> None:
        self.curve = curve
        fitted = forecast({size.examples: [model.totals for model in size.models] for size in curve.sizes})
        self.forecast = fitted if isinstance(fitted, Forecast) else None
        self.no_forecast = self._explain(fitted) if isinstance(fitted, Withheld) else None
        self.settled = _has_settled(curve)
        needed = self._examples_needed()
        self.needed = needed if isinstance(needed, tuple) else None
        self.no_target_figure = needed if isinstance(needed, Obstacle) else None

    @property
    def label(self) -> str:
        """What a step along the curve buys."""
        return "more data" if self.settled or not self.curve.sizes else "more data and more compute"

    @property
    def is_rough(self) -> bool:
        """The band at twice the data leaves a gain in doubt, and test-set noise is not the cause."""
        if not (double := self.at(2)):
            return False
        measured = self.curve.sizes[-1].score
        return double.high > measured.value and double.high - double.low > 3 * (measured.high - measured.low)

    @property
    def reason(self) -> str | None:
        if self.no_forecast:
            return f"No forecast, because {self.no_forecast.why}. {self.no_forecast.remedy}"
        if obstacle := self.no_target_figure:
            return f"No figure for the data needed, because {obstacle.why}. {obstacle.remedy}"
        return None

    def at(self, times: int) -> Estimate | None:
        """The main metric at a multiple of the largest size."""
        return self.curve.as_score(self.forecast.at(times * self.forecast.largest)) if self.forecast else None

    @property
    def check(self) -> dict[str, float] | None:
        if not self.forecast:
            return None
        predicted = self.curve.in_metric(self.forecast.check.predicted)
        measured = self.curve.in_metric(self.forecast.check.measured)
        return {"predicted": predicted, "measured": measured, "error": predicted - measured}

    def hours(self, examples: int) -> float:
        largest = self.curve.sizes[-1]
        return examples * largest.mean_of_sample("hours") / largest.examples

    def needed_in_words(self) -> str:
        if not self.needed:
            return ""
        examples = f"{' to '.join(map(wording.roughly, self.needed))} {self.curve.noun}s"
        if not self.curve.is_speech:
            return examples
        low, high = (f"{float(f'{self.hours(count):.2g}'):,g}" for count in self.needed)
        return f"{low} to {high} hours of speech ({examples})"

    def as_json(self) -> dict[str, Any]:
        def bounds(pair: Any) -> dict[str, float]:
            return dict(zip(("low", "high"), pair, strict=True))

        double, quadruple = self.at(2), self.at(REACH)
        in_hours = self.needed and self.curve.is_speech
        content = {
            "format": FORMAT_VERSION,
            "metric": self.curve.metric,
            "curve": self.label,
            "sizes": [size.examples for size in self.curve.sizes],
            "at_double": double._asdict() if double else None,
            "at_quadruple": quadruple._asdict() if quadruple else None,
            "target": self.curve.settings.target,
            "examples_needed": bounds(self.needed) if self.needed else None,
            "hours_needed": bounds(map(self.hours, self.needed or ())) if in_hours else None,
            "reason": self.reason,
            "check": self.check,
            "fit": self._fit(),
        }
        return _rounded(content)

    def _fit(self) -> dict[str, Any] | None:
        if not self.forecast:
            return None
        floor, scale, exponent = (float(column[0]) for column in self.forecast.law)
        a = scale * self.forecast.largest**exponent
        return {"of": self.curve.measure, "floor": floor, "a": a, "b": exponent}

    def _explain(self, cause: Withheld) -> Obstacle:
        count = f"only {len(self.curve.sizes)}" if self.curve.sizes else "none"
        return {
            Withheld.FEW_SIZES: Obstacle(
                f"a fit needs {FEWEST_SIZES} training sizes and this curve has {count}",
                f"Run more sizes, such as {_SWEEP}.",
            ),
            Withheld.NARROW_SPAN: Obstacle(
                f"the largest size is less than {NARROWEST_SPAN} times the smallest",
                f"Add smaller samples, which are cheap: {_SWEEP}.",
            ),
            Withheld.SMALL_TEST_SET: Obstacle(
                f"the test set has fewer than {FEWEST_UNITS} independent parts",
                "Raise data.test_size, or collect more test data.",
            ),
            Withheld.MIXED_TEST_SETS: Obstacle(
                "the points were not all scored on the same words or tokens",
                "Score them again with snakemake -R evaluate.",
            ),
            Withheld.NO_GAIN: Obstacle(
                "the largest size is not measurably better than the smallest",
                "Before collecting training data, enlarge the test set and see that training converges.",
            ),
            Withheld.POOR_FIT: Obstacle(
                "the points do not follow a smooth falling curve",
                "Run more seeds, such as seed: [0, 1, 2], and sizes between those measured.",
            ),
        }[cause]

    def _examples_needed(self) -> tuple[int, int] | Obstacle | None:
        curve, target = self.curve, self.curve.settings.target
        if not self.forecast:
            return None
        if target is None:
            return Obstacle("no target is set", "Set the experiment's target to the score you need.")
        if not self.settled and not any(model.training.still_improving for model in curve.models):
            return Obstacle(
                "one validation cannot show that training had levelled off, so the curve may show more data "
                "and more compute",
                "Lower train.eval_steps.",
            )
        if not self.settled:
            length = "train.steps" if curve.settings.train.steps else "train.epochs"
            return Obstacle(
                "validation had not stopped improving, so the curve shows more data and more compute",
                f"Raise {length} until validation levels off.",
            )
        low, high = self.forecast.examples_to_reach(math.log(target) if curve.measure == "loss" else target)
        limit = f"{REACH} times the data, which is as far as a forecast can be trusted"
        again = f"Train on about {wording.roughly(2 * self.forecast.largest)} {curve.noun}s and forecast again"
        if low is None:
            return Obstacle(f"the target is not reached within {limit}", f"{again}, or try a stronger model.")
        if high is None:
            return Obstacle(
                f"the target may be reached from about {wording.roughly(low)} {curve.noun}s on, "
                f"but may also need more than {limit}",
                f"{again}; more seeds and a larger test set also narrow the band.",
            )
        if high <= self.forecast.smallest:
            return Obstacle("the smallest sample already meets the target", "Add smaller samples.")
        return low, high


def _has_settled(curve: Curve) -> bool:
    """At the largest size, and at most of the points."""
    if not curve.sizes:
        return False
    settled = sum(model.training.settled for model in curve.models)
    return 2 * settled > len(curve.models) and all(model.training.settled for model in curve.sizes[-1].models)


def _rounded(content: Any) -> Any:
    """The last bits of a matrix product depend on the number of threads."""
    if isinstance(content, dict):
        return {key: _rounded(value) for key, value in content.items()}
    return float(f"{content:.6g}") if isinstance(content, float) else content
