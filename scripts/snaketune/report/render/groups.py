"""`groups.csv`, and the page's tables of the same."""

from dataclasses import dataclass
from typing import Any

from snaketune.config.sweep import plain
from snaketune.report.analysis.curve import Curve, Model
from snaketune.report.analysis.groups import Groups, GroupScore
from snaketune.report.render.predictions import as_text
from snaketune.utils import wording
from snaketune.utils.files import write_csv

COLUMNS = [
    *("external", "dataset_size", "percent_sample", "seed", "train_examples"),
    *("column", "group", "clips", "speakers", "metric", "value", "low", "high"),
]
_SHOWN = 12


@dataclass(frozen=True)
class GroupRow:
    name: str
    scores: list[GroupScore]
    """The best model's comes first."""
    is_worse: bool


@dataclass(frozen=True)
class GroupTable:
    column: str
    systems: list[str]
    rows: list[GroupRow]
    """The worst comes first."""
    hidden: int


def write_groups(curve: Curve) -> None:
    assert curve.test_groups
    systems = [(model.result.paths.root, _place(model)) for model in curve.scored]
    systems += [(curve.paths.external / name, {"external": as_text(name)}) for name in curve.external]
    rows = []
    for folder, place in systems:
        groups = Groups(curve.test_groups, folder, curve.metric)
        for column in curve.settings.evaluate.by:
            for name in groups.names(column):
                score = groups.score(column, name)
                group = {"column": as_text(column), "group": as_text(name), "metric": curve.metric}
                counts = {"clips": score.rows, "speakers": score.speakers or None}
                rows.append(place | group | counts | score.estimate._asdict())
    write_csv(curve.paths.groups, COLUMNS, rows)


def _place(model: Model) -> dict[str, Any]:
    if not (point := model.result.point):
        return {"percent_sample": 0, "train_examples": 0}
    sweep = {"dataset_size": point.dataset_size, "percent_sample": plain(point.percent_sample), "seed": point.seed}
    return sweep | {"train_examples": model.examples}


def group_tables(curve: Curve) -> list[GroupTable]:
    """Gives the best model beside the baseline and the other systems."""
    if not curve.test_groups:
        return []
    tuned = curve.champion if curve.champion.examples else None
    folders = [(wording.counted(tuned.examples, curve.noun), tuned.result.paths.root)] if tuned else []
    folders += [("Baseline", curve.baseline.result.paths.root)] if curve.baseline else []
    folders += [(name, curve.paths.external / name) for name in curve.external]
    best, *_ = systems = [Groups(curve.test_groups, folder, curve.metric) for _, folder in folders]
    tables = []
    for column in curve.settings.evaluate.by:
        names = best.names(column)
        rows = [
            GroupRow(name, [each.score(column, name) for each in systems], best.is_worse_than_the_rest(column, name))
            for name in names
        ]
        shown = [row for place, row in enumerate(rows) if place < _SHOWN or row.is_worse]
        shown.sort(key=lambda row: -curve.in_measure(row.scores[0].estimate.value))
        tables.append(GroupTable(column, [name for name, _ in folders], shown, len(rows) - len(shown)))
    return tables
