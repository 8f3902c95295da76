"""Train one point, or its pilots and trials, and publish the result."""

from snaketune.workflow.job import Job
from snaketune.workflow.params import TrainParams
from snaketune.workflow.step import Step


def _check_scoring(job: Job) -> None:
    """`evaluate` may have been edited since the tokenizer's step checked it."""
    from snaketune.tasks import check_decoding

    check_decoding(job.experiment.task, job.paths.tokenizer, job.experiment.evaluate)


STEP = Step(
    "snaketune.tuning.point:train",
    lambda job: TrainParams.of(job.name, job.experiment, job.trained_point),
    version=2,
    extras=lambda job: [job.folder.published.speed, job.folder.published.validation, job.folder.trials],
    check_settings=_check_scoring,
    runs_model=True,
    is_forked=True,
    is_public=True,
    names_experiment=True,
)
