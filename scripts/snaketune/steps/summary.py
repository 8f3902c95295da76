"""Write the table of every finished point."""

from snaketune.workflow.paths import ExperimentPaths
from snaketune.workflow.rules import declared_rules
from snaketune.workflow.step import Step

preload = declared_rules
STEP = Step(
    "snaketune.report.render.summary:write_summary",
    lambda job: job.graph.study_params,
    version=2,
    extras=lambda job: [ExperimentPaths(name).trials for name in job.graph.experiments],
    is_forked=True,
)
