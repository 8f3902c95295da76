"""results/<experiment>/trials.csv: a row for each training that was paid for."""

import csv
import json
from typing import Any

from snaketune.config.sweep import plain
from snaketune.report.analysis.spending import trials_in_turn
from snaketune.utils.files import atomically, remove
from snaketune.workflow.results import ExperimentResults


def write_trials(results: ExperimentResults) -> None:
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
    if not rows:
        remove(results.paths.trials)
        return
    with atomically(results.paths.trials) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


def _cell(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)
