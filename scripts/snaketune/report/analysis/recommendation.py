"""The one experiment to go on with, of those that share a test set. Validation chooses it."""

from dataclasses import dataclass
from typing import Any

import pyarrow.parquet as pq

from snaketune.evaluation.champion import read_validation_totals
from snaketune.evaluation.comparison import Totals
from snaketune.evaluation.worth import Scatter, is_measurably_better
from snaketune.report.analysis.amounts import price
from snaketune.report.analysis.curve import Curve, Model
from snaketune.report.analysis.flaws import flaws_of
from snaketune.report.analysis.forecast_section import ForecastSection
from snaketune.report.analysis.next_step import NextStep, next_step
from snaketune.report.analysis.verdict import decide
from snaketune.report.analysis.worth import Worth, reference_of, worth_of_champion
from snaketune.store.rows import Rows
from snaketune.utils import wording
from snaketune.workflow.migrations.scores import differ_beyond_interval, lacks_records

_STRONGER = {
    "openai/whisper-tiny": "openai/whisper-base",
    "openai/whisper-base": "openai/whisper-small",
    "openai/whisper-small": "openai/whisper-large-v3-turbo",
    "openai/whisper-medium": "openai/whisper-large-v3",
    "facebook/wav2vec2-base": "facebook/wav2vec2-large-lv60",
    "facebook/wav2vec2-xls-r-300m": "facebook/wav2vec2-xls-r-1b",
    "distilbert/distilbert-base-uncased": "FacebookAI/roberta-base",
    "FacebookAI/roberta-base": "FacebookAI/roberta-large",
    "FacebookAI/xlm-roberta-base": "FacebookAI/xlm-roberta-large",
    "google/flan-t5-small": "google/flan-t5-base",
    "HuggingFaceTB/SmolLM2-135M-Instruct": "HuggingFaceTB/SmolLM2-360M-Instruct",
}


@dataclass(frozen=True)
class Recommendation:
    curve: Curve
    among: list[Curve]
    choice: str
    evidence: list[str]
    next_step: NextStep

    def as_json(self) -> dict[str, Any]:
        summary = " ".join([self.choice, *self.evidence])
        return {"experiment": self.curve.name, "summary": summary, "next_step": str(self.next_step)}


def recommend(group: list[Curve], found: list[Worth]) -> Recommendation | None:
    """The reference stays unless another is measurably better. None if none has its validation rows."""
    reference = reference_of(group)
    if not (ids := _validation_ids(reference)):
        return None
    # Another way of sampling is a question of its own, and not a model to change to.
    alike = (curve for curve in group if curve.settings.data.sample_by == reference.settings.data.sample_by)
    challengers = [curve for curve in alike if curve is not reference and _validation_ids(curve) == ids]
    if not challengers:
        return None
    better = [curve for curve in challengers if _beats(curve, reference, len(challengers))]
    best = min(better, key=lambda curve: curve.champion.result.rank[0], default=reference)
    model = best.name_of(best.champion)
    score = f"Its test {best.metric_name} is {best.say(best.now.value)}"
    if better:
        choice = f"Use {best.name} ({model}): on validation it is measurably better than {reference.name}."
        evidence = [f"{score}, against {best.say(reference.now.value)}."]
        evidence += [worth.sentence] if (worth := worth_of_champion(best, found)) else []
    else:
        others = wording.listed([curve.name for curve in challengers]) + (" are" if challengers[1:] else " is")
        choice = f"Stay with {best.name} ({model}): on validation {others} not measurably better."
        evidence = [f"{score}."]
    if flawed := flaws_of([reference, *challengers]):
        evidence.append(f"That may change with other training settings: {'; '.join(flawed)}.")
    step = next_step(section := ForecastSection(best), decide(section))
    if cost := price(best, step.new_examples) if step.new_examples else None:
        step = NextStep(f"{step.action} Those labels cost about {wording.money(cost)}.", step.settings)
    return Recommendation(best, [reference, *challengers], choice, evidence, step)


def _validation_ids(curve: Curve) -> set[str]:
    if curve.champion.validation is None:
        return set()
    if (file := curve.paths.rows("validation")).exists():
        rows = Rows(file)
        return set(rows.take(range(len(rows)), ["id"])["id"].to_pylist())
    file = curve.champion.result.paths.validation_records
    return set(pq.read_table(file, columns=["id"])["id"].to_pylist()) if file.exists() else set()


def _beats(curve: Curve, reference: Curve, challengers: int) -> bool:
    if lacks_records(*(model.result for each in (curve, reference) for model in (each.champion, *each.models))):
        ours, theirs = curve.champion.result, reference.champion.result
        return ours.rank[0] < theirs.rank[0] and differ_beyond_interval(theirs, ours, reference.results)

    def totals(model: Model) -> Totals:
        return read_validation_totals(model.result, curve.metric)

    sides, curves, luck = [], [], 0.0
    for each in (curve, reference):
        curves.append({size.examples: list(map(totals, size.models)) for size in each.sizes})
        # All seeds of the champion's size, since the best of them is lucky.
        size = each.champion_size
        sides.append(curves[-1][size.examples] if size else [totals(each.champion)])
        luck += 1 / len(size.models) if size else 0
    return is_measurably_better(sides[0], sides[1], Scatter.of(curve.measure, *curves), luck, challengers)


def comparison_to_try(curve: Curve) -> NextStep | None:
    """Proposes a rival for an experiment that has none. Of all changes, a stronger model is most often worth most."""
    name = curve.settings.model.pretrained
    if not name or not curve.sizes:
        return None
    if curve.metric == "perplexity":  # Another model may count other tokens.
        return NextStep(
            "To see what a public corpus is worth in rows of yours, add this experiment.",
            {f"{curve.name}-public": {"extends": curve.name, "data": {"always": "PUBLIC_CORPUS"}}},
        )
    return NextStep(
        "To see what a stronger model is worth in labels, add this experiment.",
        {f"{curve.name}-stronger": {"extends": curve.name, "model": _STRONGER.get(name, "STRONGER_MODEL")}},
    )
