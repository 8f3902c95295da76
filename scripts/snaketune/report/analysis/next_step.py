"""The one thing to do next, with the lines of config that do it."""

import math
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

import yaml

from snaketune.evaluation.forecast.bands import HORIZON, Withheld
from snaketune.evaluation.intervals import Z_95
from snaketune.report.analysis.curve import Curve
from snaketune.report.analysis.forecast_section import ForecastSection
from snaketune.report.analysis.search_range import Edge, as_written, edges, limiting_edge
from snaketune.report.analysis.verdict import Reason, Verdict
from snaketune.utils import wording

_WORTH_MEASURING = 1.4
"""The corpus over the largest size."""
_ENOUGH_SIZES, _ENOUGH_SEEDS = 5, 3
_LONGER, _USUAL_PATIENCE = 3, 4
_LARGER_TEST_SET, _SMALLEST_TEST_SET = 4, 100


@dataclass(frozen=True)
class NextStep:
    action: str
    """It is in whole sentences."""
    settings: dict[str, Any] = field(default_factory=dict)
    """These are to be merged into the experiment's."""
    new_examples: int = 0
    """How many it asks to have labelled."""

    @property
    def config(self) -> str:
        return yaml.safe_dump(self.settings, default_flow_style=None, width=1000).strip() if self.settings else ""

    def __str__(self) -> str:
        return f"{self.action}\n{self.config}".strip()


def next_step(section: ForecastSection, verdict: Verdict) -> NextStep:
    """It removes the reason for an `unknown`. What is at hand comes before what must be bought."""
    curve, ground = section.curve, verdict.ground
    if ground is Reason.TARGET_MET:
        return NextStep("Stop collecting, and use the model.")
    if ground is Reason.TARGET_MET_UNTOUCHED:
        return NextStep("Stop collecting, and use the pretrained model as it is.")
    if ground is Reason.UNDERTRAINED:
        return _longer_training(curve)
    if ground is Reason.UNTUNED and (edge := limiting_edge(curve)):
        return _longer_list(edge)
    if curve.unfinished:
        return NextStep(f"Run the workflow again to finish {wording.counted(len(curve.unfinished), 'point')}.")
    if ground is Reason.TARGET_UNCONFIRMED:
        return _larger_test_set(curve)
    if ground is Reason.NO_FORECAST and section.withheld:
        return _towards_a_forecast(curve, section.withheld)
    if ground is Reason.NO_BETTER_THAN_BASELINE:
        return _past_the_baseline(curve)
    if ground is Reason.UNEVEN:
        return _more_seeds(curve) or _larger_test_set(curve)
    if ground is Reason.FEW_VOICES:
        return _new_voices(curve)
    if _has_rows_to_spare(curve):
        return _rest_of_corpus(curve)
    if ground is Reason.FLAT:
        return NextStep("Spend on a stronger model or on other kinds of data, not on more of the same.")
    return _narrower_band(section) if ground is Reason.WIDE_BAND else _collect(section)


def _has_rows_to_spare(curve: Curve) -> bool:
    return curve.rows_at_hand >= _WORTH_MEASURING * curve.sizes[-1].examples


def _past_the_baseline(curve: Curve) -> NextStep:
    if curve.sizes[-1].is_worse_than_baseline:
        return _other_learning_rate(curve)
    if _has_rows_to_spare(curve):
        return _rest_of_corpus(curve)
    return _larger_test_set(curve) if curve.has_tiny_test_set else _other_learning_rate(curve)


def _new_voices(curve: Curve) -> NextStep:
    in_corpus = curve.audit["splits"].get("train", {}).get("speakers") if curve.audit else 0
    if _has_rows_to_spare(curve) and (in_corpus or 0) > curve.sizes[-1].mean_of_sample("speakers"):
        return _rest_of_corpus(curve)
    return NextStep(f"Record new speakers before more hours of the same ones: {curve.few_voices}.")


def _towards_a_forecast(curve: Curve, withheld: Withheld) -> NextStep:
    if withheld is Withheld.MIXED_TEST_SETS:
        return NextStep("Score the points again with snakemake -R evaluate.")
    if withheld is Withheld.SMALL_TEST_SET:
        return _larger_test_set(curve)
    return _other_learning_rate(curve) if withheld is Withheld.RISING else _more_sizes(curve)


def _narrower_band(section: ForecastSection) -> NextStep:
    curve = section.curve
    assert section.forecast
    # A perplexity moves by the loss times the loss's relative change.
    scale = curve.sizes[-1].totals.value if curve.measure == "loss" else 1
    if Z_95 * math.sqrt(2) * section.forecast.measured.paired_error * scale > curve.settings.min_gain:
        return _larger_test_set(curve)
    if len(curve.sizes) < _ENOUGH_SIZES:
        return _more_sizes(curve)
    return _more_seeds(curve) or _collect(section)


def _more_seeds(curve: Curve) -> NextStep | None:
    if len(seeds := curve.settings.seed) >= _ENOUGH_SEEDS:
        return None
    unused = [seed for seed in range(_ENOUGH_SEEDS) if seed not in seeds]
    return NextStep("Train more seeds, to tell the curve from luck.", {"seed": [*seeds, *unused][:_ENOUGH_SEEDS]})


