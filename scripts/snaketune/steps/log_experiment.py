"""Bring a whole experiment up to date in MLflow: its points, its learning curve and its champion."""

from snaketune.pipeline.graph import Graph
from snaketune.pipeline.jobs import LogExperimentJob
from snaketune.pipeline.results import read_experiment
from snaketune.steps._entry import run_step
from snaketune.tracking.connection import import_mlflow, log_or_postpone
from snaketune.tracking.experiment import log_results
from snaketune.tracking.runs import ExperimentRuns
from snaketune.tracking.state import write_marker


def log_experiment(job: LogExperimentJob) -> None:
    results = read_experiment(job.experiment, job.experiments[job.experiment], Graph(job.experiments))
    outcome = log_or_postpone(lambda client: log_results(ExperimentRuns(client, job.experiment), results))
    write_marker(job.paths.mlflow, outcome)


def preload() -> None:
    import_mlflow()


if __name__ == "__main__":
    run_step(log_experiment)
