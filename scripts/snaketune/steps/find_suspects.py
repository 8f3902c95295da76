"""Rank the training clips by how badly audio and transcript agree."""

from snaketune.workflow.params import SuspectsParams
from snaketune.workflow.step import Step

STEP = Step(
    "snaketune.labelling.suspects:find_suspects",
    lambda job: SuspectsParams.of(job.name, job.experiment),
    extras=lambda job: [job.paths.top_suspects],
    runs_model=True,
    is_public=True,
)
