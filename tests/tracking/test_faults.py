import random
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from snaketune.utils.files import read_json
from tests.tracking.made_up import (
    NAME,
    PATHS,
    experiment,
    finish,
    log_all,
    log_point,
    point,
)
from tests.tracking.processes import arguments, command
from tests.tracking.reading import all_runs, champion, client, everything, forget_stores, point_runs

# Runs a step, and kills it just before its database commits for the given time.
KILLED_AT_COMMIT = """
import itertools, os, runpy, sys, sqlalchemy
commits, fatal, step = itertools.count(1), int(sys.argv.pop(1)), sys.argv.pop(1)
count = lambda connection: next(commits) == fatal and os.kill(os.getpid(), 9)
sqlalchemy.event.listen(sqlalchemy.Engine, "commit", count)
runpy.run_module(step, run_name="__main__")
"""


def killed_at(commit):
    given = [str(commit), "snaketune.steps.main", *arguments("log_experiment")]
    return subprocess.run([sys.executable, "-c", KILLED_AT_COMMIT, *given]).returncode == -9


@pytest.mark.parametrize("jobs", [2, pytest.param(8, marks=pytest.mark.slow)])
def test_jobs_that_start_together_share_one_new_database(new_project, jobs):
    points = [point("50", seed) for seed in range(jobs)]
    for at in points:
        finish(experiment(), at)

    processes = [subprocess.Popen(command("log_mlflow", at)) for at in points]

    assert [process.wait() for process in processes] == [0] * jobs
    assert {read_json(PATHS.point(at).mlflow)["status"] for at in points} == {"logged"}
    assert (len(point_runs()), len(all_runs())) == (jobs, jobs + 1)


@pytest.mark.slow
def test_a_kill_while_the_schema_is_made_leaves_no_database(new_project):
    finish(experiment(), point("50"))

    assert killed_at(2)

    assert not Path("mlflow.db").exists()


def test_a_deleted_database_s_journal_is_not_played_into_the_new_one(project):
    finish(experiment(), point("50"))
    code = "import os, sqlite3; c = sqlite3.connect('mlflow.db'); c.execute('PRAGMA cache_size = 1'); "
    code += "c.execute('UPDATE experiments SET name = zeroblob(999999)'); os.kill(os.getpid(), 9)"
    subprocess.run([sys.executable, "-c", code])
    assert Path("mlflow.db-journal").exists()
    Path("mlflow.db").unlink()

    log_point(point("50"))

    assert len(point_runs()) == 1


@pytest.mark.slow
def test_a_kill_at_any_commit_is_mended_by_the_next_job(project, empty_database):
    finish(experiment(), point("50"))
    log_all(experiment())
    expected, chance, commit, kills = everything(), random.Random(0), 0, 0

    while True:
        commit += chance.randint(1, 7)
        shutil.copy(empty_database, "mlflow.db")
        shutil.rmtree("mlruns")
        forget_stores()
        if not killed_at(commit):
            break
        kills += 1
        log_all(experiment())

        assert everything() == expected, f"after a kill at commit {commit}"
        assert len(client().search_model_versions(f"name = '{NAME}'")) == 1
        assert Path(champion().source, "MLmodel").exists()
    assert kills >= 8
