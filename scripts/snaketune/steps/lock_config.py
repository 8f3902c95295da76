"""Record all that is needed to remake the results."""

from snaketune.workflow.rules import declared_rules
from snaketune.workflow.step import Step

preload = declared_rules
STEP = Step("snaketune.report.lock_files:lock_config", lambda job: job.graph.study_params, is_forked=True)
