import pytest


@pytest.fixture(autouse=True)
def _in_an_empty_project(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")


@pytest.fixture
def brief_tones(monkeypatch):
    """Lets a tenth of a second stand for a sentence, which keeps tests of other things quick."""
    monkeypatch.setattr("snaketune.data.prepare.checks.audio._FASTEST", float("inf"))
