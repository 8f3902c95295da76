"""Is more data worth having? Yes, no or unknown, in one sentence."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal

from snaketune.evaluation.forecast.bands import HORIZON
from snaketune.evaluation.intervals import Estimate
from snaketune.report.analysis.curve import Curve, Undertrained
from snaketune.report.analysis.forecast_section import ForecastSection
from snaketune.utils import wording


class Reason(Enum):
    """What decides a verdict."""

    TARGET_MET = auto()
    TARGET_MET_UNTOUCHED = auto()
    TARGET_UNCONFIRMED = auto()
    NO_BETTER_THAN_BASELINE = auto()
    NO_FORECAST = auto()
    WORTHWHILE = auto()
    UNDERTRAINED = auto()
    UNTUNED = auto()
    UNEVEN = auto()
    FEW_VOICES = auto()
    FLAT = auto()
    TARGET_TOO_FAR = auto()
    WIDE_BAND = auto()


@dataclass(frozen=True)
class Verdict:
    ground: Reason
    reason: str
    """What follows the answer and a colon, to the end of the sentence."""

    @property
    def answer(self) -> Literal["yes", "no", "unknown"]:
        if self.ground is Reason.WORTHWHILE:
            return "yes"
        return "no" if self.ground in (Reason.TARGET_MET, Reason.TARGET_MET_UNTOUCHED, Reason.FLAT) else "unknown"

    @property
    def sentence(self) -> str:
        openings = {
            "yes": "Yes, more data is worth having",
            "no": "No, more data is not worth having",
            "unknown": "Whether more data is worth having is unknown",
        }
        return f"{openings[self.answer]}: {self.reason}."


def decide(section: ForecastSection) -> Verdict:
    ground, why = _ground(section)
    if not (doubling := _doubling(section, ground)):
        return Verdict(ground, why)
    return Verdict(ground, f"{doubling}, {why}" if ground in (Reason.WORTHWHILE, Reason.FLAT) else f"{why}; {doubling}")


def _ground(section: ForecastSection) -> tuple[Reason, str]:
    curve = section.curve
    if met := _target_met(curve):
        return met
    # A model that training made worse needs other settings, sooner than more of the same.
    is_harmed = curve.sizes and curve.sizes[-1].is_worse_than_baseline and curve.undertrained is not Undertrained.BLANK
    if curve.beats_baseline is False and (is_harmed or not section.flaw):
        return Reason.NO_BETTER_THAN_BASELINE, f"no point is measurably better than {curve.baseline_name}"
    if section.flaw:
        ground = Reason.UNDERTRAINED if curve.undertrained else Reason.UNTUNED
        return ground, f"{section.flaw}, so the curve may show the settings more than the data"
    if section.withheld:
        return Reason.NO_FORECAST, f"there is no forecast, because {section.withheld.value}"
    assert section.double
    ground, why = _by_target(section) if curve.settings.target else _by_gain(section)
    if ground is Reason.WORTHWHILE and curve.in_measure(section.double.value) >= curve.in_measure(curve.now.value):
        return Reason.UNEVEN, f"the curve improves, but {curve.name_of(curve.champion)} is as good as its forecast"
    if ground is Reason.FLAT and curve.few_voices:
        return Reason.FEW_VOICES, f"{curve.few_voices}, so the curve does not show what new voices would bring"
    return ground, why


def _target_met(curve: Curve) -> tuple[Reason, str] | None:
    """This is measured, so it holds whatever the curve's flaws."""
    if not (target := curve.settings.target):
        return None

    def worst(score: Estimate) -> float:
        return max(score, key=curve.in_measure)

    def meets(score: float) -> bool:
        return curve.in_measure(score) <= curve.in_measure(target)

    a_score, the_target = wording.a_score_of(curve.metric), f"the target of {curve.say(target)}"
    if curve.baseline and (curve.champion is curve.baseline or not curve.beats_baseline):
        untouched = curve.baseline.score(curve.metric)
        if meets(worst(untouched)):
            why = f"with {a_score} {curve.say(untouched.value)}, {curve.baseline_name} already meets {the_target}"
            return Reason.TARGET_MET_UNTOUCHED, why
    if not meets(curve.now.value):
        return None
    why = f"{a_score} {curve.say(curve.now.value)} already meets {the_target}"
    if meets(worst(curve.now)):
        return Reason.TARGET_MET, why
    way = "down" if curve.rises else "up"
    return Reason.TARGET_UNCONFIRMED, f"{why}, but its interval goes {way} to {curve.say(worst(curve.now))}"


def _relative_gain(gain: Estimate) -> str:
    return f"a relative gain of {wording.share(gain.value)} ({wording.share(gain.low)} to {wording.share(gain.high)})"


def _by_gain(section: ForecastSection) -> tuple[Reason, str]:
    gain, least = section.gain(2), section.curve.settings.min_gain
    assert gain
    asked = (
        f"the {wording.share(least)} that min_gain asks for"
        + f" (of the {section.curve.shortfall})" * section.curve.rises
    )
    if gain.value >= least and gain.low > 0:
        return Reason.WORTHWHILE, f"{_relative_gain(gain)} against {asked}"
    if gain.high < least:
        return Reason.FLAT, f"a relative gain of at most {wording.share(max(gain.high, 0))} against {asked}"
    low = wording.share(gain.low) if gain.low > 0 else "nothing"
    return (
        Reason.WIDE_BAND,
        f"the relative gain may be anything from {low} to {wording.share(gain.high)}, against {asked}",
    )


def _by_target(section: ForecastSection) -> tuple[Reason, str]:
    curve, needed, gain = section.curve, section.needed, section.gain(2)
    assert needed and gain and curve.settings.target
    target = f"the target of {curve.say(curve.settings.target)}"
    if needed.expected and needed.expected > curve.sizes[-1].examples and gain.low > 0:
        amount = curve.rough_amount(needed.expected)
        return Reason.WORTHWHILE, f"{_relative_gain(gain)}, and {target} needs about {amount} in all"
    if needed.low:
        return Reason.WIDE_BAND, f"{target} may or may not be reached within {HORIZON} times the data"
    if gain.high < curve.settings.min_gain:
        return Reason.FLAT, f"and {target} stays out of reach even at {HORIZON} times the data"
    return Reason.TARGET_TOO_FAR, f"{target} needs more than {HORIZON} times the data, which these sizes cannot foresee"


def _doubling(section: ForecastSection, ground: Reason) -> str:
    """Gives what twice the data would bring, as a clause."""
    curve, double = section.curve, section.double
    if not double:
        return ""
    data = f"twice the data ({curve.rough_amount(2 * curve.sizes[-1].examples)})"
    verb = "should" if ground in (Reason.WORTHWHILE, Reason.FLAT, Reason.TARGET_MET) else "may"
    now = curve.say(curve.now.value) + f", that of {curve.name_of(curve.champion)}," * (not curve.champion_is_largest)
    return (
        f"{data}{' and the steps that go with it' * curve.steps_grow} {verb} take the {curve.metric_name} "
        f"from {now} to about {curve.say(double.value)} "
        f"({wording.span(double.low, double.high, curve.metric)})"
    )
