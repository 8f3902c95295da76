import logging
import os
import shutil
import sys

import pytest

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]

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
    if "mlflow" in sys.modules:  # It would go on using an earlier test's mlflow.db.
        from tests.tracking.reading import forget_stores

        forget_stores()
    return Project(tmp_path, materials)


@pytest.fixture
def messages(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("snaketune"), "propagate", True)
    caplog.set_level(logging.INFO, "snaketune")
    return caplog


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("needs chromium on PATH")
    playwright = pytest.importorskip("playwright.sync_api")
    with playwright.sync_playwright() as driver:
        launched = driver.chromium.launch(executable_path=chromium, args=QUIET)
        yield launched
        launched.close()


@pytest.fixture
def page(browser):
    opened = browser.new_page()
    yield opened
    opened.close()
