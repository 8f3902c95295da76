"""The whole of an experiment: every current point, the parent run with the learning curve, the champion."""

from collections import defaultdict
from statistics import fmean, geometric_mean
from typing import TYPE_CHECKING

from snaketune.evaluation.champion import choose_champion
from snaketune.tracking import descriptions
from snaketune.tracking.champion import register_champion
from snaketune.tracking.connection import import_mlflow, log_or_postpone
from snaketune.tracking.content import training_figures, training_settings
from snaketune.tracking.destination import local_folder
from snaketune.tracking.points import log_result
from snaketune.tracking.rejected_runs import CHOSEN_TAG
from snaketune.tracking.runs import ExperimentRuns
from snaketune.tracking.state import CONTENT_TAG, Outcome, write_marker
from snaketune.utils.digests import digest_files, digest_json
from snaketune.utils.files import read_json
from snaketune.workflow.graph import Graph
from snaketune.workflow.params import LogExperimentParams
from snaketune.workflow.paths import CONFIG_LOCK, PACKAGES_LOCK, WORTH
from snaketune.workflow.results import ExperimentResults, Result, read_experiment

if TYPE_CHECKING:
    from mlflow.entities import Run


def log_results(runs: ExperimentRuns, results: ExperimentResults) -> Outcome:
    current = [*([results.baseline] if results.baseline else []), *results.points]
    outcomes = {result.point: log_result(runs, result) for result in current}
    if results.baseline:
        # The compare view opens on the first params that differ, and a missing one counts as different.
        settings = training_settings(results.settings.model_dump(mode="json"))
        shared = {name: value for name, value in settings.items() if not name.startswith("train.")}
        run = runs.client.get_run(outcomes[None].run_id)
        runs.add_params(run, shared)
        runs.add_figures(run, training_figures({"validation": results.baseline.validation_scores}))
    runs.end_abandoned()

    parent = _parent_with_curve(runs, results.settings.metric, current)
    current_ids = {outcome.run_id for outcome in outcomes.values()}
    # `log_result` has already told a point's present trials from its outdated ones.
    current_ids |= {run.info.run_id for each in current if each.trials for run in runs.at(each.point)}
    sizes = sorted({result.metrics["train_examples"] for result in current})
    children = runs.children()
    runs.adopt(children, parent)
    for child in children:
        if (size := child.data.metrics.get("train_examples")) in sizes:
            runs.shade(child, (sizes.index(size) + 0.5) / len(sizes))
        if child.info.run_id not in current_ids and not child.data.tags.keys().isdisjoint({CONTENT_TAG, CHOSEN_TAG}):
            runs.set_superseded(child, True)

    paths = results.paths
    wanted = (paths.report, paths.curve, paths.forecast, paths.groups, CONFIG_LOCK, PACKAGES_LOCK)
    is_compared = WORTH.exists() and any(
        results.name in row.split(",")[:2] for row in WORTH.read_text().splitlines()[1:]
    )
    files = [path for path in wanted if path.exists()] + [WORTH] * is_compared
    for path in files:
        runs.client.log_artifact(parent.info.run_id, str(path))
    runs.client.log_text(parent.info.run_id, _curve_table(results.settings.metric, current), "curve.csv")
    model = None
    if best := choose_champion(results):
        run = runs.client.get_run(outcomes[best.point].run_id)
        model = register_champion(runs, run, best, results.settings, _remark(results, best))
        best = best if model else None
    runs.describe_experiment(descriptions.of_experiment(runs.registered_name, results, best))
    runs.describe(parent, descriptions.of_curve(runs.registered_name, results, best))
    # MLflow opens an experiment with only this row showing, and without columns of metrics.
    name = (f"{descriptions.headline(best)}: " if best else "") + f"learning curve ({runs.name})"
    runs.client.update_run(parent.info.run_id, name=name)

    digest = digest_json([digest_files(files), [outcome.content for outcome in outcomes.values()]])
    runs.set_tags(parent, {CONTENT_TAG: digest})
    return Outcome("logged", parent.info.run_id, digest, _local_files(model))


def _local_files(model: str | None) -> dict[str, int]:
    folder = model and local_folder(model)
    return {str(file): file.stat().st_size for file in folder.rglob("*") if file.is_file()} if folder else {}


def _remark(results: ExperimentResults, champion: Result) -> str:
    """A point can be the champion by a hair on validation, so its line passes on what the report found."""
    if not champion.point:
        return ", since no point beats it on validation"
    path = results.paths.forecast
    in_vain = path.exists() and read_json(path).get("beats_baseline") is False
    floor = results.baseline.baseline_name if results.baseline else "the untouched model"
    return f", though no point is measurably better than {floor}" * in_vain


def _parent_with_curve(runs: ExperimentRuns, metric: str, current: list[Result]) -> "Run":
    by_size = defaultdict(list)
    for result in current:
        by_size[result.metrics["train_examples"]].append(result.metrics[metric])
    mean = geometric_mean if metric == "perplexity" else fmean  # as in the report, which averages the loss
    curve = {size: mean(values) for size, values in by_size.items()}
    name = f"curve_{metric}"

    parent = runs.parent()
    logged = runs.curve(parent, name)
    other_metric = any(key.startswith("curve_") and key != name for key in parent.data.metrics)
    if other_metric or not logged.items() <= curve.items():
        # No value can be taken off a curve, so one that has changed needs a new run.
        parent, logged = runs.replace_parent(parent), {}
    runs.add_metrics(parent, [(name, size, value) for size, value in curve.items() if size not in logged])
    return parent


def _curve_table(metric: str, current: list[Result]) -> str:
    columns = ["train_examples", metric, f"{metric}_low", f"{metric}_high"]
    rows = [[result.metrics.get(column, "") for column in columns] for result in current]
    return "".join(",".join(map(str, row)) + "\n" for row in [columns, *rows])


def log_experiment(params: LogExperimentParams) -> None:
    results = read_experiment(params.experiment, params.experiments[params.experiment], Graph(params.experiments))
    outcome = log_or_postpone(lambda client: log_results(ExperimentRuns(client, params.experiment), results))
    write_marker(params.paths.mlflow, outcome)


def preload() -> None:
    import_mlflow()
