"""Write each test clip to a file of its own."""

from snaketune.workflow.params import ExperimentParams
from snaketune.workflow.step import Step

STEP = Step(
    "snaketune.data.prepare.test_list:copy_test_audio",
    lambda job: ExperimentParams(experiment=job.name),
    is_public=True,
)
