"""Make one part of the corpus ready for the model."""

from snaketune.config.base import SPEECH
from snaketune.workflow.params import EncodeParams
from snaketune.workflow.step import Step

STEP = Step(
    "snaketune.data.prepare.parts:encode",
    lambda job: EncodeParams.of(job.name, job.experiment, job.part),
    version=lambda job: 4 if job.experiment.task in SPEECH else 3,
    cached=True,
    is_forked=True,
)
