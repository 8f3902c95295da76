"""Experiments that share a test set, each priced in the labels that the first would need to do as well."""

import math
from dataclasses import dataclass

from snaketune.evaluation.comparison import FEWEST_TO_COMPARE, Totals
from snaketune.evaluation.intervals import Estimate
from snaketune.evaluation.worth import Scatter, examples_to_match
from snaketune.report.analysis.amounts import price
from snaketune.report.analysis.curve import Curve, Model
from snaketune.report.analysis.flaws import flaw_name
from snaketune.report.analysis.forecast_section import ForecastSection
from snaketune.utils import wording


@dataclass(frozen=True)
class Worth:
    curve: Curve
    against: Curve
    examples: int
    """It is 0 for the untouched model."""
    needed: Estimate
    """The examples with which `against` scores as well."""

    @property
    def multiple(self) -> Estimate:
        return Estimate(*(count / self.examples for count in self.needed))

    @property
    def amount(self) -> str:
        """Gives `2.4 times as much (1.6 to 3.9)`, or for an untouched model `3,100 clips (2,000 or more)`."""
        value, low, high = self.multiple if self.examples else self.needed
        unit = "times as much" if self.examples else f"{self.against.noun}s"

        def say(number: float) -> str:
            return f"{number:.2g}" if number < 10 else wording.roughly(number)

        if not low and math.isinf(high):
            return "an amount that this curve cannot tell"
        if math.isinf(value):
            return f"more than {say(low)} {unit}"
        if not value:
            smallest = self.against.sizes[0].examples / (self.examples or 1)
            return f"less than {say(smallest if math.isinf(high) else high)} {unit}"
        span = (
            f"{say(low)} or more" if math.isinf(high) else f"{say(low)} to {say(high)}" if low else f"up to {say(high)}"
        )
        return f"{say(value)} {unit} ({span})"

    @property
    def sentence(self) -> str:
        own = f"on {self.curve.rough_amount(self.examples)}" if self.examples else "untouched"
        own += f" and model-labelled {self.curve.noun}s" * bool(
            self.examples and self.curve.settings.train.pseudo_labels
        )
        sentence = f"{self.curve.name} {own} is as good as {self.against.name} on {self.amount}"
        if flaw := flaw_name(self.against):
            return f"{sentence}, but {self.against.name} is {flaw}."
        is_bound = math.isinf(self.needed.value)
        saved = round(self.needed.low if is_bound else self.needed.value) - (
            self.examples or self.against.sizes[-1].examples
        )
        if saved > 0 and (cost := price(self.against, saved)):
            sentence += f"; the further labels would cost {'more than' if is_bound else 'about'} {wording.money(cost)}"
        return f"{sentence}."


def reference_of(group: list[Curve]) -> Curve:
    """Gives the first of the config that is a curve, else the first that was trained."""
    return max(group, key=lambda curve: min(len(curve.sizes), 2))


def worths(group: list[Curve]) -> list[Worth]:
    """Gives one for each size of the others, and for an untouched model that is its experiment's best."""
    against = reference_of(group)
    if len(against.sizes) < 2 or len(against.champion.totals.sizes) < FEWEST_TO_COMPARE:
        return []
    theirs, ahead, found = _models(against), ForecastSection(against).forecast, []
    for curve in group:
        # Where tuning gave the reference nothing, no amount of labels stands for an untouched model.
        is_rival = curve.champion is curve.baseline and against.champion is not against.baseline
        untouched = {0: [curve.champion.totals]} if is_rival else {}
        ours = _models(curve)
        every = [model for models in (theirs, ours, untouched) for seeds in models.values() for model in seeds]
        if curve is not against and all(model.pairs_with(every[0]) for model in every):
            scatter = Scatter.of(against.measure, theirs, ours)
            found += [
                Worth(curve, against, examples, examples_to_match(seeds, theirs, scatter, ahead))
                for examples, seeds in (untouched | ours).items()
            ]
    return found


def worth_of_champion(curve: Curve, found: list[Worth]) -> Worth | None:
    examples = curve.champion_size.examples if curve.champion_size else 0
    return next((worth for worth in found if worth.curve is curve and worth.examples == examples), None)


def seconds_per_example(model: Model) -> float | None:
    """Gives what scoring took, less loading the model, on the device that it had."""
    examples = sum(count for name, count in model.result.metrics.items() if name.endswith("test_examples"))
    return seconds / examples if (seconds := model.result.scored.get("seconds")) else None


def _models(curve: Curve) -> dict[int, list[Totals]]:
    return {size.examples: [model.totals for model in size.models] for size in curve.sizes}
