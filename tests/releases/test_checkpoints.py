"""The frozen study's checkpoint of format 1, and those that descend from it."""

import shutil
from pathlib import Path

import pytest
import torch
import yaml

from snaketune.utils.digests import digest_file
from snaketune.utils.files import read_json, write_json
from tests.releases.freeze import INTERRUPTED
from tests.releases.test_frozen_study import unpack


def assert_resumes_with(prepared, weights, best):
    trainer = prepared.training()
    torch.testing.assert_close(trainer.task.trained_weights(), weights, rtol=0, atol=0)
    trainer.progress.step += 1
    trainer._save()
    trainer.checkpoints.load_best(trainer.task.trained_weights())
    torch.testing.assert_close(trainer.task.trained_weights(), best, rtol=0, atol=0)
    return trainer.paths.checkpoints / f"step_{trainer.progress.step}"


@pytest.mark.parametrize("most_bytes_held", [1 << 30, 0])
def test_the_best_weights_of_format_1_last_through_later_checkpoints(tmp_path, monkeypatch, most_bytes_held):
    monkeypatch.setattr("snaketune.training.checkpoints._MOST_BYTES_HELD", most_bytes_held)
    project = unpack(tmp_path)
    monkeypatch.chdir(project.root)
    [stored] = Path(INTERRUPTED).glob("work/*/checkpoints/step_*")
    first = shutil.copytree(stored, Path("run/checkpoints", stored.name))
    shutil.rmtree("results")
    prepared = project.prepare(yaml.safe_load(Path("config.yaml").read_text())["experiments"]["causal_lm"])
    weights = torch.load(first / "state.pt")["weights"]
    best = {name: weight + 1 for name, weight in weights.items()}

    def put_pickled_best(checkpoint):
        torch.save(best, checkpoint / "best.pt")
        manifest = read_json(checkpoint / "manifest.json")
        digests = {name: digest for name, digest in manifest["digests"].items() if not name.startswith("best")}
        digests["best.pt"] = digest_file(checkpoint / "best.pt")
        write_json(checkpoint / "manifest.json", manifest | {"digests": digests})

    put_pickled_best(first)
    assert_resumes_with(prepared, weights, best)
    later = assert_resumes_with(prepared, weights, best)
    # A release carried the file on into checkpoints of format 2.
    shutil.rmtree(later / "best")
    put_pickled_best(later)
    assert_resumes_with(prepared, weights, best)
