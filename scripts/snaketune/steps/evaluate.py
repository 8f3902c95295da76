"""Score a point, or the untouched checkpoint, on the test sets."""

from pathlib import Path

from snaketune.store import problems
from snaketune.workflow.job import Job
from snaketune.workflow.params import EvaluateParams
from snaketune.workflow.paths import LANGUAGE_MODEL, MODEL_CARD
from snaketune.workflow.step import Step


def _extras(job: Job) -> list[Path]:
    beside_weights = [job.folder.model / name for name in (MODEL_CARD, LANGUAGE_MODEL) if job.point]
    return [*job.folder.score_tables, job.folder.root / problems.FILE, *beside_weights]


STEP = Step(
    "snaketune.scoring.test_sets:evaluate",
    lambda job: EvaluateParams.of(job.name, job.experiment, job.point),
    extras=_extras,
    runs_model=True,
    is_forked=True,
    is_public=True,
)
