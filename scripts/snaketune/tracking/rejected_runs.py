"""The runs of a point's trials that validation rejected. They have curves, but no test scores. Pilots have no runs."""

import math
from typing import TYPE_CHECKING

from snaketune.config.value_lists import label
from snaketune.tracking import content, descriptions
from snaketune.tracking.project import FINGERPRINT_TAG
from snaketune.tracking.runs import ExperimentRuns
from snaketune.tracking.state import CONTENT_TAG
from snaketune.utils.files import read_json, read_json_lines
from snaketune.workflow.paths import PointPaths
from snaketune.workflow.results import Result

if TYPE_CHECKING:
    from mlflow.entities import Run

CHOSEN_TAG = "chosen"
_REJECTED = "rejected"


def log_rejected_trials(runs: ExperimentRuns, result: Result, chosen: "Run", at_point: list["Run"]) -> set[str]:
    """Nests them under the chosen run, where MLflow's table and charts hide them until asked. Returns their ids."""
    ids = set()
    for trial in result.trials:
        if trial.chosen or trial.pilot_rows:
            continue
        files = PointPaths(result.paths.root).trial(trial.cache_entry)
        record = read_json(files.run)
        run = next((run for run in at_point if run.data.tags[FINGERPRINT_TAG] == record["fingerprint"]), None)
        started = files.run.stat().st_mtime - (trial.train_seconds or 0)
        run = run or runs.create(result.point, record["fingerprint"], started)
        runs.end(run, "FINISHED" if trial.validation else "FAILED", trial.train_seconds)
        if run.data.tags.get(CONTENT_TAG) != _REJECTED:
            # Until the end, a former winner must not pass for complete either.
            runs.set_tags(run, {CHOSEN_TAG: "false", CONTENT_TAG: "incomplete"})
            runs.add_params(run, content.params_of(result.point, record))
            runs.add_new_steps(run, content.history_curves(read_json_lines(files.history), record.get("steps")), {})
            runs.add_figures(run, content.training_figures(record))
            _remove_scores(runs, run, result)
            runs.set_tags(run, {CONTENT_TAG: _REJECTED})
        runs.nest(run, chosen)
        runs.grey_out(run)
        runs.describe(run, descriptions.of_trial(result, trial))
        runs.set_superseded(run, False, rejected=label(trial.values))
        ids.add(run.info.run_id)
    return ids


def _remove_scores(runs: ExperimentRuns, run: "Run", winner: Result) -> None:
    """Clears a former winner. Its size goes too, so that sorting or filtering by it finds the points alone."""
    usual = (content.sweep_figures(None, 0) | content.scores_of(winner.metrics)).keys() & run.data.metrics.keys()
    # A metric cannot be deleted.
    runs.add_figures(run, dict.fromkeys(usual | runs.logged_scores(run), math.nan))
    runs.delete_artifacts(run, ["metrics.json", "predictions.csv", "extra_tests"])
    runs.delete_tags(run, [name for name in run.data.tags if name.startswith(("evaluate.", "test_sets"))])
