"""Write the page, and each experiment's curve and forecast."""

from pathlib import Path

from snaketune.workflow.job import Job
from snaketune.workflow.paths import ExperimentPaths
from snaketune.workflow.rules import declared_rules
from snaketune.workflow.step import Step


def _figures(job: Job) -> list[Path]:
    folders = map(ExperimentPaths, job.graph.experiments)
    files = ((each.curve, each.forecast, each.groups, each.classes, each.report, each.clips) for each in folders)
    return [file for own in files for file in own]


preload = declared_rules
STEP = Step(
    "snaketune.report.render.page:write_report",
    lambda job: job.graph.study_params,
    version=4,
    extras=_figures,
    is_forked=True,
)
