"""Bring a whole experiment up to date in MLflow: its points, its learning curve and its champion."""

from snaketune.tracking.state import is_logged
from snaketune.workflow.params import LogExperimentParams
from snaketune.workflow.rules import declared_rules
from snaketune.workflow.step import Step

preload = declared_rules
STEP = Step(
    "snaketune.tracking.experiment:log_experiment",
    lambda job: LogExperimentParams(experiment=job.name, experiments=dict(job.graph.experiments)),
    version=3,
    still_holds=lambda job: is_logged(job.folder.mlflow),
    is_forked=True,
    names_experiment=True,
)
