"""Scores of a classifier's answers."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from snaketune.evaluation.comparison import totals_of
from snaketune.evaluation.scores import Scores, with_bounds

METRICS = ("accuracy", "macro_f1")


def score_classes(records: pa.Table) -> Scores:
    """Scores `records` that have `id`, `reference` and `hypothesis`."""
    rows = records.select(["id", "reference", "hypothesis"]).sort_by("id")
    is_wrong = np.not_equal(*(np.asarray(rows[name]) for name in ("reference", "hypothesis")))
    more = {"unit": np.arange(len(rows)), "answers": np.ones(len(rows), int), "accuracy_shortfall": is_wrong * 1.0}
    more |= {f"{name}_normalized": rows[name] for name in ("reference", "hypothesis")}
    rows = pa.table({name: rows[name] for name in rows.column_names} | more)
    metrics: dict[str, Any] = {}
    for name in METRICS:
        metrics |= with_bounds(name, totals_of(rows, name).estimate().complement())
    counts = dict.fromkeys(("test_examples", "test_answers", "interval_units"), len(rows))
    return Scores(metrics | counts | {"interval_over": "rows"}, rows)


def class_shortfalls(records: list[dict[str, Any]]) -> dict[str, float]:
    """Gives what each metric lacks to 1, for validation."""
    metrics = score_classes(pa.Table.from_pylist(records)).metrics
    return {f"{name}_shortfall": 1 - metrics[name] for name in METRICS}


@dataclass(frozen=True)
class ClassScore:
    name: str
    train_rows: int
    test_rows: int
    precision: float | None
    """It is None for a class that was never the answer."""
    recall: float | None
    f1: float
    missed: int
    taken_for: list[tuple[str, int]]
    """The wrong answers to its rows, the commonest first."""

    @property
    def need(self) -> float:
        """If errors fall as a power of a class's rows, one more label mends errors in proportion to this."""
        return self.missed / (self.train_rows + 1)


def by_class(rows: pa.Table, train_rows: Mapping[str, int]) -> list[ClassScore]:
    """The classes that most need labels come first."""
    references, hypotheses = (rows[name].to_pylist() for name in ("reference", "hypothesis"))
    wanted, given = Counter(references), Counter(hypotheses)
    answers: dict[str, Counter[str]] = {name: Counter() for name in sorted(wanted | given)}
    for reference, hypothesis in sorted(zip(references, hypotheses, strict=True)):
        answers[reference][hypothesis] += 1
    scores = []
    for name, own in answers.items():
        right, tested, said = own.pop(name, 0), wanted[name], given[name]
        precision, recall = (right / count if count else None for count in (said, tested))
        figures = precision, recall, 2 * right / (tested + said), tested - right
        scores.append(ClassScore(name, train_rows.get(name, 0), tested, *figures, own.most_common()))
    return sorted(scores, key=lambda score: -score.need)
