"""What a user stored with a release opens in this version. `freeze.py` made the archives."""

import json
import re
import shutil
import tarfile
from contextlib import chdir
from pathlib import Path

import pytest
import yaml

from tests.project import Project
from tests.releases.freeze import INTERRUPTED, losses
from tests.workflow.observing import point_runs, query

RELEASE = Path(__file__).with_name("777d914")
LOSSES = json.loads(RELEASE.with_suffix(".json").read_text())
FINISHED = sorted(LOSSES.keys() - {INTERRUPTED})


def unpack(folder, release=RELEASE):
    with tarfile.open(release.with_suffix(".tar.xz")) as archive:
        archive.extractall(folder, filter="data")
    return Project(folder / "study")


def stored(project):
    """The finished points' weights and scores, and the ids of MLflow's runs."""
    names = ("model/model.safetensors", "history.jsonl")
    return {
        "files": {(point, name): (project.root / point / name).read_bytes() for point in FINISHED for name in names},
        "scores": {point: json.loads((project.root / point / "metrics.json").read_text()) for point in FINISHED},
        "runs": sorted(query(project, "SELECT run_uuid FROM runs WHERE lifecycle_stage = 'active'")),
    }


@pytest.fixture(
    scope="module", params=["777d914", pytest.param("21a4f56", marks=[pytest.mark.slow, pytest.mark.promise])]
)
def upgraded(tmp_path_factory, request):
    release = RELEASE.with_name(request.param)
    project = unpack(tmp_path_factory.mktemp("release"), release)
    project.losses = json.loads(release.with_suffix(".json").read_text())
    project.before = stored(project)
    [checkpoint] = project.root.glob("results/**/checkpoints/step_*")
    project.stopped_at = int(checkpoint.name.removeprefix("step_"))
    project.output = project.snakemake()
    return project


def test_only_the_interrupted_point_trains_and_from_where_it_stopped(upgraded):
    assert re.findall(r"\[(.*)\] training on", upgraded.output) == ["causal_lm: size all, 100%, seed 0"]
    assert f"resuming from step {upgraded.stopped_at}\n" in upgraded.output
    assert losses(upgraded)[INTERRUPTED] == pytest.approx(upgraded.losses[INTERRUPTED], rel=1e-3)


def test_finished_points_keep_their_weights_and_scores(upgraded):
    after = stored(upgraded)
    assert after["files"] == upgraded.before["files"]
    for point, scores in upgraded.before["scores"].items():
        # The release gave a share the interval of an error rate, and let this Whisper loop past its clips' duration.
        corrected = ("token_accuracy_", *(["wer_raw"] if "speech_seq2seq" in point else []))
        kept = {name: score for name, score in scores.items() if not name.startswith(corrected)}
        assert {name: after["scores"][point][name] for name in kept} == kept
    summary = (upgraded.root / "results/summary.csv").read_text().splitlines()
    assert len(summary) == 1 + len(LOSSES) + 2  # with the header and two baselines


def test_mlflow_keeps_its_runs_and_completes_the_interrupted_one(upgraded):
    assert stored(upgraded)["runs"] == upgraded.before["runs"]
    assert ("causal_lm", "1", "FINISHED", list(range(1, len(LOSSES[INTERRUPTED]) + 1))) in point_runs(upgraded)


@pytest.mark.parametrize("point", FINISHED)
def test_training_afresh_gives_the_releases_losses(point, tmp_path):
    """With dropout, masks and augmentation on, so their random numbers are the release's too."""
    project, name = unpack(tmp_path), point.split("/")[1]
    shutil.rmtree(project.root / "results")
    settings = yaml.safe_load((project.root / "config.yaml").read_text())["experiments"][name]
    with chdir(project.root):
        assert project.prepare(settings).train().losses == pytest.approx(LOSSES[point], rel=1e-4)
