"""Rule `summary`: the table of every finished point."""

from collections import Counter

from snaketune import wording
from snaketune.console import log
from snaketune.pipeline.jobs import StudyJob
from snaketune.pipeline.results import read_study
from snaketune.report.render.summary import write_table
from snaketune.report.render.trials import write_trials
from snaketune.steps._entry import run_step


def write_summary(job: StudyJob) -> None:
    experiments = read_study(job.experiments)
    write_table(experiments)
    for results in experiments:
        write_trials(results)
        for reason, count in Counter(results.left_out.values()).items():
            log.warning("%s: %s left out, since %s.", results.name, wording.counted(count, "result"), reason)


if __name__ == "__main__":
    run_step(write_summary)
