"""Have the teacher that the config names label the unlabelled rows, for all points."""

from snaketune.workflow.params import PseudoLabelParams
from snaketune.workflow.step import Step

STEP = Step(
    "snaketune.labelling.pseudo_labels:pseudo_label",
    lambda job: PseudoLabelParams.of(job.name, job.experiment),
    applies=lambda job: bool(job.experiment.named_teacher),
    runs_model=True,
    is_public=True,
)
