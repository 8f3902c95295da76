"""Train a point without model-labelled rows, and have that model label the unlabelled ones."""

from typing import cast

from snaketune.utils.files import scratch_beside
from snaketune.workflow.job import Job
from snaketune.workflow.params import PseudoLabelParams, TrainParams
from snaketune.workflow.records import Trial
from snaketune.workflow.runtime import Runtime
from snaketune.workflow.step import Step


def self_label(params: PseudoLabelParams, runtime: Runtime) -> None:
    from snaketune.labelling.pseudo_labels import pseudo_label
    from snaketune.labelling.teacher import Teacher
    from snaketune.tuning.point import train_teacher

    training = params.training
    assert training
    with scratch_beside(params.paths.point(training.point).work / "teacher") as weights:
        run = train_teacher(training, runtime, weights)
        teacher = Teacher.of(params, training.task, training.model, weights, run["weights_hash"])
        pseudo_label(params, runtime, teacher, Trial.all_of(run))


def _params(job: Job) -> PseudoLabelParams:
    student = cast(TrainParams, job.here("train").params)
    return PseudoLabelParams.of(job.name, job.experiment, student.without_pseudo_labels())


def _is_own_teacher(job: Job) -> bool:
    return bool(job.experiment.train.pseudo_labels) and not job.experiment.named_teacher


STEP = Step(f"{__name__}:self_label", _params, applies=_is_own_teacher, runs_model=True, is_public=True)
