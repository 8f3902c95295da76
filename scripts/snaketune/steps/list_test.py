"""List the test rows, and look up their groups."""

from snaketune.workflow.params import ListTestParams
from snaketune.workflow.step import Step

STEP = Step(
    "snaketune.data.prepare.test_list:list_test",
    lambda job: ListTestParams.of(job.name, job.experiment),
    extras=lambda job: [job.paths.test_groups],
    is_public=True,
)
