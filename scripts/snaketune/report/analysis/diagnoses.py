"""What is wrong with a result, or limits it, in words. What to do about it is left to the one next step."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean

from snaketune.evaluation.comparison import compare
from snaketune.evaluation.scores import read_rows
from snaketune.report.analysis.curve import Curve, Model, Undertrained
from snaketune.report.analysis.search_range import as_written, edges
from snaketune.report.analysis.spelling import conventions
from snaketune.report.analysis.transcripts import Errors
from snaketune.utils import wording

_MOSTLY_WRONG = 0.6
_DIGIT_SHARE = 0.1
_MUCH_SPELLING = 0.3
_FINE_ENOUGH = 0.02
"""A paired interval within this share of the score shows a flat curve, not a small test set."""


@dataclass(frozen=True)
class Diagnosis:
    title: str
    text: str
    caveat: str = ""
    """A clause for the verdict, where that would mislead without it."""


Found = Iterator[Diagnosis]


def diagnose(curve: Curve) -> list[Diagnosis]:
    checks: list[Callable[[Curve], Found]] = [_worse_than_baseline, _small_test_set]
    if curve.is_speech:
        checks = [_blank_output, _mostly_wrong, _few_voices, *checks, _digits, _spelling, _repetition_loops]
    checks += [
        _cut_answers,
        _forgetting,
        _overfitting,
        _undertrained,
        _best_at_the_edge,
        _mixed_precisions,
        _mixed_versions,
        _unfinished,
        _skipped_checks,
    ]
    return [diagnosis for check in checks for diagnosis in check(curve)]


def _skipped_checks(curve: Curve) -> Found:
    if skipped := (curve.audit or {}).get("skipped_checks"):
        names = wording.listed(skipped)
        yield Diagnosis(
            "Checks were skipped",
            f"data.skip_checks turned off {names}. What they would have found may be in these numbers.",
            f"data.skip_checks turned off {names}",
        )


def _blank_output(curve: Curve) -> Found:
    if blank := [model for model in curve.scored if model.is_blank]:
        cause = " A CTC model emits only blanks early in training."
        yield Diagnosis(
            "Blank output",
            f"Half or more of the test clips get no text at all from {curve.where(blank)}."
            + cause * (blank[-1].examples > 0),
            "the model writes nothing for most clips" * (not curve.models),
        )


def _mostly_wrong(curve: Curve) -> Found:
    if curve.sizes and not curve.rises and curve.sizes[-1].score.low >= _MOSTLY_WRONG:
        name = wording.metric_name(curve.metric)
        cer = fmean(model.score("cer").value for model in curve.sizes[-1].models)
        yield Diagnosis(
            "Not usable yet",
            f"At the largest size the {name} is above {_MOSTLY_WRONG:.0%}, so most of a transcript is wrong. "
            "Insertions can take it past 100%."
            + f" Early progress shows better in the CER, now {cer:.1%}."
            * (curve.metric == "wer"),
        )


def _few_voices(curve: Curve) -> Found:
    if curve.few_voices:
        yield Diagnosis(
            "Few voices in training",
            f"At the largest size {curve.few_voices}. The curve says little about what other voices would bring.",
            curve.few_voices,
        )


def _worse_than_baseline(curve: Curve) -> Found:
    worse = [size for size in curve.sizes if size.is_worse_than_baseline]
    if worse:
        yield Diagnosis(
            "Worse than the baseline" + " at smaller sizes" * (worse[-1] is not curve.sizes[-1]),
            f"{curve.baseline_name.capitalize()} is measurably better than "
            f"{curve.where([size.models[0] for size in worse])}. The usual causes are too high a learning rate, and "
            "test text that is written unlike the training text.",
        )


def _small_test_set(curve: Curve) -> Found:
    facts = curve.test_facts
    steps = [(smaller, size, size.against_smaller) for smaller, size in pairwise(curve.sizes) if size.against_smaller]
    half_widths = sorted(
        (change.estimate.high - change.estimate.low) / 2
        for smaller, size, change in steps
        if change.verdict == "unclear"
        and change.estimate.high - change.estimate.low > 2 * _FINE_ENOUGH * size.totals.value
        and not curve.loops_behind(size.models, smaller.models)
    )
    if not curve.has_tiny_test_set and 2 * len(half_widths) <= len(steps):
        return
    held = wording.counted(facts["test_examples"], f"test {curve.noun}")
    if curve.metric == "perplexity":
        held += f" with {wording.counted(facts['test_targets'], 'scored token')}"
    text = f"{held} can settle little."
    if half_widths:
        hidden = wording.size_of_change(half_widths[len(half_widths) // 2], curve.metric)
        text = (
            f"With {held}, {len(half_widths)} of {wording.counted(len(steps), 'step')} along the curve cannot be "
            f"told from noise, which hides a difference of about {hidden}{' points' * (curve.measure != 'loss')}."
        )
    yield Diagnosis(
        "Test set too small",
        f"{text} Four times as much test data would halve the intervals.",
        f"{held} can settle little" * curve.has_tiny_test_set,
    )


def _digits(curve: Curve) -> Found:
    if not curve.baseline or curve.metric != "wer":
        return
    share = Errors(read_rows(curve.baseline.result.paths.root), "wer").share_from_digits()
    if share >= _DIGIT_SHARE:
        yield Diagnosis(
            "Digits against spelled numbers",
            f"About {share:.0%} of the baseline's errors set digits against words. Training "
            "mends such spelling quickly, so the gain over the baseline overstates how much better the model "
            "hears. To count them as equal, list them in evaluate.replacements.",
            f"about {share:.0%} of the baseline's errors are digits against spelled numbers",
        )


def _spelling(curve: Curve) -> Found:
    models = {"the baseline's": curve.baseline, "the best model's": curve.champion if curve.champion.examples else None}
    shares, caveats = [], []
    for whose, model in models.items():
        errors = Errors(read_rows(model.result.paths.root), curve.error_rate).wrong_stretches() if model else ()
        for found in conventions(errors, by_word=curve.error_rate == "wer"):
            examples = ", ".join(f'"{said}" against "{heard}"' for said, heard in found.examples)
            shares.append(f"About {found.share:.0%} of {whose} errors are {found.name}: {examples}.")
            caveats += [f"about {found.share:.0%} of {whose} errors are {found.name}"] * (found.share >= _MUCH_SPELLING)
    if shares:
        advice = "If such spellings are equally right, evaluate.replacements can map one to the other before counting."
        yield Diagnosis("Spelling conventions", " ".join([*shares, advice]), "".join(caveats[:1]))


def _repetition_loops(curve: Curve) -> Found:
    looping = [model for model in curve.scored if model.result.metrics["capped_hypotheses"]]
    if looping:
        most = max(model.result.metrics["capped_hypotheses"] for model in looping)
        worst = max(looping, key=lambda model: model.result.metrics["insertion_rate"]).result.metrics
        yield Diagnosis(
            "Repetition loops",
            f"For {curve.where(looping)}, the output ran to the length cap on {'up to ' * (most > 1)}"
            f"{wording.counted(most, 'test clip')}. At worst, insertions make "
            f"{100 * worst['insertion_rate']:.1f} points of a WER of {worst['wer']:.1%}, so a few clips can "
            "decide the score. Try evaluate.beams: 5.",
        )


def _cut_answers(curve: Curve) -> Found:
    """A cut answer is a wrong one to exact match, but other scores might have changed with the rest of it."""
    cut = [model for model in curve.scored if model.result.metrics.get("capped_hypotheses")]
    if cut and curve.settings.evaluate.answer_tokens:
        most = max(model.result.metrics["capped_hypotheses"] for model in cut)
        yield Diagnosis(
            "Answers were cut off",
            f"For {curve.where(cut)}, {'up to ' * (most > 1)}{wording.counted(most, 'test answer')} did not end in "
            "time, and counted as far as written. They may be loops. If not, raise evaluate.answer_tokens.",
        )


def _forgetting(curve: Curve) -> Found:
    if not curve.baseline or not curve.sizes:
        return
    for name in sorted(curve.settings.data.extra_tests):
        before, after = (curve.extra_test(models, name) for models in ([curve.baseline], curve.sizes[-1].models))
        change = compare(after, before)
        if change and change.verdict == "worse":
            old, new = (wording.score(curve.in_metric(side.value), curve.metric) for side in (before, after))
            yield Diagnosis(
                "Forgetting",
                f"On the extra test set {name}, {curve.metric_name} {'fell' if curve.rises else 'rose'} from {old} "
                f"untouched to {new} at the largest size. Such data in training, or train.lora, "
                "would limit that.",
                f"the model got worse on the test set {name}",
            )


def _best_at_the_edge(curve: Curve) -> Found:
    for edge in edges(curve):
        yield Diagnosis(
            f"Best {edge.key} at the edge",
            f"For {curve.where(edge.models)}, {edge.clause}, so one beyond {as_written(edge.value)} may be better. "
            f"Try [{', '.join(map(as_written, edge.wider))}].",
            edge.clause,
        )


def _overfitting(curve: Curve) -> Found:
    if curve.train.epochs == "auto":  # It finds the end by going past it.
        return
    if models := [model for model in curve.models if model.training.overfitted]:
        yield Diagnosis(
            "Overfitting",
            f"For {curve.where(models)}, validation loss rose while training loss fell. The best checkpoint "
            "was kept, so the later steps cost only time.",
        )


def _undertrained(curve: Curve) -> Found:
    reasons = [curve.why_undertrained(model) for model in curve.models]
    sentences = [
        f"For {curve.where(models)}, {reason.value}."
        for reason in Undertrained
        if (models := [model for model, its in zip(curve.models, reasons, strict=True) if its is reason])
    ]
    if sentences:
        yield Diagnosis(
            "Undertrained" + " at smaller sizes" * (not curve.undertrained),
            " ".join([*sentences, "Such points understate what their data can give."]),
            curve.undertrained.value if curve.undertrained else "",
        )


def _mixed_precisions(curve: Curve) -> Found:
    """`precision: auto` follows the hardware, and a change of hardware retrains nothing."""
    groups: dict[str, list[Model]] = {}
    for model in curve.models:
        groups.setdefault(model.result.run["precision"], []).append(model)
    if len(groups) > 1:
        used = "; ".join(f"{precision} for {curve.where(models)}" for precision, models in groups.items())
        yield Diagnosis(
            "Trained in different precisions",
            f"Training used {used}. A small step in the curve may come from the precision. "
            "Set train.precision to one of them to train all points alike.",
            f"the points were trained in {wording.listed(sorted(groups))}",
        )


def _mixed_versions(curve: Curve) -> Found:
    records = [record for model in curve.scored for record in (model.result.run, model.result.scored)]
    seen: dict[str, set[str]] = {}
    for record in records:
        for package, version in record.get("versions", {}).items():
            seen.setdefault(package, set()).add(str(version))
    if mixed := [f"{package} {wording.listed(sorted(found))}" for package, found in seen.items() if len(found) > 1]:
        yield Diagnosis(
            "Made by different versions",
            f"These points were made with {'; '.join(mixed)}. A small step in the curve may come from the "
            "software. snakemake -R train evaluate makes them all again.",
        )


def _unfinished(curve: Curve) -> Found:
    if missing := [f"({point})" for point in curve.unfinished]:
        yield Diagnosis(
            "Unfinished points",
            f"The config has {wording.counted(len(missing), 'point')} without a result: {wording.listed(missing)}.",
        )
