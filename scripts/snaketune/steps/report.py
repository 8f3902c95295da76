"""Rule `report`: the page, and each experiment's curve and forecast."""

from snaketune.pipeline.jobs import StudyJob
from snaketune.pipeline.results import read_study
from snaketune.report.render.page import write_page
from snaketune.steps._entry import run_step


def write_report(job: StudyJob) -> None:
    write_page(read_study(job.experiments))


if __name__ == "__main__":
    run_step(write_report)
