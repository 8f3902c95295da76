"""Score the untouched checkpoint on validation, where it competes with the points, and save it for use."""

from snaketune.workflow.params import EvaluateParams
from snaketune.workflow.step import Step

STEP = Step(
    "snaketune.scoring.untouched:validate",
    lambda job: EvaluateParams.of_validation(job.name, job.experiment),
    runs_model=True,
    is_forked=True,
    is_public=True,
)
