"""Rule `report`: the page, and each experiment's curve and forecast."""

from snaketune.pipeline.jobs import StudyJob
from snaketune.pipeline.results import read_experiment
from snaketune.report.render.page import write_page
from snaketune.steps._entry import run_step


def write_report(job: StudyJob) -> None:
    write_page([read_experiment(name, settings) for name, settings in job.experiments.items()])


if __name__ == "__main__":
    run_step(write_report, StudyJob)
