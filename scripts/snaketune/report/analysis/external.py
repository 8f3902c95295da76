"""The curve against other systems that answered the same test rows."""

from dataclasses import dataclass
from typing import Any

from snaketune.evaluation.comparison import Change, Totals, compare
from snaketune.evaluation.forecast.bands import HORIZON
from snaketune.evaluation.intervals import Estimate
from snaketune.report.analysis.forecast_section import ForecastSection, Needed, as_dict
from snaketune.utils import wording


@dataclass(frozen=True)
class ExternalSystem:
    section: ForecastSection
    name: str
    totals: Totals

    @property
    def score(self) -> Estimate:
        return self.section.curve.as_score(self.totals.estimate())

    def change(self, ours: Totals) -> Change | None:
        return compare(ours, self.totals)

    @property
    def latest(self) -> Change | None:
        """Compares the largest size with this system, or the baseline if there are no points."""
        curve = self.section.curve
        return self.change(curve.sizes[-1].totals if curve.sizes else curve.champion.totals)

    @property
    def crossing(self) -> Needed | None:
        """Finds where the curve falls below this system's score to stay there, if it starts above it."""
        if self.section.flaw or not self.section.curve.sizes or not self.latest:
            return None
        needed = self.section.needed_for(self.totals.value)
        return needed if needed.missed and needed.expected else None

    @property
    def sentence(self) -> str:
        curve, latest = self.section.curve, self.latest
        system = f"{self.name} ({curve.metric_name} {curve.say(self.score.value)})"
        if not latest:
            return f"{system} was not scored on the same rows as the models. Run snakemake -R evaluate."
        subject = f"With {curve.amount(curve.sizes[-1])} you are" if curve.sizes else ""
        subject = subject or f"{curve.baseline_name.capitalize()} is"
        gap = wording.size_of_change(latest.estimate.value, curve.metric)
        standing = {"better": f"{gap} points ahead of", "worse": f"{gap} points behind"}
        return f"{subject} {standing.get(latest.verdict, 'not measurably different from')} {system}.{self._outlook()}"

    def _outlook(self) -> str:
        curve, crossing = self.section.curve, self.crossing
        if crossing and crossing.expected:
            is_measured = crossing.expected <= curve.sizes[-1].examples
            verb = "pass" if is_measured and self.latest and self.latest.verdict == "better" else "should pass"
            most = f"at most {curve.rough_amount(crossing.high)}" if crossing.high else "with no upper bound in sight"
            spread = f"{self.section.at_least(crossing)}, {most}"
            return f" You {verb} it at about {curve.rough_amount(crossing.expected)} ({spread})."
        if curve.sizes and curve.sizes[-1].totals.value > self.totals.value:
            if self.section.why_no_forecast:
                return f" Whether more data would pass it is unknown, because {self.section.why_no_forecast}."
            return f" You are not expected to pass it within {HORIZON} times the data."
        smallest = self.change(curve.sizes[0].totals) if curve.sizes[1:] else None
        return " Even the smallest size is ahead of it." if smallest and smallest.verdict == "better" else ""

    def as_json(self) -> dict[str, Any]:
        curve, crossing, latest = self.section.curve, self.crossing, self.latest
        examples = {"value": crossing.expected, "low": crossing.low, "high": crossing.high} if crossing else None
        difference = latest.estimate if latest else None
        if difference and curve.rises:
            difference = Estimate(-difference.value, -difference.high, -difference.low)
        hours = {end: count and curve.hours(count) for end, count in (examples or {}).items() if curve.is_speech}
        return {
            "metric": curve.metric,
            "score": as_dict(self.score),
            "difference": as_dict(difference),
            "verdict": latest.verdict if latest else None,
            "examples_to_pass": examples,
            "hours_to_pass": hours or None,
            "sentence": self.sentence,
        }
