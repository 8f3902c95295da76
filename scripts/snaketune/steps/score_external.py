"""Score other systems' answers to the test rows."""

from snaketune.workflow.params import ExternalParams
from snaketune.workflow.step import Step

STEP = Step(
    "snaketune.scoring.external:score_external",
    lambda job: ExternalParams.of(job.name, job.experiment),
    is_public=True,
)
