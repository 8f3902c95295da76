"""More speakers, or more hours? Experiments that differ only in `data.sample_by`, compared at like amounts."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from snaketune.config.data import GROUPINGS
from snaketune.config.train import TrainConfig
from snaketune.evaluation.comparison import Change, Totals, compare
from snaketune.evaluation.intervals import Estimate
from snaketune.report.analysis.curve import Curve, Model
from snaketune.report.analysis.flaws import flaws_of
from snaketune.utils import wording

_MOST_OF_CORPUS = 0.75
"""Larger samples hold mostly the same rows, however they were drawn."""
_SAME_AMOUNT, _BEYOND_ENDS, _BETWEEN_POINTS = 1.02, 1.25, 2.0
"""How far, as a factor, an amount may be from the other curve's nearest point."""


@dataclass(frozen=True)
class Match:
    """A model against the other experiment's curve of the same seed, read at the model's amount of data."""

    model: Model
    differences: NDArray
    """They are in errors or nats, one for each unit of the test set."""
    reading_error: float
    """The most by which a straight line between two points may miss the curve."""


def which_to_buy(curve: Curve, curves: Sequence[Curve]) -> list[str]:
    """Gives a sentence for each experiment that differs from this one in `sample_by` alone. A pair gets one in all."""
    if curve.settings.data.sample_by == "row":
        return []
    others = [
        other
        for place, other in enumerate(curves)
        if other.settings.data.sample_by == "row" or place < curves.index(curve)
    ]
    return [_sentence(curve, other) for other in others if curve.models and other.models and _are_twins(curve, other)]


def matches(curve: Curve, other: Curve) -> list[Match]:
    corpus = curve.rows_at_hand or max(model.examples for model in curve.models + other.models)
    theirs = _by_seed(other)
    found = (
        _match(model, theirs.get(seed, []))
        for seed, models in _by_seed(curve).items()
        for model in models
        if model.examples <= _MOST_OF_CORPUS * corpus
    )
    return list(filter(None, found))


def gap(found: list[Match]) -> Change:
    """Gives the mean difference. Its interval joins test-set noise, the seeds' and the error of reading a curve."""
    totals = found[0].model.totals
    seeds = sorted({match.model.seed for match in found})
    by_seed = [np.mean([each.differences for each in found if each.model.seed == seed], axis=0) for seed in seeds]
    differences = Totals(totals.measure, np.mean(by_seed, axis=0), totals.sizes)
    on_test_set = compare(differences, Totals(totals.measure, np.zeros(len(totals.sizes)), totals.sizes))
    assert on_test_set
    value, low, high = on_test_set.estimate
    by_luck = 0.0
    if len(seeds) > 1:
        spread = statistics.stdev(float(each.sum() / totals.sizes.sum()) for each in by_seed)
        by_luck = float(stdtrit(len(seeds) - 1, 0.975)) * spread / math.sqrt(len(seeds))
    by_reading = statistics.fmean(match.reading_error for match in found)
    low = value - math.hypot(value - low, by_luck) - by_reading
    high = value + math.hypot(high - value, by_luck) + by_reading
    return Change(Estimate(value, low, high), "unclear" if low <= 0 <= high else on_test_set.verdict)


def _are_twins(curve: Curve, other: Curve) -> bool:
    """They may also differ in their sizes, their seeds and what changes no score."""

    def terms(each: Curve) -> object:
        shared = {"task": True, "data": True, "model": True, "tokenizer": True, "evaluate": True}
        include: dict = shared | {"train": set(TrainConfig.model_fields)}
        return each.settings.model_dump(include=include, exclude={"data": {"sample_by"}, "evaluate": {"prompts"}})

    return curve.settings.data.sample_by != other.settings.data.sample_by and terms(curve) == terms(other)


def _amount(model: Model) -> float:
    """Gives what is paid for. One speaker's clips may be twice as long as another's."""
    return model.sample.get("hours") or model.sample["tokens"]


def _by_seed(curve: Curve) -> dict[int, list[Model]]:
    """Sorts each seed's models by amount. Two shares that end in one group are one training, and count once."""
    seeds: dict[int, dict[float, Model]] = {}
    for model in sorted(curve.models, key=_amount):
        seeds.setdefault(model.seed, {})[_amount(model)] = model
    return {seed: list(models.values()) for seed, models in seeds.items()}


