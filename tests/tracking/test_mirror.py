import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from snaketune.tracking.live import MIRROR_LOG, start_mirror, stop_mirror
from snaketune.tracking.mirror import Mirror
from snaketune.utils.files import read_json, write_json
from tests.tracking.made_up import (
    NAME,
    experiment,
    finish,
    history_lines,
    log_all,
    log_point,
    point,
    start_training,
    write_lines,
)
from tests.tracking.processes import wait_until
from tests.tracking.reading import client, curve, point_runs


def train_until(step, at=None, shift=0.0):
    paths = start_training(experiment(), at or point("50"))
    write_lines(paths.history, history_lines(range(1, step + 1), shift=shift))
    return paths


def only_run():
    [run] = point_runs()
    return run.info


def steps_logged():
    return [step for step, _ in curve(only_run().run_id, "train/loss")]


def test_the_mirrored_run_is_the_one_that_is_completed(project):
    mirror = Mirror([NAME])
    paths = train_until(3)
    write_lines(paths.speed, [{"step": 2, "examples_per_second": 20.0, "memory_bytes": 5}])
    with paths.history.open("a") as history:
        history.write('{"step": 4, "lo')
    mirror.update()
    live = only_run()
    assert (live.status, steps_logged()) == ("RUNNING", [1, 2, 3])
    assert curve(live.run_id, "train/examples_per_second") == [(2, 20)]

    train_until(7)
    mirror.update()
    assert steps_logged() == list(range(1, 8))

    finish(experiment(), point("50"))
    assert log_point(point("50")) == live.run_id
    mirror.close()
    assert (only_run().status, steps_logged()) == ("FINISHED", list(range(1, 11)))
    assert only_run().end_time - live.start_time == 60_000


def test_a_resumed_training_doubles_no_step(project):
    first = Mirror([NAME])
    train_until(6)
    first.update()
    train_until(8, shift=0.001)  # cut back and grown again, on other hardware
    first.update()
    first.close()
    assert (only_run().status, steps_logged()) == ("KILLED", list(range(1, 9)))

    second = Mirror([NAME])
    train_until(9, shift=0.002)
    second.update()
    assert (only_run().status, steps_logged()) == ("RUNNING", list(range(1, 10)))

    finish(experiment(), point("50"))
    second.close()
    assert (only_run().status, steps_logged()) == ("FINISHED", list(range(1, 11)))


def test_a_trial_ends_with_its_own_duration_after_the_next_has_begun(project):
    mirror = Mirror([NAME])
    first = train_until(3)
    first.on_trial.touch()
    mirror.update()
    write_json(first.run, read_json(first.run) | {"steps": 3, "train_seconds": 7.5})
    write_lines(start_training(experiment(train={"epochs": 1}), point("50")).history, history_lines([1]))
    mirror.update()

    ended, running = sorted(point_runs(), key=lambda run: run.info.status)
    assert (ended.info.status, ended.info.end_time - ended.info.start_time) == ("FINISHED", 7500)
    assert "train_examples" not in ended.data.metrics
    assert running.info.status == "RUNNING"


def test_a_pilot_gets_no_run(new_project):
    mirror = Mirror([NAME])
    paths = train_until(3)
    write_json(paths.run, read_json(paths.run) | {"pilot": True})

    mirror.update()
    mirror.close()

    assert not Path("mlflow.db").exists()


def test_what_was_there_before_is_not_mirrored(new_project):
    train_until(3)
    mirror = Mirror([NAME, "another"])
    finish(experiment(), point("100"))

    mirror.update()
    mirror.close()

    assert not Path("mlflow.db").exists()


def test_a_run_whose_mirror_was_killed_too_is_ended_by_the_next_workflow(project):
    mirror = Mirror([NAME])
    train_until(3)
    mirror.update()
    abandoned = only_run().run_id

    finish(experiment(), point("100"))
    log_all(experiment())

    info, last_loss = client().get_run(abandoned).info, client().get_metric_history(abandoned, "train/loss")[-1]
    assert (info.status, info.end_time) == ("KILLED", last_loss.timestamp)


@pytest.mark.slow
def test_the_process_closes_its_runs_and_ends_when_its_owner_is_killed(project):
    code = "from snaketune.tracking.live import *; m = start_mirror(sys.argv[1:]); print(m.pid); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-u", "-c", code, NAME], **pipes) as owner:
        mirror = psutil.Process(int(owner.stdout.readline()))
        wait_until(lambda: "following" in MIRROR_LOG.read_text())
        train_until(3)
        wait_until(lambda: client().get_experiment_by_name(NAME) and point_runs() and steps_logged())
        assert only_run().status == "RUNNING"
        owner.kill()

    wait_until(lambda: _has_ended(mirror))
    assert only_run().status == "KILLED"


def test_an_idle_process_stops_cleanly(new_project):
    process = start_mirror([NAME])

    stop_mirror(process)

    assert process.returncode == 0 and not Path("mlflow.db").exists()


def _has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
