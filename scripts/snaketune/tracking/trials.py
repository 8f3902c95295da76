"""The runs of a point's trials that validation did not choose. They have curves, but no test scores."""

from typing import TYPE_CHECKING

from snaketune.config.trials import label
from snaketune.files import read_json, read_json_lines
from snaketune.pipeline.paths import PointPaths
from snaketune.pipeline.results import Result
from snaketune.tracking import content, descriptions
from snaketune.tracking.runs import FINGERPRINT_TAG, ExperimentRuns

if TYPE_CHECKING:
    from mlflow.entities import Run

CHOSEN_TAG = "chosen"


def log_other_trials(runs: ExperimentRuns, result: Result, at_point: list["Run"]) -> set[str]:
    """Returns their runs' ids."""
    ids = set()
    for trial in result.trials:
        if trial.chosen:
            continue
        files = PointPaths(result.paths.root).trial(trial.cache_entry)
        record = read_json(files.run)
        run = next((run for run in at_point if run.data.tags[FINGERPRINT_TAG] == record["fingerprint"]), None)
        ended = files.run.stat().st_mtime
        run = run or runs.create(result.point, record["fingerprint"], started=ended - (trial.train_seconds or 0))
        if run.data.tags.get(CHOSEN_TAG) != "false":
            runs.add_params(run, content.params_of(result.point, record))
            runs.add_new_steps(run, content.history_curves(read_json_lines(files.history), trial.steps), {})
            sweep = content.sweep_figures(result.point, record["train_examples"])
            runs.add_figures(run, content.training_figures(record) | sweep)
            runs.set_status(run, "FINISHED" if trial.validation else "FAILED", ended)
            runs.set_tags(run, {CHOSEN_TAG: "false"})
        runs.describe(run, descriptions.of_trial(result, label(trial.values)))
        runs.set_superseded(run, False, trial=label(trial.values))
        ids.add(run.info.run_id)
    return ids
