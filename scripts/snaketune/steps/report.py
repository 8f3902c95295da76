"""Rule `report`: the page, and each experiment's curve and forecast."""

from snaketune.config.jobs import StudyJob
from snaketune.report.page import write_page
from snaketune.results import read_experiment
from snaketune.steps._entry import run_step


def write_report(job: StudyJob) -> None:
    write_page([read_experiment(name, settings) for name, settings in job.experiments.items()])


if __name__ == "__main__":
    run_step(write_report, StudyJob)
