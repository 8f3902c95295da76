"""What an amount of new data would bring, and what it and the target would cost."""

from typing import Any

from snaketune.config.sweep import number_of, unit_of
from snaketune.evaluation.forecast.bands import HORIZON
from snaketune.report.analysis.curve import Curve
from snaketune.report.analysis.forecast_section import ForecastSection, as_dict
from snaketune.utils import wording


def target_cost(section: ForecastSection) -> dict[str, Any] | None:
    """Prices the rows that the corpus lacks. `high` is None where the band does not get below the target."""
    curve, needed = section.curve, section.needed
    if not needed or not needed.expected or price(curve, 1) is None or needed.expected <= curve.sizes[-1].examples:
        return None
    if curve.has_unread_rows:  # How many is not known, and they may be enough.
        return None
    owned = max(curve.rows_at_hand, curve.sizes[-1].examples)
    value, low, high = (
        None if count is None else price(curve, max(count - owned, 0))
        for count in (needed.expected, needed.low, needed.high)
    )
    if high == 0:
        sentence = "Reaching the target should cost nothing: the corpus already holds enough."
    else:
        start = wording.money(low or 0)
        spread = f"{start} to {wording.money(high)}" if high else f"from {start}, with no upper bound in sight"
        sentence = f"The new data for the target should cost about {wording.money(value or 0)} ({spread})."
    return {"value": value, "low": low, "high": high, "sentence": sentence}


def extra_data(section: ForecastSection) -> list[dict[str, Any]]:
    """Gives an answer for each amount of the config's `extra_data`, which is added to the largest size."""
    return [_answer(section, amount) for amount in section.curve.settings.extra_data] if section.curve.sizes else []


def _answer(section: ForecastSection, amount: str) -> dict[str, Any]:
    curve, largest = section.curve, section.curve.sizes[-1].examples
    examples = curve.examples_in(amount)
    score, cost = section.at(1 + examples / largest), None if section.flaw else price(curve, examples)
    subject = f"{number_of(amount):,} {unit_of(amount)}" if unit_of(amount) else wording.counted(examples, curve.noun)
    subject += " more" if cost is None else f" more, at a cost of {wording.money(cost)},"
    if score:
        band = wording.span(score.low, score.high, curve.metric)
        sentence = f"{subject} should give {wording.a_score_of(curve.metric)} about {curve.say(score.value)} ({band})."
    elif section.why_no_forecast:
        sentence = f"What {subject} would bring is unknown, because {section.why_no_forecast}."
    else:
        most = curve.rough_amount((HORIZON - 1) * largest)
        sentence = f"{subject} is beyond what these sizes can foresee, which is another {most}."
    return {"amount": amount, "examples": examples, "score": as_dict(score), "cost": cost, "sentence": sentence}


def price(curve: Curve, examples: int) -> float | None:
    settings = curve.settings
    if settings.price_per_hour:
        return settings.price_per_hour * curve.hours(examples)
    return settings.price_per_example * examples if settings.price_per_example else None
