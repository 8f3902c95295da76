"""Estimate an n-gram model from the given text, or check a given one."""

from pathlib import Path

from snaketune.data.source_state import changed_corpus
from snaketune.workflow.job import Job
from snaketune.workflow.params import LanguageModelParams
from snaketune.workflow.step import Step


def _params(job: Job) -> LanguageModelParams:
    return LanguageModelParams.of(job.name, job.experiment, None)


def _changed_text(job: Job, record: Path) -> str | None:
    return changed_corpus(record, _params(job).language_model.as_corpus)


STEP = Step(
    "snaketune.data.prepare.language_model:build_language_model",
    _params,
    changed_source=_changed_text,
    cached=True,
)
