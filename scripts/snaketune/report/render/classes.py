"""`classes.csv`, and the page's table of the same: how the best model does on each class."""

from snaketune.evaluation.classes import ClassScore, by_class
from snaketune.evaluation.scores import read_rows
from snaketune.report.analysis.curve import Curve
from snaketune.report.render.predictions import as_text
from snaketune.utils.files import write_csv

COLUMNS = ["class", "train_rows", "test_rows", "precision", "recall", "f1", "missed", "taken_for", "times"]


def class_scores(curve: Curve) -> list[ClassScore]:
    if curve.settings.task != "text_classification":
        return []
    best = curve.champion.result
    return by_class(read_rows(best.paths.root, ["reference", "hypothesis"]), best.run.get("classes", {}))


def write_classes(curve: Curve, scores: list[ClassScore]) -> None:
    rows = []
    for each in scores:
        other, times = each.taken_for[0] if each.taken_for else ("", 0)
        figures = each.train_rows, each.test_rows, each.precision, each.recall, each.f1, each.missed
        rows.append([as_text(each.name), *figures, as_text(other), times])
    write_csv(curve.paths.classes, COLUMNS, rows)
