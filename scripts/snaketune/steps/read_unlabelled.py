"""Store the unlabelled rows that a model may label."""

from snaketune.data.source_state import changed_corpus
from snaketune.workflow.params import UnlabelledParams
from snaketune.workflow.step import Step

STEP = Step(
    "snaketune.labelling.unlabelled_rows:read_unlabelled",
    lambda job: UnlabelledParams.of(job.name, job.experiment),
    changed_source=lambda job, record: changed_corpus(record, job.experiment.data.unlabelled_corpus),
    cached=True,
)
