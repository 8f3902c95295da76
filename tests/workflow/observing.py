"""Looking at a run from outside: its processes, its files and its MLflow database."""

import sqlite3
import time
from contextlib import closing, suppress

import psutil


def wait_for(condition, seconds=300, pause=0.02):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(pause)
    return result


def descendants(process, module="snaketune."):
    """Those whose command is `python -m` of a module whose name begins so."""
    found = []
    with suppress(psutil.NoSuchProcess):
        for child in psutil.Process(process.pid).children(recursive=True):
            with suppress(psutil.Error, ValueError):
                words = child.cmdline()
                if words[words.index("-m") + 1].startswith(module):
                    found.append(child)
    return found


def all_gone(processes):
    def is_gone(process):
        try:
            return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return all(map(is_gone, processes))


def steps_done(point):
    return max((history.read_bytes().count(b"\n") for history in point.glob("work/*/history.jsonl")), default=0)


def query(project, statement, *values):
    with closing(sqlite3.connect(project.root / "mlflow.db")) as connection:
        return connection.execute(statement, values).fetchall()


def point_runs(project):
    """Each run that has the sweep keys: its experiment, percent_sample, status, and the steps of its loss curve."""
    runs = query(
        project,
        "SELECT run_uuid, experiments.name, value, status FROM runs JOIN params USING (run_uuid) "
        "JOIN experiments USING (experiment_id) WHERE key = 'percent_sample' AND runs.lifecycle_stage = 'active'",
    )
    curve = "SELECT step FROM metrics WHERE run_uuid = ? AND key = 'train/loss' ORDER BY step"
    return sorted((*rest, [step for (step,) in query(project, curve, id_)]) for id_, *rest in runs)