def _collect(section: ForecastSection) -> NextStep:
    curve, largest = section.curve, section.curve.sizes[-1].examples
    needed, target = section.needed, curve.settings.target
    # The little that a target within the score's own noise seems to need could not be told from nothing.
    is_near = target and curve.sizes[-1].score.low <= target <= curve.sizes[-1].score.high
    amount = needed and (needed.high if is_near else needed.expected)
    wanted = amount if amount and amount > largest else 2 * largest
    if wanted <= curve.rows_at_hand:
        return _rest_of_corpus(curve)
    if curve.has_unread_rows and (cap := curve.settings.data.max_rows):
        action = "Read more of the corpus before collecting anything: data.max_rows left some of it out."
        return NextStep(action, {"data": {"max_rows": math.ceil(cap * wanted / largest)}} | _sweep_up_to(curve, "all"))
    if curve.few_voices:
        return _new_voices(curve)
    more = wanted - max(largest, curve.rows_at_hand)
    action = f"Add about {curve.rough_amount(more)} to the corpus, and run again."
    action += " `snakemake to_label` lists what to label." * bool(curve.settings.data.unlabelled)
    return NextStep(action, _sweep_up_to(curve, "all"), more)


def _rest_of_corpus(curve: Curve) -> NextStep:
    furthest, held = HORIZON * curve.sizes[-1].examples, curve.rows_at_hand
    return NextStep(
        f"Use more of the corpus before collecting anything: it holds {held:,} training {curve.noun}s, "
        f"and the largest size has {curve.sizes[-1].examples:,}.",
        _sweep_up_to(curve, "all" if held <= 2 * furthest else furthest),
    )


def _sweep_up_to(curve: Curve, size: str | int) -> dict[str, Any]:
    """Only adds to the lists, so that no finished point is lost."""
    sizes, shares = curve.settings.dataset_size, curve.settings.percent_sample
    settings: dict[str, Any] = {}
    if "all" not in sizes:
        settings["dataset_size"] = [*(int(each) if each.isdigit() else each for each in sizes), size]
    elif size != "all":
        return {"percent_sample": _numbers([*shares, Decimal(f"{int(size) / curve.rows_at_hand:.2g}")])}
    if max(shares) < 1:
        settings["percent_sample"] = _numbers([*shares, Decimal(1)])
    return settings


def _more_sizes(curve: Curve) -> NextStep:
    source, shares = curve.settings.data.source, curve.settings.percent_sample
    if not source.whole and not source.train:
        return NextStep("Add training rows to data.source, and train on several sizes of them.")
    halvings = min(_ENOUGH_SIZES, curve.sizes[-1].examples.bit_length()) if curve.sizes else _ENOUGH_SIZES
    halves = [(max(shares) or Decimal(1)) / 2**count for count in range(halvings)]
    return NextStep("Train on more sizes; the small ones are cheap.", {"percent_sample": _numbers([*shares, *halves])})


def _numbers(shares: list[Decimal]) -> list[float]:
    return [1 if share == 1 else float(share) for share in sorted(set(shares)) if share]


def _longer_training(curve: Curve) -> NextStep:
    model = next(model for model in reversed(curve.models) if curve.why_undertrained(model))
    train = curve.train_of(model)
    length: dict[str, Any]
    if train.epochs != "auto":
        length = {"epochs": "auto", "steps": None} if train.steps else {"epochs": "auto"}
    elif model.result.run["stopped_early"]:
        length = {"patience": _LONGER * (train.patience or _USUAL_PATIENCE)}
    else:
        length = {"max_epochs": math.ceil(_LONGER * train.max_epochs)}
    return NextStep("Train longer, so that the curve shows what the data can give.", {"train": length})


def _longer_list(edge: Edge) -> NextStep:
    way = "below" if edge.side == "lowest" else "above"
    return NextStep(f"Try train.{edge.key} {way} {as_written(edge.value)} too.", {"train": {edge.key: edge.wider}})


def _other_learning_rate(curve: Curve) -> NextStep:
    if edge := next((edge for edge in edges(curve) if edge.key == "learning_rate"), None):
        return _longer_list(edge)
    tried = curve.settings.listed.get("learning_rate", [curve.train.learning_rate])
    rates = [rate for rate in tried if rate != "auto"]
    # Two, since the better of two rates is always at an edge.
    lower = [float(f"{min(rates) / times:.1g}") for times in (10, 3)]
    return NextStep(
        "Try lower learning rates, once you have checked that training and test text are written alike.",
        {"train": {"learning_rate": [*lower, *rates]}},
    )


def _larger_test_set(curve: Curve) -> NextStep:
    wanted = max(_LARGER_TEST_SET * curve.test_facts["test_examples"], _SMALLEST_TEST_SET)
    action = f"Score on about {wanted:,} test {curve.noun}s, to narrow the intervals"
    if splits := curve.settings.data.splits:
        return NextStep(f"{action}. List more rows as test in {splits}: new ones, so that no point is trained again.")
    left = curve.rows_at_hand - (wanted - curve.test_facts["test_examples"])
    asked = max(
        (curve.examples_in(size) for size in curve.settings.dataset_size if size[0].isdigit() and curve.sizes),
        default=0,
    )
    if not curve.settings.data.source.test and (curve.rows_at_hand < 2 * wanted or left < asked):
        return NextStep(f"{action}. The corpus has too few to spare, so they must be collected.")
    return NextStep(f"{action}. If a given test split has fewer, collect the rest.", {"data": {"test_size": wanted}})
