"""Rule `summary`: the table of every finished point."""

from snaketune.pipeline.jobs import StudyJob
from snaketune.pipeline.results import read_study
from snaketune.report.render.summary import write_table
from snaketune.steps._entry import run_step


def write_summary(job: StudyJob) -> None:
    write_table(read_study(job.experiments))


if __name__ == "__main__":
    run_step(write_summary)
