"""Complete the MLflow run of one point or baseline."""

from snaketune.pipeline.jobs import LogPointJob
from snaketune.pipeline.results import read_result
from snaketune.steps._entry import run_step
from snaketune.tracking.connection import import_mlflow, log_or_postpone
from snaketune.tracking.points import log_result
from snaketune.tracking.runs import ExperimentRuns
from snaketune.tracking.state import Outcome, write_marker


def log_mlflow(job: LogPointJob) -> None:
    if result := read_result(job.paths, job.point):
        outcome = log_or_postpone(lambda client: log_result(ExperimentRuns(client, job.experiment), result))
    else:
        outcome = Outcome("nothing to log")
    write_marker(job.paths.scored_at(job.point).mlflow, outcome)


def preload() -> None:
    import_mlflow()


if __name__ == "__main__":
    run_step(log_mlflow)
