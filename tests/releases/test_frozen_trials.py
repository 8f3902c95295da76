"""A release's trials and their MLflow runs, in this version. `freeze_trials.py` made the archive."""

import math
import re
import shutil
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

from snaketune.utils.files import read_json
from tests.project import Project
from tests.releases.freeze_trials import FORMER_WINNER, WINNER
from tests.tracking.reading import client, forget_stores, mlflow

RECORDS = [
    "SELECT run_uuid, start_time, lifecycle_stage FROM runs",
    "SELECT * FROM params",
    "SELECT * FROM metrics",
    "SELECT name, version, run_id FROM model_versions",
]


def records():
    with closing(sqlite3.connect("mlflow.db")) as database:
        return [set(database.execute(query)) for query in RECORDS]


def test_an_upgrade_validates_the_untouched_model_and_mends_the_runs_without_losing_a_record(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).with_name("21a4f56-trials.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    project = Project(tmp_path / "study")
    monkeypatch.chdir(project.root)
    forget_stores()
    before, scorings = records(), set(Path("results/.cache/evaluate").glob("*/test.parquet"))

    output = project.snakemake()

    assert not re.findall(r"\] training on", output)
    assert set(Path("results/.cache/evaluate").glob("*/test.parquet")) == scorings
    assert all(old <= new for old, new in zip(before, records(), strict=True))
    assert records()[0] == before[0]
    runs = client().search_runs(["1"], "params.percent_sample = '1' AND tags.superseded = 'false'")
    by_rate = {float(run.data.params["train.learning_rate"]): run for run in runs}
    former, winner = by_rate[FORMER_WINNER], by_rate[WINNER]
    assert former.info.run_name == "rejected learning_rate 0.0001: 100% of all, seed 0 (chat)"
    assert math.isnan(former.data.metrics["perplexity"])
    assert {run.data.tags["mlflow.parentRunId"] for run in runs if run is not winner} == {winner.info.run_id}
    for run in (former, winner):
        assert run.info.end_time - run.info.start_time == round(1000 * run.data.metrics["train_seconds"])
    [baseline] = client().search_runs(["1"], "params.percent_sample = '0'")
    validation = read_json(Path("results/chat/baseline/validation.json"))
    assert (
        baseline.data.metrics["best_validation_loss"]
        == validation["loss"]
        > winner.data.metrics["best_validation_loss"]
    )
    shutil.rmtree("results")
    # The release's champions were of half the data, which led on five validation rows by a hair.
    champion = client().get_model_version_by_alias("chat", "champion")
    assert (int(champion.version), champion.run_id) == (3, winner.info.run_id)
    for version in ("/1", "/2", "@champion"):
        assert len(mlflow.pyfunc.load_model(f"models:/chat{version}").predict(["3 sky"], {"max_new_tokens": 2})) == 1
