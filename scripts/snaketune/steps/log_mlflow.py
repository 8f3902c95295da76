"""Complete the MLflow run of one point or baseline."""

from snaketune.tracking.state import is_logged
from snaketune.workflow.params import LogPointParams
from snaketune.workflow.step import Step

STEP = Step(
    "snaketune.tracking.points:log_mlflow",
    lambda job: LogPointParams(experiment=job.name, point=job.point),
    still_holds=lambda job: is_logged(job.folder.mlflow),
    is_forked=True,
    names_experiment=True,
)
