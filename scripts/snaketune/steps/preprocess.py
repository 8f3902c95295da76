"""Read every source into one table, and fix the splits and the order of the training rows."""

from snaketune.data.source_state import changed_corpus
from snaketune.workflow.finished_study import keep_splits, refuse_moved_rows
from snaketune.workflow.params import PreprocessParams
from snaketune.workflow.step import Step

STEP = Step(
    "snaketune.data.prepare.preprocess:preprocess",
    lambda job: PreprocessParams.of(job.name, job.experiment),
    version=3,
    changed_source=lambda job, record: changed_corpus(record, job.experiment.data),
    before_removal=keep_splits,
    check_outputs=refuse_moved_rows,
    cached=True,
)
