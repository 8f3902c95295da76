"""The run of one point or baseline: its curves while it trains, and all the rest once it is scored."""

import json
import math
from typing import TYPE_CHECKING

from snaketune.tracking import content, descriptions
from snaketune.tracking.connection import import_mlflow, log_or_postpone
from snaketune.tracking.project import FINGERPRINT_TAG
from snaketune.tracking.rejected_runs import CHOSEN_TAG, log_rejected_trials
from snaketune.tracking.runs import CHAMPION_TAG, ExperimentRuns
from snaketune.tracking.state import CONTENT_TAG, FORMAT_VERSION, Outcome, write_marker
from snaketune.utils.digests import digest_file, digest_json
from snaketune.utils.files import read_json_lines
from snaketune.workflow.migrations.mlflow import has_released_input
from snaketune.workflow.params import LogPointParams
from snaketune.workflow.paths import ExperimentPaths, held_out_part
from snaketune.workflow.results import Result, read_result

if TYPE_CHECKING:
    from mlflow.entities import Run

HISTORY_TAG = "snaketune.history"
"""Tells two finished trainings of one fingerprint apart: on a GPU, they need not give the same model."""


def log_result(runs: ExperimentRuns, result: Result) -> Outcome:
    fingerprint = result.run["fingerprint"] if result.point else _baseline_fingerprint(result)
    history = digest_file(result.paths.root / "history.jsonl") if result.point else "none"
    digest = digest_json([FORMAT_VERSION, result.run, result.scored, result.metrics, history])
    seconds = result.run.get("train_seconds", result.scored["seconds"])

    at_point = runs.at(result.point)
    same = (run for run in at_point if run.data.tags[FINGERPRINT_TAG] == fingerprint)
    run = next((run for run in same if run.data.tags.get(HISTORY_TAG, history) == history), None)
    if run is None:
        ended = (result.paths.root / "run.json" if result.point else result.paths.scored).stat().st_mtime
        run = runs.create(result.point, fingerprint, started=ended - seconds)
    runs.end(run, "FINISHED", seconds)
    if run.data.tags.get(CONTENT_TAG) != digest or not runs.has_artifact(run, "metrics.json"):
        # Until the end, the run must not pass for complete with its earlier scores either.
        runs.set_tags(run, {HISTORY_TAG: history, CONTENT_TAG: "incomplete"})
        _fill(runs, run, result)
        runs.client.set_tag(run.info.run_id, CONTENT_TAG, digest)
        run = runs.client.get_run(run.info.run_id)
    runs.add_figures(run, content.sweep_figures(result.point, result.metrics["train_examples"]))
    runs.describe(run, descriptions.of_result(runs.registered_name, result, run.data.tags.get(CHAMPION_TAG) == "true"))
    runs.set_superseded(run, False, rejected="")
    if run.data.tags.get(CHOSEN_TAG) == "false":
        runs.nest(run, runs.parent())
    runs.set_tags(run, {CHOSEN_TAG: "true"})
    others = [other for other in at_point if other.info.run_id != run.info.run_id]
    current = {run.info.run_id, *log_rejected_trials(runs, result, run, others)}
    for other in at_point:
        if other.info.run_id not in current:
            runs.set_superseded(other, True)
    return Outcome("logged", run.info.run_id, digest)


def _baseline_fingerprint(result: Result) -> str:
    """It covers the test rows, so that points trained on an earlier corpus keep their own baseline."""
    return digest_json([result.scored["model_fingerprint"], result.scored["test_hashes"]["test"]])


def _fill(runs: ExperimentRuns, run: "Run", result: Result) -> None:
    history = result.history()
    speed = read_json_lines(result.paths.root / "speed.jsonl")
    curves = [*content.history_curves(history, result.run.get("steps")), *content.speed_curves(speed)]
    runs.add_params(run, content.params_of(result.point, result.run))
    runs.add_new_steps(run, curves, {})
    _log_figures(runs, run, result)
    _log_tags(runs, run, result)
    _log_data_sets(runs, run, result)
    if prompts := content.prompts_of(result, history):
        runs.client.log_text(run.info.run_id, prompts, "prompts.txt")
    _log_files(runs, run, result)


def _log_figures(runs: ExperimentRuns, run: "Run", result: Result) -> None:
    # A metric cannot be deleted, so the scores of a test set or a metric that is gone become NaN.
    earlier = dict.fromkeys(runs.logged_scores(run), math.nan)
    runs.add_figures(run, earlier | content.training_figures(result.run) | content.scores_of(result.metrics))


def _log_tags(runs: ExperimentRuns, run: "Run", result: Result) -> None:
    tags = content.tags_of(result)
    runs.set_tags(run, tags)
    gone = run.data.tags.keys() - tags.keys()
    runs.delete_tags(run, [name for name in gone if name.startswith(("evaluate.", content.RATE_SEARCH_TAG))])


def _log_data_sets(runs: ExperimentRuns, run: "Run", result: Result) -> None:
    from mlflow.entities import Dataset, DatasetInput, InputTag

    inputs = [(name, "testing", digest) for name, digest in result.scored["test_hashes"].items()]
    if result.point:
        sample = digest_json([result.run["data_hash"], str(result.point)])
        inputs += [("train", "training", sample), ("validation", "validation", result.run["validation_hash"])]
    inputs = [
        (name, use, _rows_digest(runs.name, name, use) or digest)
        for name, use, digest in inputs
        if not has_released_input(run, name, digest)
    ]
    if not inputs:
        return
    source = json.dumps({"uri": f"results/{runs.name}/data"})
    runs.client.log_inputs(
        run.info.run_id,
        [
            DatasetInput(Dataset(name, str(digest)[:36], "local", source), [InputTag("mlflow.data.context", use)])
            for name, use, digest in inputs
        ],
    )


def _rows_digest(experiment: str, name: str, use: str) -> str | None:
    """Digests held-out rows as the corpus has them. The recorded hashes cover tokens, which differ between models."""
    from snaketune.store.rows import Rows  # The mirror imports this module, and stays small without Arrow.

    file = ExperimentPaths(experiment).rows(held_out_part(name) if use == "testing" else name)
    if use == "training" or not file.exists():
        return None
    rows = Rows(file)
    columns = rows.take(rows.column("key").argsort(), [each for each in ("key", "text") if each in rows.schema.names])
    return digest_json(columns.to_pydict())


def _log_files(runs: ExperimentRuns, run: "Run", result: Result) -> None:
    paths, run_id = result.paths, run.info.run_id
    if result.point:
        for name in ("run.json", "history.jsonl"):
            runs.client.log_artifact(run_id, str(paths.root / name))
    for name in result.scored["test_hashes"]:
        folder = paths.test_set(name)
        if (predictions := folder / "predictions.csv").exists():
            within = None if folder == paths.root else folder.relative_to(paths.root).as_posix()
            runs.client.log_artifact(run_id, str(predictions), within)
    runs.client.log_artifact(run_id, str(paths.metrics))


def log_mlflow(params: LogPointParams) -> None:
    if result := read_result(params.paths, params.point):
        outcome = log_or_postpone(lambda client: log_result(ExperimentRuns(client, params.experiment), result))
    else:
        outcome = Outcome("nothing to log")
    write_marker(params.paths.scored_at(params.point).mlflow, outcome)


def preload() -> None:
    import_mlflow()
