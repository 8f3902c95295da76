"""Convert Whisper for faster-whisper."""

from snaketune.workflow.params import EvaluateParams
from snaketune.workflow.step import Step

STEP = Step(
    "snaketune.serving.faster_whisper:export",
    lambda job: EvaluateParams.of(job.name, job.experiment, job.point),
    cached=True,
    is_public=True,
)
