"""The verdicts, the table and the warnings that end a run. Light on imports, since the Snakefile needs it."""

import csv
import shutil
import sys
import textwrap
from collections.abc import Iterable
from decimal import Decimal
from itertools import groupby
from pathlib import Path
from typing import Any

from snaketune.store.problems import gathered_warnings
from snaketune.utils import wording
from snaketune.utils.files import read_json
from snaketune.workflow.migrations.overview import read_forecast, with_total_seconds
from snaketune.workflow.paths import REPORT, SUMMARY, ExperimentPaths

_HEADER = ["experiment", "size", "sample", "seed", "examples", "metric", "test", "95% interval", "time"]
_ROWS_PER_EXPERIMENT = 20
_WIDEST = 120


def print_verdicts(experiments: Iterable[str]) -> None:
    recommendations = {}
    for name in experiments:
        if content := read_forecast(ExperimentPaths(name).forecast):
            lines = [_wrapped(f"{name}: {content['summary']}"), *(_wrapped(f"  {text}") for text in content["remarks"])]
            if advice := content["recommendation"]:
                recommendations[advice["experiment"]] = advice
            else:
                lines += _step("Next", content["next_step"]) + _step("Also", content["comparison_to_try"])
            print("", *lines, sep="\n", flush=True)
    for name, advice in recommendations.items():
        lines = [_wrapped(f"Recommendation: {advice['summary']}"), *_step(f"Next, for {name}", advice["next_step"])]
        print("", *lines, sep="\n", flush=True)


def _step(label: str, step: str | None) -> list[str]:
    if not step:
        return []
    action, *config = step.splitlines()
    return [_wrapped(f"  {label}: {action}"), *(f"      {line}" for line in config)]


def _wrapped(line: str) -> str:
    """Wraps for a terminal only: in a log, a sentence stays on one line, where a search finds it."""
    width = min(shutil.get_terminal_size().columns, _WIDEST)
    return textwrap.fill(line, width, subsequent_indent="  ") if sys.stdout.isatty() else line


def summary_table() -> str:
    rows = []
    if SUMMARY.exists():
        with SUMMARY.open(encoding="utf-8", newline="") as file:
            rows = list(map(with_total_seconds, csv.DictReader(file)))
    if not rows:
        return "No model has been scored yet."
    table = [_HEADER]
    for _, group in groupby(rows, key=lambda row: row["experiment"]):
        table += _without_the_middle([_cells(row) for row in group])
    lines = wording.aligned(table)
    if any(cells[0].startswith("...") for cells in table):
        lines.append(f"Every row is in {SUMMARY}.")
    return "\n".join(lines)


def places(experiments: Iterable[str]) -> str:
    lines = []
    for name in experiments:
        if (content := read_forecast(ExperimentPaths(name).forecast)).get("champion"):
            note = f" (not measurably better than {content['baseline_name']})" * (content["beats_baseline"] is False)
            if Path(content["champion"]) == ExperimentPaths(name).baseline.model:
                note = " (the untouched model: no tuned one is better on validation)"
            lines.append(f"Best model: {content['champion']}{note}")
    return "\n".join([*lines, f"The report: {REPORT}", f"The table:  {SUMMARY}"])


def print_corpora(experiments: Iterable[str]) -> None:
    for name in experiments:
        if (path := ExperimentPaths(name).audit).exists():
            audit = read_json(path)
            lines = [f"{name}: {audit['read']:,} rows read, {audit['kept']:,} kept ({path})"]
            lines += [f"  {split}: {_split_figures(figures)}" for split, figures in audit["splits"].items()]
            for kind in ("filtered", "rejected"):
                lines += [f"  {kind}, {reason}: {count:,}" for reason, count in audit[kind].items()]
            print("", *lines, *(_wrapped(f"  {note}") for note in audit["notes"]), sep="\n", flush=True)


def _split_figures(split: dict[str, Any]) -> str:
    figures = [wording.counted(split["rows"], "row")]
    if split["hours"]:
        figures.append(wording.duration(3600 * split["hours"]))
    if split["speakers"]:
        figures.append(wording.counted(split["speakers"], "speaker"))
    if lengths := split.get("lengths"):
        figures.append("{min:g} to {max:g} {unit} each, median {median:g}".format(**lengths))
    return ", ".join(figures)


def print_warnings(experiments: Iterable[str]) -> None:
    for name in experiments:
        paths = ExperimentPaths(name)
        for warning in gathered_warnings(paths.audit, paths.baseline.root):
            print(f"\n{warning.for_terminal(name)}", flush=True)


def _cells(row: dict[str, str]) -> list[str]:
    metric, percent = row["metric"], Decimal(row["percent_sample"]) * 100
    seconds = row["total_train_seconds"]
    return [
        row["experiment"],
        row["dataset_size"],
        f"{percent.normalize():f}%" if percent else "baseline",
        row["seed"],
        f"{int(row['train_examples']):,}",
        wording.metric_name(metric),
        wording.score(float(row["value"]), metric),
        wording.span(float(row["low"]), float(row["high"]), metric),
        wording.duration(float(seconds)) if seconds else "",
    ]


def _without_the_middle(rows: list[list[str]]) -> list[list[str]]:
    hidden, half = len(rows) - _ROWS_PER_EXPERIMENT, _ROWS_PER_EXPERIMENT // 2
    if hidden <= 1:
        return rows
    return [*rows[:half], [f"... {hidden} more", *[""] * (len(_HEADER) - 1)], *rows[-half:]]
