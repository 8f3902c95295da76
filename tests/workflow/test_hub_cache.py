"""Nothing in `results/` is a link into the Hub's cache, which the user's other projects load from."""

import os
import shutil
from pathlib import Path

import pytest

from snaketune.utils.files import remove
from tests.chat import build_checkpoint, chat_experiment
from tests.workflow.cheap_project import CheapProject
from tests.workflow.in_process import NAME, InProcess

COMMIT = "c" * 40


@pytest.fixture
def upload(tmp_path, monkeypatch):
    """Lays a checkpoint out as the Hub's cache does, and gives its blobs."""
    blobs, snapshot = tmp_path / "hub/blobs", tmp_path / "hub/snapshots" / COMMIT
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda *_, **__: str(snapshot))

    def upload(checkpoint):
        shutil.copytree(checkpoint, blobs)
        snapshot.mkdir(parents=True)
        for blob in blobs.iterdir():
            (snapshot / blob.name).symlink_to(blob)
        return sorted(blobs.iterdir())

    return upload


def test_the_untouched_model_shares_its_weights_with_the_projects_copy_alone(project, monkeypatch, upload):
    blobs = upload(build_checkpoint("qwen"))
    InProcess(monkeypatch).make(chat_experiment("owner/model"), "summary")
    assert {blob.stat().st_nlink for blob in blobs} == {1}
    copy = Path("results/.cache/models/owner--model", COMMIT, "model.safetensors")
    assert Path("results", NAME, "baseline/model/model.safetensors").samefile(copy)


def test_the_links_that_an_earlier_release_made_become_copies_once(tmp_path, upload):
    study = CheapProject(tmp_path / "study", a={"model": {"pretrained": "owner/model"}})
    blobs = upload(study.root / "checkpoint")
    entry = study.snakemake().root / "results/.cache/models/owner--model" / COMMIT
    remove(entry)
    entry.mkdir()
    for blob in blobs:
        os.link(blob, entry / blob.name)
    study.edit("a", evaluate={"stride": 2})
    assert study.snakemake().trained == []
    assert {blob.stat().st_nlink for blob in blobs} == {1}

    os.link(weights := entry / "model.safetensors", published := tmp_path / "as the baseline does")
    study.edit("a", evaluate={"stride": 3})
    study.snakemake()
    assert weights.samefile(published) and weights.read_text() == "pretrained"
