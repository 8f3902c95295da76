"""Bring a corpus, the text for an n-gram model, or the pretrained model. No later rule needs the network."""

from pathlib import Path

from snaketune.config.model import local_folder
from snaketune.data.source_state import changed_checkpoint, record_checkpoint
from snaketune.utils.errors import UserError
from snaketune.workflow.job import Job
from snaketune.workflow.params import (
    DownloadCorpusParams,
    DownloadModelParams,
    DownloadTeacherParams,
    DownloadTextParams,
)
from snaketune.workflow.step import Step


def download(params: DownloadCorpusParams | DownloadModelParams) -> None:
    if isinstance(params, DownloadCorpusParams):
        from snaketune.data.download.fetch import fetch_corpus

        fetch_corpus(params)
    else:
        from snaketune.data.download.pretrained import fetch_model

        if folder := local_folder(params.pretrained):
            record_checkpoint(params.paths.sources("download_model"), folder)
        try:
            fetch_model(params)
        except UserError as error:
            raise (as_of_teacher(error) if isinstance(params, DownloadTeacherParams) else error) from error.__cause__


def as_of_teacher(error: UserError) -> UserError:
    text = str(error).replace("model.pretrained", "train.pseudo_labels.teacher")
    return UserError(text.replace("model.revision", "train.pseudo_labels.revision"))


def _params(job: Job) -> DownloadCorpusParams | DownloadModelParams:
    if job.part == "teacher":
        return DownloadTeacherParams.of(job.name, job.experiment)
    if job.part == "model":
        return DownloadModelParams.of(job.name, job.experiment, is_trained_here=bool(job.graph.parent(job.name)))
    return (DownloadTextParams if job.part == "text" else DownloadCorpusParams).of(job.name, job.experiment)


def _changed_checkpoint(job: Job, record: Path) -> str | None:
    folder = job.part == "model" and not job.graph.parent(job.name) and local_folder(job.experiment.model.pretrained)
    folder = local_folder(job.experiment.named_teacher) if job.part == "teacher" else folder
    return changed_checkpoint(record, folder) if folder else None


STEP = Step(
    f"{__name__}:download",
    _params,
    changed_source=_changed_checkpoint,
)
