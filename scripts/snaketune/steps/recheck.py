"""Confirm from the cache the points that are on disk but not in this run."""

from snaketune.workflow.job import Job
from snaketune.workflow.params import RecheckParams
from snaketune.workflow.step import Step


def _params(job: Job) -> RecheckParams:
    graph = job.graph
    return RecheckParams(experiment=job.name, experiments=dict(graph.experiments), places=graph.outside_run(job.name))


STEP = Step(
    "snaketune.workflow.recheck:recheck",
    _params,
    names_experiment=True,
)
