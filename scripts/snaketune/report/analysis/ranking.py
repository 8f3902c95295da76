"""Experiments that share a test set, ranked on validation."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from pyarrow import csv

from snaketune.evaluation.comparison import Change, compare
from snaketune.evaluation.scores import read_rows
from snaketune.report.analysis.curve import Curve
from snaketune.report.analysis.flaws import flaws_of
from snaketune.report.analysis.recommendation import Recommendation, recommend
from snaketune.report.analysis.sampling import which_to_buy
from snaketune.report.analysis.worth import Worth, worth_of_champion, worths
from snaketune.utils import wording
from snaketune.utils.digests import digest_json
from snaketune.utils.files import read_json_if_whole


@dataclass(frozen=True)
class Contest:
    entries: list[tuple[Curve, Change | None]]
    """Each curve comes with its champion's change against the first's."""
    verdict: str
    worths: list[Worth]
    recommendation: Recommendation | None

    def worth_of(self, curve: Curve) -> Worth | None:
        return worth_of_champion(curve, self.worths)


def contests(curves: list[Curve]) -> list[Contest]:
    groups = defaultdict(list)
    for curve in curves:
        groups[_terms(curve)].append(curve)
    return [_contest(group) for group in groups.values() if len(group) > 1]


def incomparable(curves: list[Curve]) -> list[list[Curve]]:
    """Finds language models of one corpus whose perplexities count different things."""
    groups = defaultdict(list)
    for curve in curves:
        if curve.metric == "perplexity":
            groups[curve.settings.task, _corpus(curve)].append(curve)
    return [group for group in groups.values() if len({_terms(curve) for curve in group}) > 1]


def _corpus(curve: Curve) -> tuple[str | None, str]:
    data = curve.settings.data
    split = data.model_dump_json(include={"source", "seed", "split_by", "validation_size", "test_size"})
    return curve.champion.result.scored["inputs"]["corpus"], split


def _terms(curve: Curve) -> tuple[str | None, ...]:
    """Gives all that must be equal for two scores to mean the same."""
    metric = f"{curve.metric} {curve.settings.evaluate.metrics.get(curve.metric)}"
    if curve.is_speech:
        # The recorded hash covers the labels, which differ between Whisper and CTC for the same clips.
        clips = read_rows(curve.champion.result.paths.root, ["id", "seconds", "reference"])
        spelling = digest_json([curve.settings.evaluate.normalizer, curve.settings.evaluate.replacements])
        return digest_json(clips.to_pydict()), metric, spelling
    scored = curve.champion.result.scored
    if curve.rises:  # Answers compare whatever their tokens.
        rows = _references(curve.champion.result.paths.root)
        if read_json_if_whole(curve.paths.corpus_facts).get("has_accepted_answers"):
            # A row's reference is then whichever of its answers the model gave.
            return metric, digest_json([id_ for id_, _ in rows]), curve.settings.data.source.model_dump_json()
        return metric, digest_json(rows)
    return scored["test_hashes"]["test"], curve.settings.task, scored["tokenizer_hash"]


def _references(scored: Path) -> list[tuple[str, str]]:
    names = ["id", "reference"]
    columns = csv.ConvertOptions(include_columns=names, column_types=dict.fromkeys(names, "string"))
    lines = csv.ParseOptions(newlines_in_values=True)
    table = csv.read_csv(scored / "predictions.csv", parse_options=lines, convert_options=columns)
    return sorted(zip(*table.to_pydict().values(), strict=True))


def _contest(curves: list[Curve]) -> Contest:
    trained = [curve for curve in curves if curve.champion.validation is not None]
    found = worths(curves)
    recommendation = recommend(curves, found)
    # Two speech tasks encode the same validation clips differently, so their hashes can differ.
    one_validation_set = 1 in (
        len({curve.models[-1].result.run["validation_hash"] if curve.models else curve.name for curve in trained}),
        len({_corpus(curve) for curve in trained}),
    )
    is_ranked = len(trained) > 1 and (
        one_validation_set or bool(recommendation and recommendation.among[len(trained) - 1 :])
    )
    if is_ranked:
        trained.sort(key=lambda curve: curve.champion.result.rank[0])
    first, *others = [*trained, *(curve for curve in curves if curve not in trained)]
    changes = [compare(curve.champion.totals, first.champion.totals) for curve in others]

    def named(verdict: str) -> str:
        pairs = zip(others, changes, strict=True)
        return wording.listed([curve.name for curve, change in pairs if change and change.verdict == verdict])

    findings = [
        template.format(names)
        for verdict, template in (
            ("worse", "it is measurably better than {}"),
            ("unclear", "it cannot be told from {}"),
            ("better", "it is measurably worse than {}"),
        )
        if (names := named(verdict))
    ]
    opening = (
        f"{first.name} ranks first on validation."
        if is_ranked
        else f"These share no validation score, so they are not ranked; {first.name} is the reference."
    )
    if is_ranked and trained[0].champion.validation == trained[1].champion.validation:
        opening = f"{first.name} ties with {trained[1].name} on validation."
    closing = f" On the shared test set {wording.listed(findings)}." if findings else ""
    if flawed := flaws_of(curves):
        closing += f" That may change with other training settings: {'; '.join(flawed)}."
    advice = [sentence for curve in curves for sentence in which_to_buy(curve, curves)]
    # Their best points may well be one training, on the whole corpus, so the ranking says less than this.
    return Contest(
        [(first, None), *zip(others, changes, strict=True)],
        " ".join([*advice, opening + closing]),
        found,
        recommendation,
    )
