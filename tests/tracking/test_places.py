"""Folders with odd names, and a store that two projects share."""

import shutil
from pathlib import Path

import pytest

from snaketune.tracking.destination import local_folder
from snaketune.tracking.state import is_logged
from tests.tracking.made_up import NAME, PATHS, experiment, finish, log_all, point
from tests.tracking.reading import all_runs, artifact, champion, client, forget_stores


def enter(folder, monkeypatch):
    folder.mkdir(parents=True, exist_ok=True)
    monkeypatch.chdir(folder)
    forget_stores()


@pytest.mark.parametrize("name", ["100%41 a%20b", 'it\'s "mine"', "a#b?c"])
def test_all_stays_in_the_project_whatever_its_folder_is_called(project, tmp_path, monkeypatch, name):
    enter(folder := tmp_path / "odd" / name, monkeypatch)
    shutil.copy(project / "mlflow.db", folder)
    finish(experiment(), point("50"))
    log_all(experiment())

    assert list(folder.parent.iterdir()) == [folder] and is_logged(PATHS.mlflow)
    assert "niner" in artifact(champion().run_id, "predictions.csv")
    assert list(folder.glob("mlruns/*/*/artifacts/model/MLmodel"))


def test_a_database_is_made_in_a_folder_with_both_kinds_of_quote(new_project, monkeypatch):
    enter(folder := new_project / 'it\'s "mine"', monkeypatch)
    finish(experiment(), point("50"))
    log_all(experiment())

    assert is_logged(PATHS.mlflow)
    assert client().get_experiment("0").artifact_location == str(folder / "mlruns/0")


@pytest.mark.parametrize("lost", ["", "MLmodel", "artifacts/transformers"])
def test_a_champion_whose_files_were_deleted_is_put_back(project, lost):
    finish(experiment(), point("50"))
    log_all(experiment())
    folder = local_folder(champion().source)
    before = sorted(folder.rglob("*"))
    shutil.rmtree(folder / lost) if (folder / lost).is_dir() else (folder / lost).unlink()

    assert not is_logged(PATHS.mlflow)
    log_all(experiment())
    assert sorted(folder.rglob("*")) == before and is_logged(PATHS.mlflow)


@pytest.mark.parametrize("is_tagged", [True, False])
def test_two_projects_with_one_name_keep_their_runs_and_champions(project, tmp_path, monkeypatch, is_tagged):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{shutil.copy('mlflow.db', tmp_path / 'shared.db')}")
    finish(experiment(), point("50"))
    log_all(experiment())
    first, own = champion().run_id, client().get_experiment_by_name(NAME)
    for tag in [] if is_tagged else ["snaketune.project", "snaketune.folder"]:
        client().delete_experiment_tag(own.experiment_id, tag)

    enter(tmp_path / "second", monkeypatch)
    finish(other := experiment(train={"epochs": 7}), point("50"))
    log_all(other)
    [name] = {model.name for model in client().search_registered_models()} - {NAME}
    assert name.startswith(f"{NAME}.") and client().get_model_version_by_alias(name, "champion").run_id != first
    assert f"models:/{name}@champion" in client().get_experiment_by_name(name).tags["mlflow.note.content"]
    assert champion().run_id == first and {run.data.tags.get("superseded") for run in all_runs()} <= {"false", None}

    shutil.rmtree("results")
    finish(other, point("50"))
    log_all(other)
    enter(Path(shutil.move(project, tmp_path / "moved")), monkeypatch)
    log_all(experiment())
    assert len(client().search_registered_models()) == 2 and champion().run_id == first
