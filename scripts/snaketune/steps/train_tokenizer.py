"""Learn the tokenizer or take the checkpoint's."""

from snaketune.workflow.job import Job
from snaketune.workflow.params import TokenizerParams
from snaketune.workflow.step import Step


def _check_later_settings(job: Job) -> None:
    from snaketune.data.prepare.tokenizer import check_later_settings

    check_later_settings(job)


STEP = Step(
    "snaketune.data.prepare.tokenizer:train_tokenizer",
    lambda job: TokenizerParams.of(job.name, job.experiment),
    version=4,
    check_outputs=_check_later_settings,
    cached=True,
    is_forked=True,
    is_public=True,
)
