"""Train one point, or its pilots and trials, and publish the result."""

from snaketune.workflow.job import Job
from snaketune.workflow.params import TrainParams
from snaketune.workflow.prepared import pretrained_folder
from snaketune.workflow.step import Step


def _check_settings(job: Job) -> None:
    """Refuses what would fail once the model is trained. It may have been edited since the tokenizer's step."""
    from snaketune.scoring.normalizer_check import refuse_foreign_normalizer
    from snaketune.tasks import check_decoding
    from snaketune.tasks.speech.requirements import refuse_unusable_settings

    check_decoding(job.experiment.task, job.paths.tokenizer, job.experiment.evaluate)
    refuse_unusable_settings(job.experiment, pretrained_folder(job.paths))
    refuse_foreign_normalizer(job.paths, job.experiment.evaluate.normalizer)


STEP = Step(
    "snaketune.tuning.point:train",
    lambda job: TrainParams.of(job.name, job.experiment, job.trained_point),
    version=2,
    extras=lambda job: [job.folder.published.speed, job.folder.published.validation, job.folder.trials],
    check_settings=_check_settings,
    runs_model=True,
    is_forked=True,
    is_public=True,
    names_experiment=True,
)
