"""Scoring answers by `evaluate.metrics`, whichever task or system gave them."""

import runpy
from collections.abc import Callable, Mapping
from functools import cache
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from snaketune.config.metrics import BUILT_IN
from snaketune.evaluation import built_in_metrics
from snaketune.evaluation.comparison import totals_of
from snaketune.evaluation.scores import Scores, ratio_columns, with_bounds
from snaketune.utils.errors import UserError
from snaketune.utils.user_code import as_users_code, file_and_name, function_digest
from snaketune.workflow.params import Scorer

END_OF_REASONING = "</think>"
_ROUNDING = 1e-9
Record = dict[str, Any]


def generated_answer(reference: str, accepted: list[str], hypothesis: str, is_finished: bool) -> Record:
    """Makes an item of a record's `generated`. An `accepted` answer that it matches becomes its reference."""
    reference = next((each for each in accepted if without_reasoning(each) == without_reasoning(hypothesis)), reference)
    return {
        "reference": reference,
        "hypothesis": hypothesis,
        "is_finished": is_finished,
        "reference_normalized": without_reasoning(reference),
        "hypothesis_normalized": without_reasoning(hypothesis),
        "accepted": list(map(without_reasoning, accepted)),
    }


def with_metrics(scores: Scores, scorers: Mapping[str, Scorer]) -> Scores:
    """Adds each one's mean with its interval, and a column to the rows."""
    if not scorers:
        return scores
    rows, metrics = scores.rows, dict(scores.metrics)
    if "answers" not in rows.column_names:
        rows = rows.append_column("answers", pa.repeat(1, len(rows)))
    answers = (rows if scores.answers is None else scores.answers).to_pylist()
    for name, scorer in scorers.items():
        rows = rows.append_column(ratio_columns(name)[0], [_shortfalls(scorer, answers, rows["answers"].to_numpy())])
        metrics |= with_bounds(name, totals_of(rows, name).estimate().complement())
    return Scores(metrics, rows, scores.answers)


def with_shortfalls(records: list[Record], scorer: Scorer) -> list[Record]:
    """Adds their scores to validation's records, so that choosing a champion runs no code of the user's."""
    own = [[each | {"id": record["id"]} for each in record.get("generated") or [record]] for record in records]
    shortfalls = _shortfalls(scorer, [answer for each in own for answer in each], np.array(list(map(len, own))))
    triples = zip(records, own, shortfalls.tolist(), strict=True)
    return [record | {"answers": len(each), "shortfall": shortfall} for record, each, shortfall in triples]


def mean_shortfall(records: list[Record]) -> float:
    return float(np.sort([record["shortfall"] for record in records]).sum()) / sum(each["answers"] for each in records)


def _shortfalls(scorer: Scorer, answers: list[Record], counts: NDArray) -> NDArray:
    """Sums what the answers' scores lack to 1, over runs of `counts` answers."""
    missed = [1 - max(_score(scorer, answer["id"], *pair) for pair in _pairs(answer)) for answer in answers]
    return np.bincount(np.repeat(np.arange(len(counts)), counts), missed, len(counts))


def _pairs(answer: Record) -> list[tuple[str, str]]:
    if "is_finished" not in answer:
        return [(answer["reference"], answer["hypothesis"])]
    references = [answer["reference_normalized"], *answer["accepted"]]
    return [(reference, answer["hypothesis_normalized"]) for reference in references]


def _score(scorer: Scorer, row: str, reference: str, hypothesis: str) -> float:
    function, subject = _function(scorer), f"For the row {row}, the metric {scorer.source}"
    with as_users_code(file_and_name(scorer.source)[0], subject):
        value = function(reference, hypothesis)
    value = value.item() if getattr(value, "ndim", None) == 0 else value
    if not isinstance(value, Real) or not -_ROUNDING <= float(value) <= 1 + _ROUNDING:
        raise UserError(f"{subject} gave {value!r:.60}. It must give a number from 0 to 1, where higher is better.")
    return min(max(float(value), 0.0), 1.0)


@cache
def _function(scorer: Scorer) -> Callable[[str, str], Any]:
    if scorer.source in BUILT_IN:
        return getattr(built_in_metrics, scorer.source)
    if function_digest(scorer.source) != scorer.digest:  # The result would be stored as the earlier code's.
        raise UserError(f"The metric {scorer.source} was edited while this job ran. Run again.")
    file, name = file_and_name(scorer.source)
    with as_users_code(file, f"The metric {scorer.source}"):
        return runpy.run_path(str(file))[name]


def without_reasoning(answer: str) -> str:
    return answer.rpartition(END_OF_REASONING)[2].strip()
