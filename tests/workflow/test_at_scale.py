"""Long checks: twenty kills, and a sweep of forty points."""

import os
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest

from tests.project import Project
from tests.tiny import experiment
from tests.workflow.observing import all_gone, descendants, point_runs, steps_done, wait_for

pytestmark = pytest.mark.slow

POINT = "results/tiny/size_all/percent_100/seed_0"
SETTINGS = experiment(
    "causal_lm", train={"steps": 150, "save_steps": 10, "eval_steps": 40, "dropout": 0.1}, device="cpu"
)
STAGES = ["download", "preprocess", "train_tokenizer", "encode", "sample", "train", "evaluate", "log_mlflow"]
STAGES += ["report", "log_experiment"]
MOMENTS = [*STAGES, *["step"] * 4, *["checkpoint"] * 3, "evaluate", "log_mlflow", "published"]


def running_stages(run):
    stages = set()
    for step in descendants(run, "snaketune.steps."):
        with suppress(psutil.Error, IndexError):
            stages.add(" ".join(step.cmdline()).partition("snaketune.steps.main")[2].split()[0])
    return stages


def outcome(project):
    files = ["model/model.safetensors", "history.jsonl", "metrics.json"]
    return [(project.root / POINT / name).read_bytes() for name in files], point_runs(project)


def test_twenty_kills_each_end_as_the_uninterrupted_run(materials, tmp_path):
    def new_project(name):
        project = Project(tmp_path / name, materials)
        project.configure(tiny=SETTINGS)
        return project

    def start(project):
        with (project.root / "first.log").open("w") as log:
            return project.start(output=log)

    whole = new_project("whole")
    run, first_seen, lasts = start(whole), {}, {}
    while run.poll() is None:
        for stage in running_stages(run):
            lasts[stage] = time.monotonic() - first_seen.setdefault(stage, time.monotonic())
        time.sleep(0.1)
    assert run.returncode == 0

    def trial(seed, moment):
        chance, project = random.Random(seed), new_project(f"{seed}_{moment}")
        point, run = project.root / POINT, start(project)
        step = chance.randrange(15, 120)
        if moment in STAGES:
            wait_for(lambda: moment in running_stages(run), pause=0.1)
            time.sleep(chance.uniform(0, 0.6) * min(lasts[moment], 0.6 if moment == "encode" else 99))
        else:
            wait_for(lambda: steps_done(point) >= step)
        processes = [psutil.Process(run.pid), *descendants(run, "")]
        if moment == "checkpoint":
            catch_in_a_write(point, *descendants(run, "snaketune.training.worker"))
        if moment == "published":
            wait_for((point / "model").exists, pause=0.001)
        caught = running_stages(run) | ({"checkpoint"} if list(point.glob("work/*/checkpoints/.step*")) else set())
        # Every other time Snakemake alone is killed, and the rest must follow by itself.
        for process in processes if seed % 2 or moment == "checkpoint" else processes[:1]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        assert run.wait() == -signal.SIGKILL
        output = project.snakemake()
        assert all_gone(processes)
        assert outcome(project) == outcome(whole), f"after a kill in {moment}"
        assert "resuming from step" in output or moment not in ("step", "checkpoint")
        print(f"seed {seed}: killed in {', '.join(sorted(caught))}")
        return caught

    with ThreadPoolExecutor(min(4, os.cpu_count())) as pool:
        caught = list(pool.map(trial, range(len(MOMENTS)), MOMENTS))
    assert len(caught) == 20
    assert set().union(*caught) >= {*STAGES, "checkpoint"}


def catch_in_a_write(point, rank):
    """Leave the rank frozen with a checkpoint half written."""
    [folder] = point.glob("work/*/checkpoints")
    while True:
        wait_for(lambda: list(folder.glob(".step*")), pause=0.0005)
        rank.suspend()
        wait_for(lambda: rank.status() == psutil.STATUS_STOPPED)
        if list(folder.glob(".step*")):
            return
        rank.resume()


def test_forty_points_eight_at_a_time(project):
    sweep = {"percent_sample": [0.2, 0.4, 0.6, 0.8, 1], "seed": list(range(8)), "gpus": 1, "device": "cpu"}
    project.configure(tiny=experiment("causal_lm", **sweep))
    with (project.root / "run.log").open("w") as log:
        run, most = project.start(gpus=8, output=log), 0
    while run.poll() is None:
        most = max(most, len(descendants(run, "snaketune.launch.torchrun")))
        time.sleep(1)
    output = (project.root / "run.log").read_text()
    assert run.returncode == 0, output
    assert most == 8
    assert [status for _, _, status, _ in point_runs(project)] == ["FINISHED"] * 40
    assert all('"logged"' in marker.read_text() for marker in project.root.glob("results/tiny/size_*/*/*/mlflow.json"))
    assert "Error" not in output
