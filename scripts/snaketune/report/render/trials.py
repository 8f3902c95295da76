"""results/<experiment>/trials.csv: a row for each trial at each point."""

import csv
import json
from typing import Any

from snaketune.config.sweep import plain
from snaketune.files import atomically, remove
from snaketune.pipeline.results import ExperimentResults


def write_trials(results: ExperimentResults) -> None:
    metric = results.settings.metric
    rows = [
        {
            "dataset_size": result.point.dataset_size,
            "percent_sample": plain(result.point.percent_sample),
            "seed": result.point.seed,
            **{f"train.{key}": _cell(value) for key, value in trial.values.items()},
            "validation": trial.score(metric),
            "chosen": _cell(trial.chosen),
            "steps": trial.steps,
            "train_seconds": trial.train_seconds and round(trial.train_seconds, 1),
        }
        for result in results.points
        if result.point
        for trial in result.trials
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
