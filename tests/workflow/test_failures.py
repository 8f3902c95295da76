"""Real Snakemake and torchrun, killed, signalled and given bad input."""

import os
import signal
import subprocess
from contextlib import suppress

import psutil
import pytest

from snaketune.utils.files import read_json_lines
from snaketune.workflow.paths import TrainingPaths
from tests.project import Project, Trained
from tests.tiny import experiment
from tests.workflow.observing import all_gone, descendants, point_runs, steps_done, wait_for

POINT = "results/tiny/size_all/percent_100/seed_0"
STEPS = 500
ONE_THREAD = ("--set-threads", "train=1")  # Like the run that it is compared with.


def test_a_run_outlives_a_kill_a_dead_rank_and_three_signals_and_ends_with_the_same_bits(project):
    settings = experiment("causal_lm", train={"steps": STEPS, "save_steps": 20, "dropout": 0.1}, device="cpu")
    project.configure(tiny=settings)
    point = project.root / POINT

    def end(run, when, how):
        wait_for(lambda: run.poll() is not None or steps_done(point) > when)
        processes = descendants(run, "")
        [rank] = descendants(run, "snaketune.training.worker")
        how(rank)
        output = run.communicate()[0]
        wait_for(lambda: all_gone(processes), seconds=60)
        assert run.returncode != 0
        assert "Traceback" not in output
        return output

    def refuse_a_second_then_kill(rank):
        rank.suspend()
        assert "Another Snakemake is running" in project.snakemake(succeeds=False)
        first.kill()
        rank.resume()

    first = project.start(*ONE_THREAD)
    end(first, 30, refuse_a_second_then_kill)

    output = end(project.start(*ONE_THREAD), steps_done(point) + 30, psutil.Process.kill)
    assert "resuming from step" in output
    assert "A rank was ended by SIGKILL" in output

    third = project.start(*ONE_THREAD)
    output = end(third, steps_done(point) + 30, lambda _: os.killpg(third.pid, signal.SIGINT))
    stopped_at = steps_done(point)
    assert f"Stopped by a signal at step {stopped_at}." in output

    fourth = project.start(*ONE_THREAD, "--jobs", "4")  # which does not make it a cluster run
    output = end(fourth, steps_done(point) + 30, lambda _: os.killpg(fourth.pid, signal.SIGHUP))
    assert f"resuming from step {stopped_at}\n" in output
    stopped_at = steps_done(point)

    fifth = project.start(*ONE_THREAD)
    output = end(fifth, steps_done(point) + 30, lambda _: fifth.terminate())
    assert f"resuming from step {stopped_at}\n" in output
    stopped_at = steps_done(point)
    assert f"Stopped by a signal at step {stopped_at}." in output

    assert f"resuming from step {stopped_at}\n" in project.snakemake(*ONE_THREAD)
    assert point_runs(project) == [("tiny", "1", "FINISHED", list(range(1, STEPS + 1)))]
    whole, resumed = project.prepare(settings, "whole").train(), Trained(TrainingPaths(point))
    assert (resumed.weights, read_json_lines(point / "history.jsonl")) == (whole.weights, whole.history)


@pytest.mark.slow
def test_one_dead_rank_of_two_ends_the_job_and_changed_settings_then_start_afresh(project):
    project.configure(tiny=experiment("causal_lm", train={"steps": 100_000, "save_steps": 20}, device="cpu"))
    run = project.start(gpus=2)
    wait_for(lambda: steps_done(project.root / POINT) > 30)
    processes, [_, second] = descendants(run, ""), descendants(run, "snaketune.training.worker")
    second.kill()
    assert "A rank was ended by SIGKILL" in run.communicate(timeout=120)[0]
    wait_for(lambda: all_gone(processes), seconds=60)

    project.configure(tiny=experiment("causal_lm", train={"steps": 50}, device="cpu"))
    assert "resuming" not in project.snakemake(gpus=2)
    assert [steps for *_, status, steps in point_runs(project) if status != "KILLED"] == [list(range(1, 51))]


@pytest.fixture
def on_a_small_disk(materials, tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", disk], check=False).returncode:
        pytest.skip("mounting a disk needs root")
    yield Project(disk, materials)
    subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.mark.slow
def test_a_full_disk_is_named_and_the_run_then_resumes_under_nohup(on_a_small_disk, project):
    cramped, point = on_a_small_disk, on_a_small_disk.root / POINT
    settings = experiment("causal_lm", train={"steps": STEPS, "save_steps": 20, "dropout": 0.1}, device="cpu")
    cramped.configure(tiny=settings)
    run = cramped.start(*ONE_THREAD)
    wait_for(lambda: steps_done(point) > 30)
    processes, filler = descendants(run, ""), cramped.root / "filler"
    with suppress(OSError):
        filler.write_bytes(bytes(32 << 20))
    output = run.communicate(timeout=120)[0]
    assert run.returncode != 0
    assert output.count("The disk is full") == 2, output  # by the job, and in the closing words
    assert "Traceback" not in output, output
    wait_for(lambda: all_gone(processes), seconds=60)

    filler.unlink()
    stopped_at, handler = steps_done(point), signal.signal(signal.SIGHUP, signal.SIG_IGN)
    run = cramped.start(*ONE_THREAD)
    signal.signal(signal.SIGHUP, handler)
    wait_for(lambda: run.poll() is not None or steps_done(point) > stopped_at + 30)
    os.killpg(run.pid, signal.SIGHUP)
    output = run.communicate()[0]
    assert run.returncode == 0, output
    assert "resuming from step" in output
    assert point_runs(cramped) == [("tiny", "1", "FINISHED", list(range(1, STEPS + 1)))]
    assert Trained(TrainingPaths(point)).weights == project.prepare(settings).train().weights


def test_a_budget_of_no_gpu_is_refused(project):
    project.configure(tiny=experiment("causal_lm"))
    assert "To use no GPU, set device: cpu" in project.snakemake(gpus=0, succeeds=False)


def test_a_bad_setting_is_refused_before_any_job_without_a_traceback(project):
    project.configure(tiny=experiment("causal_lm", train={"learning_rat": 1}))
    output = project.snakemake(succeeds=False)
    assert "experiments.tiny.train.learning_rat: unknown key. Did you mean learning_rate?" in output
    assert "Traceback" not in output
    assert not (project.root / "results").exists()


def test_a_failed_job_shows_its_cause_last(project):
    (project.root / "empty.txt").write_text("\n")
    project.configure(tiny=experiment("masked_lm", data={"source": "empty.txt"}))
    output = project.snakemake(succeeds=False)
    causes = [line for line in output.splitlines() if line.startswith("[tiny] Error: ")]
    assert len(causes) == 2
    assert "empty.txt" in causes[-1]
    assert "Traceback" not in output
