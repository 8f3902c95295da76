"""What snaketune 0.1.0 left in MLflow, and how today's logging knows it for its own."""

from typing import TYPE_CHECKING

from snaketune.workflow.model_cache import TRAININGS
from snaketune.workflow.paths import CACHE

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

_NOTE_ENDINGS = (
    "The report is under Artifacts, and each point is a child run.",
    "The points with the best validation score.",
)
_FINGERPRINT_TAG = "snaketune.fingerprint"


def is_released_note(note: str) -> bool:
    """Its descriptions had no digest to tell them from a user's."""
    return note.endswith(_NOTE_ENDINGS)


def without_trial_values(run_name: str) -> str:
    """It put a rejected trial's values after the run's name."""
    return run_name.partition(" (trial: ")[0]


def has_released_input(run: "Run", name: str, recorded_hash: str) -> bool:
    """It named data sets by the hash of their tokens. An input cannot be taken off, so it stays the only one."""
    return any((each.dataset.name, each.dataset.digest) == (name, recorded_hash) for each in run.inputs.dataset_inputs)


def is_of_this_project(client: "MlflowClient", experiment_id: str) -> bool:
    """An experiment that names no project is ours if it has no trainings, or one that this project's cache knows."""
    runs = client.search_runs([experiment_id], f"tags.`{_FINGERPRINT_TAG}` != '' AND params.task != ''")
    known = {entry.name.rpartition("-")[2] for entry in (CACHE / TRAININGS).glob("*")}
    return not runs or any(run.data.tags[_FINGERPRINT_TAG] in known for run in runs)
