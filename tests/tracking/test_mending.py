"""What planning notices, and what the jobs that it then starts put right."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from snaketune.tracking.state import is_logged
from tests.tracking.made_up import NAME, PATHS, experiment, finish, log_all, log_point, point
from tests.tracking.reading import all_runs, artifact, champion, client, everything, forget_stores

MARKERS = [PATHS.point(point("50")).mlflow, PATHS.mlflow]


def all_are_due():
    return not any(map(is_logged, MARKERS))


def run_workflow():
    """Tells whether planning would have started both jobs. Afterwards it must start neither."""
    forget_stores()
    were_due = all_are_due()
    log_point(point("50"))
    log_all(experiment())
    assert all(map(is_logged, MARKERS))
    return were_due


@pytest.fixture
def logged(project):
    finish(experiment(), point("50"))
    run_workflow()


def test_a_deleted_database_is_rebuilt_each_time(logged, empty_database):
    before = everything()
    Path("mlflow.db").unlink()
    assert all_are_due() and not Path("mlflow.db").exists()
    run_workflow()
    assert everything() == before

    shutil.copy(empty_database, "mlflow.db")
    assert run_workflow()
    assert everything() == before


def test_deleted_artifacts_are_put_back(logged):
    shutil.rmtree("mlruns")

    assert run_workflow()
    assert "niner" in artifact(champion().run_id, "predictions.csv")
    assert Path(champion().source, "MLmodel").exists() and int(champion().version) == 1


@pytest.mark.parametrize("move", [shutil.move, shutil.copytree])
def test_artifacts_follow_the_project(logged, project, monkeypatch, move):
    run_id, elsewhere = champion().run_id, project.with_name("elsewhere")
    move(project, elsewhere)
    monkeypatch.chdir(elsewhere)

    assert run_workflow()
    assert champion().run_id == run_id
    assert Path(champion().source, "MLmodel").exists() and Path(champion().source).is_relative_to(elsewhere)
    paths = [
        client().get_experiment_by_name(NAME).artifact_location,
        client().get_model_version_download_uri(NAME, champion().version),
        *(run.info.artifact_uri for run in all_runs()),
    ]
    assert all(Path(path).is_relative_to(elsewhere) and Path(path).is_dir() for path in paths)


def test_another_address_gets_everything(logged, empty_database, tmp_path, monkeypatch):
    before = everything()
    shutil.copy(empty_database, tmp_path / "other.db")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/other.db")

    assert run_workflow()
    assert everything() == before


def test_a_damaged_database_is_left_alone_and_stops_nothing(new_project, caplog):
    finish(experiment(), point("50"))
    Path("mlflow.db").write_text("my notes " * 100)

    log_point(point("50"), expected="pending")

    assert "The database is damaged: move it away and keep it" in caplog.text and "delete" not in caplog.text
    assert Path("mlflow.db").read_text().startswith("my notes")


def test_planning_imports_nothing_heavy():
    modules = "snaketune.tracking.state, snaketune.tracking.live, snaketune.demo, snaketune.tracking.mirror_process"
    code = f"import sys, {modules}; print(*sys.modules)"
    imported = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout

    assert not {"mlflow", "numpy", "pandas", "sqlalchemy"} & set(imported.split())
