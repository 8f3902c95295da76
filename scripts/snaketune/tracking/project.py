"""Which MLflow experiment is this project's, on a server that other projects may use with the same names."""

import socket
import uuid
from pathlib import Path
from typing import TYPE_CHECKING

from snaketune.tracking.destination import sqlite_file
from snaketune.utils.console import log
from snaketune.utils.digests import digest_json
from snaketune.utils.files import atomically
from snaketune.workflow.migrations.mlflow import is_of_this_project
from snaketune.workflow.paths import PROJECT_ID

if TYPE_CHECKING:
    from mlflow import MlflowClient

FINGERPRINT_TAG = "snaketune.fingerprint"
_PROJECT_TAG, _FOLDER_TAG = "snaketune.project", "snaketune.folder"


def project_tags() -> dict[str, str]:
    """Either tells the project: its id outlasts a move, and its folder the removal of `results/`."""
    if not _is_shared():
        return {}
    if not PROJECT_ID.exists():
        with atomically(PROJECT_ID) as draft:
            draft.write_text(uuid.uuid4().hex)
    folder = digest_json([socket.gethostname(), str(Path.cwd())])
    return {_PROJECT_TAG: digest_json(PROJECT_ID.read_text(errors="replace").strip()), _FOLDER_TAG: folder}


def own_name(client: "MlflowClient", name: str) -> str:
    """Names the experiment and its registered model: as in the config, unless another project has that name."""
    if not (tags := project_tags()):
        return name
    from mlflow.entities import ViewType

    alike = client.search_experiments(ViewType.ALL, filter_string=f"name LIKE '{name}.%'")
    plain = client.get_experiment_by_name(name)
    for experiment in [*filter(None, [plain]), *(each for each in alike if each.name.startswith(f"{name}."))]:
        is_tagged = not tags.items().isdisjoint(experiment.tags.items())
        is_unclaimed = experiment is plain and _PROJECT_TAG not in experiment.tags
        if is_tagged or (is_unclaimed and is_of_this_project(client, experiment.experiment_id)):
            for key, value in tags.items() - experiment.tags.items() if experiment.lifecycle_stage == "active" else ():
                client.set_experiment_tag(experiment.experiment_id, key, value)
            return experiment.name
    if not plain:
        return name
    own = f"{name}.{tags[_PROJECT_TAG][:6]}"
    log.warning("MLflow's experiment %s is another project's. This one's runs and model are named %s.", name, own)
    return own


def _is_shared() -> bool:
    database = sqlite_file()
    return not (database and database.resolve().is_relative_to(Path.cwd()))
