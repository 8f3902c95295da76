"""Account for every row that was read."""

from snaketune.workflow.job import Job
from snaketune.workflow.params import AuditParams
from snaketune.workflow.step import Step


def _params(job: Job) -> AuditParams:
    parts = [each.part for each in job.inputs if each.stage == "encode"]
    return AuditParams(experiment=job.name, parts=parts, sample_by=job.experiment.data.sample_by)


STEP = Step(
    "snaketune.data.prepare.audit:audit",
    _params,
    version=2,
    is_forked=True,
    is_public=True,
)
