import shutil
import socket
import subprocess
from pathlib import Path

import pytest

from snaketune.tracking.destination import public_uri, without_secrets
from snaketune.tracking.state import is_logged
from snaketune.utils.files import read_json
from tests.tracking.made_up import NAME, PATHS, experiment, finish, log_all, log_point, point
from tests.tracking.processes import command, free_port, tracking_server
from tests.tracking.reading import artifact, champion, client, curve, everything

MARKER = PATHS.point(point("50")).mlflow


@pytest.fixture
def port(new_project, monkeypatch):
    """Of a server that is not running, with two points to log to it."""
    port = free_port()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://pilot:hunter2@127.0.0.1:{port}")
    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", "hunter3")
    finish(experiment(), point("50"))
    finish(experiment(), point("100"), validation=0.25)
    return port


def test_a_server_that_is_down_gives_one_warning_without_secrets(port):
    down = subprocess.run(command("log_mlflow", point("50")), capture_output=True, text=True, check=True)

    assert f"could not log to MLflow at http://127.0.0.1:{port}" in down.stdout
    assert "Connection refused" in down.stdout and len(down.stdout.splitlines()) == 1
    assert "hunter" not in down.stdout + down.stderr and "pilot" not in down.stdout + down.stderr
    assert read_json(MARKER)["status"] == "pending"
    assert not is_logged(MARKER) and "hunter" not in MARKER.read_text()


@pytest.mark.slow
@pytest.mark.promise
def test_a_server_that_is_back_is_caught_up(empty_database, port, tmp_path):
    log_point(point("50"), expected="pending")
    folder = tmp_path / "server"
    folder.mkdir()
    shutil.copy(empty_database, folder)
    with tracking_server(folder, port):
        run_id = log_point(point("50"))
        log_all(experiment())
        before = everything()
        log_all(experiment())

        assert everything() == before and len(before) == 3
        assert len(curve(run_id, "train/loss")) == 10
        assert "niner" in artifact(run_id, "predictions.csv")
        assert "python_function" in artifact(champion().run_id, "model/MLmodel")
        assert len(client().search_model_versions(f"name = '{NAME}'")) == 1

    assert is_logged(MARKER)
    assert not Path("mlflow.db").exists() and not Path("mlruns").exists()
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"hunter" in path.read_bytes()]


@pytest.mark.slow
def test_a_server_that_never_answers_is_given_up(new_project, monkeypatch, caplog):
    finish(experiment(), point("50"))
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{silent.getsockname()[1]}")
        log_point(point("50"), expected="pending")

    assert "timed out" in caplog.text


@pytest.mark.parametrize(
    ("uri", "public"),
    [
        ("https://pilot:hunter%402@example.org/mlflow", "https://example.org/mlflow"),
        ("https://pilot:Hunter/2x@hunter3@example.org", "https://example.org"),
        ("postgresql+psycopg://example.org/db?password=hunter2", "postgresql+psycopg://example.org/db"),
        ("pilot:hunter2@example.org", "example.org"),
    ],
)
def test_credentials_are_taken_out_of_addresses_and_messages(monkeypatch, uri, public):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)

    assert public_uri() == public
    assert "hunter" not in without_secrets(f"cannot parse {uri} or {uri.lower()}").lower()