def _match(model: Model, others: list[Model]) -> Match | None:
    others = [other for other in others if other.totals.pairs_with(model.totals)]
    if not others:
        return None
    places = np.log([_amount(other) / _amount(model) for other in others])
    distance = math.exp(np.abs(places).min())
    if len(others) == 1:
        return Match(model, model.totals.amounts - others[0].totals.amounts, 0) if distance <= _SAME_AMOUNT else None
    if distance > (_BETWEEN_POINTS if places[0] <= 0 <= places[-1] else _BEYOND_ENDS):
        return None
    at = int(np.clip(np.searchsorted(places, 0), 1, len(others) - 1))
    below, above, step = others[at - 1].totals, others[at].totals, places[at] - places[at - 1]
    weight = -places[at - 1] / step
    # A line misses a curve by w (1 - w) h^2 f'' / 2, and against log n, floor + a n^-b has f'' <= |f'| for b <= 1.
    reading_error = abs(weight * (1 - weight) * step * (above.value - below.value)) / 2
    return Match(model, model.totals.amounts - (1 - weight) * below.amounts - weight * above.amounts, reading_error)


def _sentence(curve: Curve, other: Curve) -> str:
    ours, theirs = _purchase(curve, other), _purchase(other, curve)
    if not (found := matches(curve, other)):
        return (
            f"Whether to buy {ours} or {theirs} is unknown: {curve.name} and {other.name} share no seed at like "
            f"amounts below {_MOST_OF_CORPUS:.0%} of the corpus. Give both the same seeds and several smaller sizes."
        )
    if flawed := flaws_of([curve, other]):
        return f"Whether to buy {ours} or {theirs} is unknown: {'; '.join(flawed)}."
    change = gap(found)
    value, low, high = (wording.change(amount, curve.metric) for amount in change.estimate)
    if curve.rises:  # The change is that of the wrong answers.
        value, high, low = (wording.change(-amount, curve.metric) for amount in change.estimate)
    unit = " points" * (curve.measure != "loss")
    evidence = (
        f"at like amounts ({_amounts(curve, found)}), the {curve.metric_name} of {curve.name}, which has fewer "
        f"{_groups(curve)}, differs from that of {other.name} by {value}{unit} ({low} to {high})"
    )
    if change.verdict == "unclear":
        advice = " Either will do, so buy the cheaper." if _is_negligible(change, found, curve, other) else ""
        sentence = f"Buying {ours} cannot be told apart from buying {theirs}: {evidence}.{advice}"
    else:
        # What a sample suffers from having few of is what to buy.
        wanted, unwanted = (ours, theirs) if change.verdict == "worse" else (theirs, ours)
        sentence = f"Buy {wanted} rather than {unwanted}: {evidence}."
    return " ".join([sentence, *_caveats(curve, found)])


def _is_negligible(change: Change, found: list[Match], curve: Curve, other: Curve) -> bool:
    """Models that have learnt nothing score alike too."""
    if any(each.beats_baseline is False for each in (curve, other)):
        return False
    # A difference of losses is already a relative one of perplexities.
    scale = 1 if curve.measure == "loss" else statistics.fmean(match.model.totals.value for match in found)
    return max(-change.estimate.low, change.estimate.high) < curve.settings.min_gain * scale


def _caveats(curve: Curve, found: list[Match]) -> list[str]:
    caveats = []
    points = [point for match in found if (point := match.model.result.point)]
    if len({point.seed for point in points if point.percent_sample < 1}) < 2:
        remedy = "seed: [0, 1, 2]" + (
            " with percent_sample" if all(each.percent_sample == 1 for each in points) else ""
        )
        caveats.append(f"This rests on one draw of {_groups(curve)}; {remedy} in both would allow for its luck.")
    if curve.settings.data.sample_by == "speaker" and curve.audit and curve.audit["overlap"].get("speakers"):
        caveats.append("Test speakers are in training too, so this does not show how new speakers fare.")
    return caveats


def _groups(curve: Curve) -> str:
    name = curve.settings.data.sample_by
    return f"{name}s" if name in GROUPINGS else f"values of {name}"


def _purchase(curve: Curve, other: Curve) -> str:
    if curve.settings.data.sample_by != "row":
        return f"more {_groups(curve)}"
    return f"more {'hours' if curve.is_speech else 'text'} from the same {_groups(other)}"


def _amounts(curve: Curve, found: list[Match]) -> str:
    amounts = [_amount(match.model) for match in found]
    ends = [
        wording.duration(3600 * end) if curve.is_speech else wording.roughly(end)
        for end in (min(amounts), max(amounts))
    ]
    return " to ".join(dict.fromkeys(ends)) + (" of speech" if curve.is_speech else " tokens")
