"""Record all that is needed to remake the results."""

from snaketune.workflow.step import Step

STEP = Step(
    "snaketune.report.lock_files:lock_config",
    lambda job: job.graph.study_params,
)
