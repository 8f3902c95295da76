import os
import shutil

import pytest

from snaketune.tracking.connection import connected
from tests.tracking.reading import forget_stores


@pytest.fixture
def new_project(tmp_path, monkeypatch):
    """An empty working directory, with a name that needs quoting."""
    for name in [name for name in os.environ if name.startswith(("MLFLOW_TRACKING_", "MLFLOW_REGISTRY_"))]:
        monkeypatch.delenv(name)
    folder = tmp_path / "my prøject"
    folder.mkdir()
    monkeypatch.chdir(folder)
    forget_stores()
    return folder


@pytest.fixture(scope="session")
def empty_database(tmp_path_factory):
    folder = tmp_path_factory.mktemp("schema")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.delenv("MLFLOW_TRACKING_URI", raising=False)
        forget_stores()
        with connected():
            return folder / "mlflow.db"


@pytest.fixture
def project(empty_database, new_project):
    """With the schema already made, which saves each test a second."""
    shutil.copy(empty_database, "mlflow.db")
    return new_project
