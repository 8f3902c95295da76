"""The rows of the page's tables, and of the CSV files behind its charts."""

import csv
import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from snaketune.evaluation.comparison import Change, compare
from snaketune.evaluation.forecast.bands import HORIZON
from snaketune.report.analysis.curve import Curve, Model, Size
from snaketune.report.analysis.forecast_section import ForecastSection
from snaketune.report.analysis.spending import paid_seconds
from snaketune.report.render import provenance
from snaketune.report.render.predictions import as_text
from snaketune.utils import wording

_SPOTLIGHTS = 4
_FURTHER_METRICS = {
    "wer": "WER",
    "cer": "CER",
    "wer_greedy": "WER without the language model",
    "cer_greedy": "CER without the language model",
    "long_form_wer": "WER of whole recordings",
    "long_form_cer": "CER of whole recordings",
    "wer_raw": "WER with case and punctuation",
    "substitution_rate": "Substituted words",
    "deletion_rate": "Deleted words",
    "insertion_rate": "Inserted words",
    "accuracy": "Accuracy",
    "macro_f1": "Macro F1",
    "exact_match": "Exact match",
    "perplexity": "Perplexity",
    "loss": "Loss (nats a token)",
    "bits_per_byte": "Bits per byte",
    "token_accuracy": "Token accuracy",
}


@dataclass(frozen=True)
class PointRow:
    model: Model
    against_baseline: Change | None
    against_smaller: Change | None


def point_rows(curve: Curve) -> list[PointRow]:
    """Compares each point with the next smaller one: of its own seed if there is one, whose sample it contains."""
    rows = []
    for smaller, size in zip([None, *curve.sizes], curve.sizes, strict=False):
        by_seed = {model.seed: model.totals for model in smaller.models} if smaller else {}
        for model in size.models:
            if len(size.models) == 1 and len(by_seed) <= 1:
                rows.append(PointRow(model, size.against_baseline, size.against_smaller))
                continue
            step = compare(model.totals, by_seed.get(model.seed, smaller.totals)) if smaller else None
            rows.append(PointRow(model, curve.against_baseline(model.totals), step))
    return rows


def seed_range(curve: Curve, size: Size) -> tuple[float, float]:
    scores = [model.score(curve.metric).value for model in size.models]
    return min(scores), max(scores)


def training_seconds(curve: Curve) -> list[float]:
    """Gives each size's time, with all its seeds, trials and pilots."""
    paid = paid_seconds([model.result for model in curve.models])
    return [sum(paid[model.result.point] for model in size.models) for size in curve.sizes]


def spread_over(items: list[Any], count: int) -> list[Any]:
    """Gives at most `count` of them, evenly spaced, with the first and the last."""
    if len(items) <= count:
        return items
    return [items[round(place * (len(items) - 1) / (count - 1))] for place in range(count)]


def best_of(size: Size) -> Model:
    return min(size.models, key=lambda model: model.result.rank)


def spotlights(curve: Curve) -> list[Model]:
    """Gives the few models that are shown side by side."""
    trained = [best_of(size) for size in spread_over(curve.sizes, _SPOTLIGHTS - bool(curve.baseline))]
    return [model for model in (curve.baseline, *trained) if model]


def further_metrics(curve: Curve) -> dict[str, str]:
    """Names the metrics that all of the spotlights have."""
    shown = [model.result.metrics for model in spotlights(curve)]
    names = {name: wording.metric_name(name) for name in curve.settings.evaluate.metrics} | _FURTHER_METRICS
    return {key: name for key, name in names.items() if all(key in metrics for metrics in shown)}


def prompt_outputs(curve: Curve) -> dict[str, list[tuple[Model, list[str]]]]:
    outputs: dict[str, list[tuple[Model, list[str]]]] = {}
    for model in spotlights(curve):
        for entry in model.result.scored.get("prompts") or []:
            outputs.setdefault(entry["prompt"], []).append((model, entry["outputs"]))
    return outputs


def curves_as_csv(sections: Sequence[ForecastSection]) -> str:
    writer = csv.writer(file := io.StringIO(), lineterminator="\n")
    writer.writerow(["experiment", "kind", "examples", "metric", "value", "low", "high", "note"])
    for section in sections:
        curve = section.curve
        rows = [("baseline", 0, curve.baseline.score(curve.metric))] if curve.baseline else []
        rows += [(f"external {name}", 0, curve.as_score(totals.estimate())) for name, totals in curve.external.items()]
        rows += [("measured", size.examples, size.score) for size in curve.sizes]
        rows += [("greedy", size.examples, score) for size in curve.sizes if (score := curve.greedy(size))]
        rows += [("forecast", n * curve.sizes[-1].examples, score) for n in (2, HORIZON) if (score := section.at(n))]
        note = as_text(provenance.caption([curve]))
        for kind, examples, score in rows:
            writer.writerow([as_text(curve.name), kind, examples, curve.metric, *(f"{n:.6g}" for n in score), note])
    return file.getvalue()


def losses_as_csv(models: Sequence[Model]) -> str:
    rows = (
        f"{model.examples},{series},{step:.10g},{value:.6g}\n"
        for model in models
        for series in ("train_loss", "validation_loss", "validation_errors", "validation_token_errors")
        for step, value in getattr(model.training, series)
    )
    return "examples,series,step,value\n" + "".join(rows)
