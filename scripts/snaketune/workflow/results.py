"""Reading what the workflow has finished: the one source of the summary, the report and MLflow."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from snaketune.config.experiment import Experiment
from snaketune.config.metrics import validated, validation_metric
from snaketune.config.sweep import Point, batches_of
from snaketune.utils.errors import UserError
from snaketune.utils.files import read_json, read_json_lines
from snaketune.workflow.graph import Graph
from snaketune.workflow.job import BASELINE
from snaketune.workflow.params import corpus_metric
from snaketune.workflow.paths import ExperimentPaths, ScoredPaths
from snaketune.workflow.records import RateSearch, Trial

FORMAT_VERSION = 1
"""Of `run.json` and `scored.json`, and of the files beside them."""


@dataclass(frozen=True)
class Result:
    """A scored model: a point, or the baseline."""

    point: Point | None
    paths: ScoredPaths
    metrics: dict[str, Any]
    scored: dict[str, Any]
    run: dict[str, Any]
    """Empty for the baseline."""
    validation_scores: dict[str, float] = field(default_factory=dict)
    """With the metric that training minimizes. Empty for a baseline that has not been validated."""

    @property
    def model(self) -> Path:
        return self.paths.model

    @property
    def baseline_name(self) -> str:
        """A head that is new has no score, so its baseline is a floor."""
        return "the commonest class" if "commonest_class" in self.scored else "the untouched model"

    @property
    def rank(self) -> tuple[float, float, int]:
        """Lowest is best. By validation, never by the test score, which the choice would then flatter."""
        names = validation_metric(self.scored["metric"]), "loss"
        main, loss = (self.validation_scores.get(name, math.inf) for name in names)
        return main, loss, -self.metrics["train_examples"]

    @property
    def trials(self) -> list[Trial]:
        """Empty unless `train` has lists or the rate was searched for."""
        return [Trial.model_validate(trial) for trial in self.run.get("trials", [])]

    @property
    def search(self) -> RateSearch | None:
        return RateSearch.model_validate(self.run["search"]) if "search" in self.run else None

    @property
    def validation(self) -> float | None:
        """In the main metric."""
        return validated(self.validation_scores, self.scored["metric"])

    def history(self) -> list[dict[str, Any]]:
        return read_json_lines(self.paths.root / "history.jsonl")


@dataclass(frozen=True)
class ExperimentResults:
    name: str
    settings: Experiment
    baseline: Result | None
    points: list[Result]
    """Finished with today's settings and data, by rising number of training examples."""
    left_out: dict[str, str] = field(default_factory=dict)
    """Why each other result on disk, by the name of its point or as `baseline`, is not among them."""
    has_groups: bool = False
    external: list[str] = field(default_factory=list)
    """The other systems whose scores are current."""
    has_suspects: bool = False

    @cached_property
    def outside_config(self) -> list[Point]:
        """The points that the sweep no longer has, or that an earlier `--config` asked for."""
        asked = set(self.settings.points)
        return [result.point for result in self.points if result.point and result.point not in asked]

    @property
    def paths(self) -> ExperimentPaths:
        return ExperimentPaths(self.name)


def read_result(paths: ExperimentPaths, point: Point | None) -> Result | None:
    """None if it is unfinished, or a baseline that cannot do the task."""
    folder = paths.scored_at(point)
    run_file = paths.point(point).published.run if point else None
    if not all(path.exists() for path in (folder.scored, folder.metrics, run_file) if path):
        return None
    scored, metrics = read_json(folder.scored), read_json(folder.metrics)
    if scored["format"] > FORMAT_VERSION:
        raise UserError(f"{folder.root} was written by a newer snaketune. Upgrade to read it.")
    run = read_json(run_file) if run_file else {}
    if "unavailable" in metrics:
        return None
    return Result(point, folder, metrics, scored, run, run.get("validation") or {})


def read_study(experiments: Mapping[str, Experiment]) -> list[ExperimentResults]:
    graph = Graph(experiments)
    return [read_experiment(name, settings, graph) for name, settings in experiments.items()]


def read_experiment(name: str, settings: Experiment, graph: Graph | None = None) -> ExperimentResults:
    """`graph` is the whole config's, in which this experiment may start from another's model."""
    graph, paths = graph or Graph({name: settings}), ExperimentPaths(name)
    results, left_out = [], {}
    for scoring in graph.on_disk("evaluate", name):
        if reason := graph.why_left_out(scoring):
            if scoring.folder.metrics.exists() or graph.receipt(scoring):
                left_out[str(scoring.point or scoring.point_folder)] = reason
        elif result := read_result(paths, scoring.point):
            results.append(result)
    metric = results[0].scored["metric"] if results else corpus_metric(paths, settings)
    baseline = next((result for result in results if not result.point), None)
    if baseline and graph.is_current(graph.job("validate", name, BASELINE)):
        baseline = replace(baseline, validation_scores=read_json(baseline.paths.validation_scores))
    points = _without_repeated_batches([result for result in results if result.point])
    points.sort(key=lambda result: (result.metrics["train_examples"], result.paths.root))
    has_groups = bool(settings.evaluate.by) and graph.is_current(graph.job("list_test", name))
    external = list(settings.evaluate.external) if graph.is_current(graph.job("score_external", name)) else []
    extras = (has_groups, external, graph.is_current(graph.job("find_suspects", name)))
    return ExperimentResults(name, settings.with_metric(metric), baseline, points, left_out, *extras)


def _without_repeated_batches(points: list[Result]) -> list[Result]:
    """Until new rows come, the last batch is all of the corpus, and the one training must count once."""

    def is_batch(result: Result) -> bool:
        return bool(result.point and batches_of(result.point.dataset_size))

    others = {result.run.get("cache_entry") for result in points if not is_batch(result)}
    return [result for result in points if not is_batch(result) or result.run["cache_entry"] not in others]
