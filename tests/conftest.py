import logging
import os

import pytest

# Set before any library reads them.
os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", HF_HUB_DISABLE_TELEMETRY="1", TOKENIZERS_PARALLELISM="false")
os.environ.pop("MLFLOW_TRACKING_URI", None)


@pytest.fixture(scope="session")
def materials(tmp_path_factory):
    """Tiny corpora and checkpoints, built once."""
    from tests.tiny import build_materials

    return build_materials(tmp_path_factory.mktemp("materials"))


@pytest.fixture
def project(materials, tmp_path, monkeypatch):
    from tests.project import Project

    monkeypatch.chdir(tmp_path)
    return Project(tmp_path, materials)


@pytest.fixture
def messages(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("snaketune"), "propagate", True)
    caplog.set_level(logging.INFO, "snaketune")
    return caplog
