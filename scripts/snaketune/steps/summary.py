"""Rule `summary`: the table of every finished point."""

from snaketune.config.jobs import StudyJob
from snaketune.report.summary import write_table
from snaketune.results import read_experiment
from snaketune.steps._entry import run_step


def write_summary(job: StudyJob) -> None:
    write_table(read_experiment(name, settings) for name, settings in job.experiments.items())


if __name__ == "__main__":
    run_step(write_summary, StudyJob)
