"""Is more data worth having? Yes, no or unknown, in one sentence."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal

from snaketune import wording
from snaketune.evaluation.forecast import HORIZON
from snaketune.report.analysis.forecast_section import ForecastSection
from snaketune.report.analysis.trials import limiting_edge


class Ground(Enum):
    """What decides a verdict."""

    TARGET_MET = auto()
    TARGET_MET_UNTOUCHED = auto()
    TARGET_UNCONFIRMED = auto()
    NO_BETTER_THAN_BASELINE = auto()
    NO_FORECAST = auto()
    WORTHWHILE = auto()
    UNDERTRAINED = auto()
    UNTUNED = auto()
    FEW_VOICES = auto()
    FLAT = auto()
    TARGET_TOO_FAR = auto()
    WIDE_BAND = auto()


@dataclass(frozen=True)
class Verdict:
    ground: Ground
    reason: str
    """What follows the answer and a colon, to the end of the sentence."""

    @property
    def answer(self) -> Literal["yes", "no", "unknown"]:
        if self.ground is Ground.WORTHWHILE:
            return "yes"
        return "no" if self.ground in (Ground.TARGET_MET, Ground.TARGET_MET_UNTOUCHED, Ground.FLAT) else "unknown"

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
    return Verdict(ground, f"{doubling}, {why}" if ground in (Ground.WORTHWHILE, Ground.FLAT) else f"{why}; {doubling}")


def _ground(section: ForecastSection) -> tuple[Ground, str]:
    curve, target = section.curve, section.curve.settings.target
    if target and curve.baseline and not curve.beats_baseline:
        untouched = curve.baseline.score(curve.metric)
        if max(map(curve.in_measure, untouched)) <= curve.in_measure(target):
            score = f"{wording.a_score_of(curve.metric)} {curve.say(untouched.value)}"
            meets = f"with {score}, the untouched model already meets the target of {curve.say(target)}"
            return Ground.TARGET_MET_UNTOUCHED, meets
    if target and curve.in_measure(curve.latest.value) <= curve.in_measure(target):
        score = f"{wording.a_score_of(curve.metric)} {curve.say(curve.latest.value)}"
        meets = f"{score} already meets the target of {curve.say(target)}"
        way, worst = ("down", curve.latest.low) if curve.rises else ("up", curve.latest.high)
        if curve.in_measure(worst) <= curve.in_measure(target):
            return Ground.TARGET_MET, meets
        return Ground.TARGET_UNCONFIRMED, f"{meets}, but its interval goes {way} to {curve.say(worst)}"
    if curve.beats_baseline is False:
        return Ground.NO_BETTER_THAN_BASELINE, "no point is measurably better than the untouched model"
    if section.withheld:
        return Ground.NO_FORECAST, f"there is no forecast, because {section.withheld.value}"
    ground, why = _by_target(section) if target else _by_gain(section)
    # A flat curve may be flat because of its settings or its speakers, and so cannot rule more data out.
    if ground is not Ground.WORTHWHILE and curve.undertrained:
        return Ground.UNDERTRAINED, curve.undertrained.value
    if ground is Ground.FLAT and (edge := limiting_edge(curve)):
        return Ground.UNTUNED, f"the curve is flat, but its best train.{edge.key} is the {edge.side} that was tried"
    if ground is Ground.FLAT and curve.few_voices:
        return Ground.FEW_VOICES, f"{curve.few_voices}, so the curve does not show what new voices would bring"
    return ground, why


def _by_gain(section: ForecastSection) -> tuple[Ground, str]:
    gain, least = section.gain(2), section.curve.settings.min_gain
    assert gain
    asked = f"the {wording.share(least)} that min_gain asks for" + " (of the wrong answers)" * section.curve.rises
    if gain.value >= least and gain.low > 0:
        return Ground.WORTHWHILE, f"a relative gain of {wording.share(gain.value)} against {asked}"
    if gain.high < least:
        return Ground.FLAT, f"a relative gain of at most {wording.share(max(gain.high, 0))} against {asked}"
    low = wording.share(gain.low) if gain.low > 0 else "nothing"
    return (
        Ground.WIDE_BAND,
        f"the relative gain may be anything from {low} to {wording.share(gain.high)}, against {asked}",
    )


def _by_target(section: ForecastSection) -> tuple[Ground, str]:
    curve, needed, gain = section.curve, section.needed, section.gain(2)
    assert needed and gain and curve.settings.target
    target = f"the target of {curve.say(curve.settings.target)}"
    if needed.expected and needed.expected > curve.sizes[-1].examples and gain.low > 0:
        return Ground.WORTHWHILE, f"and {target} needs about {curve.rough_amount(needed.expected)} in all"
    if needed.low:
        return Ground.WIDE_BAND, f"{target} may or may not be reached within {HORIZON} times the data"
    if gain.high < curve.settings.min_gain:
        return Ground.FLAT, f"and {target} stays out of reach even at {HORIZON} times the data"
    return Ground.TARGET_TOO_FAR, f"{target} needs more than {HORIZON} times the data, which these sizes cannot foresee"


def _doubling(section: ForecastSection, ground: Ground) -> str:
    """What twice the data would bring, as a clause."""
    curve, double = section.curve, section.double
    if not double:
        return ""
    data = f"twice the data ({curve.rough_amount(2 * curve.sizes[-1].examples)})"
    verb = "should" if ground in (Ground.WORTHWHILE, Ground.FLAT, Ground.TARGET_MET) else "may"
    return (
        f"{data}{' and the steps that go with it' * curve.steps_grow} {verb} take the {curve.metric_name} "
        f"from {curve.say(curve.latest.value)} to about {curve.say(double.value)} "
        f"({wording.span(double.low, double.high, curve.metric)})"
    )
