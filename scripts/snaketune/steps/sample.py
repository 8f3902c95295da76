"""Draw a point's training rows from its pool."""

from snaketune.workflow.params import SampleParams
from snaketune.workflow.step import Step

STEP = Step(
    "snaketune.data.prepare.sample:sample",
    lambda job: SampleParams.of(job.name, job.experiment, job.trained_point),
    is_forked=True,
    is_public=True,
)
