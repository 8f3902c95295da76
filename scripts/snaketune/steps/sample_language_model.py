"""Estimate an n-gram model from the transcripts of a point's sample."""

from snaketune.workflow.params import LanguageModelParams
from snaketune.workflow.step import Step

STEP = Step(
    "snaketune.data.prepare.language_model:build_language_model",
    lambda job: LanguageModelParams.of(job.name, job.experiment, job.point),
    cached=True,
)
