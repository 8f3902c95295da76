"""Freeze a release: `python -m tests.releases.freeze NAME`, in a checkout of it, writes NAME.tar.xz and NAME.json.

The archive is a project as its user would have left it: four tasks scored, one point interrupted, and MLflow's
database. The other file holds every step's loss, and for the interrupted point those of an unbroken run.
"""

import json
import lzma
import os
import shutil
import signal
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np

from snaketune import SNAKEFILE
from tests import tiny
from tests.project import Project
from tests.workflow.observing import descendants, point_runs, steps_done, wait_for

INTERRUPTED = "results/causal_lm/size_all/percent_100/seed_0"
_AUGMENTED = {"steps": 8, "speed_perturbation": True, "spec_augment": True}
_SPEECH = {"validation_size": 2, "test_size": 3}
STUDY = {
    "causal_lm": tiny.experiment("causal_lm", train={"epochs": 25, "eval_steps": 10}, percent_sample=[0.1, 1]),
    "masked_lm": tiny.experiment("masked_lm", train={"steps": 8}),
    "speech_ctc": tiny.experiment("speech_ctc", data=_SPEECH, train=_AUGMENTED),
    "speech_seq2seq": tiny.experiment("speech_seq2seq", data=_SPEECH, train=_AUGMENTED),
}


def build_small_materials(folder):
    """Without noise and with few clips, so that the archive stays small."""
    folder.mkdir()
    tiny.build_materials(folder)
    shutil.rmtree(folder / "speech")
    texts = [*tiny.WORDS, *(f"{first} {second}" for first, second in zip(tiny.WORDS, tiny.WORDS[3:], strict=False))]

    def tones(index, text):
        periods = [20 + 4 * tiny.WORDS.index(word) for word in text.split()]
        return np.concatenate([0.3 * np.sin(np.arange(4000 + 150 * index) * 2 * np.pi / period) for period in periods])

    tiny.write_speech(folder / "speech", [(text, tones(index, text)) for index, text in enumerate(texts)])


def losses(project):
    histories = sorted(project.root.glob("results/*/size_*/*/*/history.jsonl"))
    return {
        str(file.parent.relative_to(project.root)): [json.loads(line)["loss"] for line in file.read_text().splitlines()]
        for file in histories
    }


def pack(project, name):
    """Without the names of this machine's folders, which logs and models hold."""
    for log in project.root.glob("**/*.log"):
        log.write_text("")
    for model in project.root.glob("mlruns/**/MLmodel"):
        model.write_text(model.read_text().replace(str(SNAKEFILE.parent), "/snaketune"))
    with tarfile.open(Path(__file__).with_name(f"{name}.tar.xz"), "w:xz", preset=9 | lzma.PRESET_EXTREME) as archive:
        archive.add(project.root, "study", filter=lambda file: None if "/.snakemake" in file.name else file)


def freeze(name, scratch):
    project = Project(scratch / "study")
    build_small_materials(project.root / "materials")
    study = {key: settings | {"device": "cpu"} for key, settings in STUDY.items()}
    project.configure(**study)
    project.snakemake("--until", "download")
    project.snakemake("--config", "percent_sample=0.1", "experiment=causal_lm")
    project.snakemake("--config", "experiment=masked_lm,speech_ctc,speech_seq2seq")
    run = project.start()
    wait_for(lambda: steps_done(project.root / INTERRUPTED) > 30)
    [rank] = descendants(run, "snaketune.training.worker")
    rank.suspend()
    wait_for(lambda: any(status == "RUNNING" and steps for *_, status, steps in point_runs(project)), pause=1)
    os.killpg(run.pid, signal.SIGINT)
    rank.resume()
    assert "Stopped by a signal at step" in run.communicate()[0]
    pack(project, name)
    project.snakemake()
    Path(__file__).with_name(f"{name}.json").write_text(json.dumps(losses(project)) + "\n")


if __name__ == "__main__":
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    with tempfile.TemporaryDirectory() as folder:
        freeze(sys.argv[1], Path(folder))
