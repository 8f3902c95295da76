import csv
import json
import os
import subprocess
import sys

import pytest

from snaketune import SNAKEFILE
from tests.tiny import experiment

SCRIPT = """
import json, sys
from pathlib import Path
from benchmarks.speed.__main__ import CURVE, RACES, measure
from benchmarks.speed.races import Rules
measure([*RACES, CURVE], json.loads(sys.argv[1]), Rules(2, False, []), Path("bench.csv"))
"""


@pytest.mark.slow
def test_the_benchmark_runs_every_case_on_tiny_models(project):
    tasks = {"whisper": "speech_seq2seq", "masked_lm": "masked_lm", "ctc": "speech_ctc", "causal_lm": "causal_lm"}
    settings = {name: experiment(task, train={"steps": 100, "batch_size": 8}) for name, task in tasks.items()}
    settings["curve"] = experiment("causal_lm", percent_sample=[0.5, 1])
    del settings["curve"]["train"]  # It races with the defaults.
    for name in ("causal_lm", "curve"):
        settings[name]["model"]["max_length"] = 32  # The Trainer's side cuts no windows.
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(SNAKEFILE.parent), *sys.path])}
    subprocess.run([sys.executable, "-c", SCRIPT, json.dumps(settings)], env=environment, check=True)
    with (project.root / "bench.csv").open() as file:
        rows = {(row["case"], row["versus"]): row for row in csv.DictReader(file)}
    cases = [*tasks, "whisper_exact", "whisper_scoring"]
    expected = {(case, versus) for case in cases for versus in ("stock", "tuned")}
    assert rows.keys() == expected | {("curve", "tuned")}
    assert all(float(rows[case, "tuned"]["ratio"]) <= float(rows[case, "stock"]["ratio"]) for case in cases)
    padding = [float(rows[case, "stock"]["padding_share"]) for case in ("whisper", "whisper_exact")]
    assert 0 < padding[0] < padding[1] < 1
