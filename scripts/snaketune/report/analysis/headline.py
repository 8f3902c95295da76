"""What was measured, in sentences: the score, and what the last step along the curve brought."""

from snaketune.evaluation.comparison import Change
from snaketune.evaluation.intervals import Estimate
from snaketune.report.analysis.curve import Curve, Model
from snaketune.utils import wording

_AGAINST_BASELINE = {
    "better": "{way} from {name}'s {}",
    "worse": "worse than {name}'s {}",
    "unclear": "which this test cannot tell from {name}'s {}",
}
_LAST_GAIN = {
    "better": "{improved} it by {}",
    "worse": "{worsened} it by {}",
    "unclear": "made no difference that this test can show",
}


def headline(curve: Curve) -> list[str]:
    return [_score(curve), *(f"{clause}." for clause in (_last_gain(curve), _champion(curve)) if clause)]


def _champion(curve: Curve) -> str:
    """Gives the champion's score as a clause, unless that is the largest size's score."""
    if not curve.sizes or (curve.champion_is_largest and len(curve.sizes[-1].models) == 1):
        return ""
    score = f"{wording.a_score_of(curve.metric)} {_with_interval(curve, curve.now)}"
    return f"Validation chose {curve.name_of(curve.champion)}, which has {score}"


def _with_interval(curve: Curve, estimate: Estimate) -> str:
    facts = curve.test_facts
    value = wording.score(estimate.value, curve.metric)
    if facts["interval_units"] < 2:
        return f"{value} (too little test data for an interval)"
    speakers = facts.get("test_speakers", 0)
    scope = ""
    if curve.is_speech and facts["interval_over"] == "rows":
        scope = ", for this speaker" if speakers == 1 else ", for these speakers"
    return f"{value} (95% interval {wording.span(estimate.low, estimate.high, curve.metric)}{scope})"


def _score(curve: Curve) -> str:
    if not curve.sizes:
        untouched = _with_interval(curve, curve.now)
        subject = "Untouched, the model" if "untouched" in curve.baseline_name else "The commonest class alone"
        return f"{subject} has {wording.a_score_of(curve.metric)} {untouched}."
    largest = curve.sizes[-1]
    trained = _with_interval(curve, largest.score)
    subject = f"{len(largest.models)} models average" if largest.models[1:] else "the model has"
    sentence = f"Trained on {curve.amount(largest)}, {subject} {wording.a_score_of(curve.metric)} {trained}"
    if curve.baseline and largest.against_baseline:
        untouched = wording.score(curve.baseline.score(curve.metric).value, curve.metric)
        way = "up" if curve.rises else "down"
        sentence += ", " + _AGAINST_BASELINE[largest.against_baseline.verdict].format(
            untouched, way=way, name=curve.baseline_name
        )
        if loops := _loops(curve, largest.against_baseline, largest.models, [curve.baseline]):
            sentence += f", since most of that gap comes from {loops}"
    return f"{sentence}."


def _loops(curve: Curve, change: Change, models: list[Model], others: list[Model]) -> str:
    """Says why a gap that looks large is unclear, where repetition loops are the cause."""
    clips = curve.loops_behind(models, others) if change.verdict == "unclear" else 0
    return "a repetition loop on one clip" if clips == 1 else f"repetition loops on {clips:,} clips" * bool(clips)


def _last_gain(curve: Curve) -> str:
    """Gives what the largest size brought over the one before it, as a clause."""
    if not curve.sizes or not (change := curve.sizes[-1].against_smaller):
        return ""
    smaller, largest = curve.sizes[-2:]
    amount = wording.size_of_change(change.estimate.value, curve.metric) + " points" * (curve.measure != "loss")
    sizes = f"{smaller.examples:,} to {wording.counted(largest.examples, curve.noun)}"
    if loops := _loops(curve, change, largest.models, smaller.models):
        return f"Going from {sizes} changed it mostly through {loops}, which proves little"
    improved, worsened = ("raised", "lowered") if curve.rises else ("lowered", "raised")
    return f"Going from {sizes} {_LAST_GAIN[change.verdict].format(amount, improved=improved, worsened=worsened)}"
