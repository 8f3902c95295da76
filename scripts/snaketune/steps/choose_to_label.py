"""List what to label next."""

from snaketune.data.source_state import changed_corpus
from snaketune.workflow.job import Job
from snaketune.workflow.params import ToLabelParams
from snaketune.workflow.step import Step


def _params(job: Job) -> ToLabelParams:
    experiments = {name: job.graph.experiments[name] for name in job.graph.with_parents(job.name)}
    return ToLabelParams(experiment=job.name, experiments=experiments)


STEP = Step(
    "snaketune.labelling.to_label:choose_to_label",
    _params,
    applies=lambda job: bool(job.experiment.data.unlabelled),
    changed_source=lambda job, record: changed_corpus(record, job.experiment.data.unlabelled_corpus),
    runs_model=True,
    is_public=True,
)
