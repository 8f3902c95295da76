"""`summary.csv`, with a row for each scored model, and `trials.csv`, with one for each training that was paid for."""

import json
from collections import Counter
from collections.abc import Iterable
from typing import Any

from snaketune.config.sweep import plain
from snaketune.report.analysis.spending import paid_seconds, trials_in_turn
from snaketune.utils import wording
from snaketune.utils.console import log
from snaketune.utils.files import remove, write_csv
from snaketune.workflow import paths
from snaketune.workflow.params import StudyParams
from snaketune.workflow.results import ExperimentResults, Result, read_study

COLUMNS = [
    *("experiment", "task", "dataset_size", "percent_sample", "seed", "train_examples"),
    *("metric", "value", "low", "high"),
    *("train_hours", "train_tokens", "train_speakers", "train_seconds", "steps", "best_step"),
    *("validation", "test_examples", "interval_over", "in_config", "total_train_seconds"),
]


def _write_table(experiments: Iterable[ExperimentResults]) -> None:
    rows = []
    for experiment in experiments:
        paid = paid_seconds(experiment.points)
        results = [result for result in (experiment.baseline, *experiment.points) if result]
        rows += [_row(experiment, result, paid.get(result.point)) for result in results]
    columns = list(dict.fromkeys([*COLUMNS, *(name for row in rows for name in row)]))
    write_csv(paths.SUMMARY, columns, rows)


def _row(experiment: ExperimentResults, result: Result, paid: float | None) -> dict[str, Any]:
    point, run, metrics, metric = result.point, result.run, result.metrics, experiment.settings.metric
    sample = run.get("sample", {})
    row = {
        "experiment": experiment.name,
        "task": experiment.settings.task,
        "dataset_size": point.dataset_size if point else None,
        "percent_sample": plain(point.percent_sample) if point else 0,
        "seed": point.seed if point else None,
        "train_examples": metrics["train_examples"],
        "metric": metric,
        "train_hours": sample.get("hours"),
        "train_tokens": sample.get("tokens"),
        "train_speakers": sample.get("speakers") or None,
        "train_seconds": round(run["train_seconds"], 1) if run else None,
        "steps": run.get("steps"),
        "best_step": run.get("best_step"),
        "validation": result.validation,
        "test_examples": metrics["test_examples"],
        "interval_over": metrics["interval_over"],
        "in_config": str(point not in experiment.outside_config).lower(),
        "total_train_seconds": paid and round(paid, 1),
    }
    for prefix in ("", *(f"{name}_" for name in sorted(experiment.settings.data.extra_tests))):
        for column, suffix in (("value", ""), ("low", "_low"), ("high", "_high")):
            # A name may start with a dash, which a spreadsheet would take for a formula.
            row[f"extra_{prefix}{column}" if prefix else column] = metrics[f"{prefix}{metric}{suffix}"]
    if f"{metric}_greedy" in metrics:
        row["value_greedy"] = metrics[f"{metric}_greedy"]
    return row


def _write_trials(results: ExperimentResults) -> None:
    metric = results.settings.metric
    keys = dict.fromkeys(key for _, trial, _ in trials_in_turn(results.points) for key in trial.values)
    rows = [
        {
            "dataset_size": result.point.dataset_size,
            "percent_sample": plain(result.point.percent_sample),
            "seed": result.point.seed,
            **{f"train.{key}": _cell(trial.values[key]) if key in trial.values else None for key in keys},
            "validation": trial.score(metric),
            "chosen": _cell(trial.chosen),
            "steps": trial.steps,
            "train_seconds": trial.train_seconds and round(trial.train_seconds, 1),
            "pilot_rows": trial.pilot_rows,
            "validation_loss": (trial.validation or {}).get("loss"),
            "examples_seen": trial.examples_seen,
        }
        for result, trial, is_reused in trials_in_turn(results.points)
        if result.point and not is_reused
    ]
    if rows:
        write_csv(results.paths.trials, list(rows[0]), rows)
    else:
        remove(results.paths.trials)


def _cell(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def write_summary(params: StudyParams) -> None:
    experiments = read_study(params.experiments)
    _write_table(experiments)
    for results in experiments:
        _write_trials(results)
        for reason, count in Counter(results.left_out.values()).items():
            log.warning("%s: %s left out, since %s.", results.name, wording.counted(count, "result"), reason)
