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
from benchmarks.speed.__main__ import CASES, measure
from benchmarks.speed.races import Rules
measure(list(CASES), json.loads(sys.argv[1]), Rules(2, 2, True, [], 1), Path("bench.csv"))
"""


@pytest.mark.slow
def test_the_benchmark_runs_every_case_on_tiny_models(project):
    tasks = {"whisper": "speech_seq2seq", "masked_lm": "masked_lm", "ctc": "speech_ctc", "causal_lm": "causal_lm"}
    settings = {name: experiment(task, train={"steps": 100, "batch_size": 8}) for name, task in tasks.items()}
    settings["time_to_perplexity"] = experiment("causal_lm", train={"steps": 16})
    for name in ("causal_lm", "time_to_perplexity"):
        settings[name]["model"]["max_length"] = 32  # The Trainer's side cuts no windows.
    environment = os.environ | {"PYTHONPATH": str(SNAKEFILE.parent)}
    subprocess.run([sys.executable, "-c", SCRIPT, json.dumps(settings)], env=environment, check=True)
    with (project.root / "bench.csv").open() as file:
        rows = {(row["case"], row["versus"]): row for row in csv.DictReader(file)}
    cases = [*tasks, "whisper_unpacked", "whisper_scoring"]
    expected = {(case, versus) for case in cases for versus in ("stock", "tuned")}
    assert rows.keys() == expected | {("time_to_perplexity", "tuned")}
    assert all(float(rows[case, "tuned"]["ratio"]) <= float(rows[case, "stock"]["ratio"]) for case in cases)
    padding = [float(rows[case, "stock"]["padding_share"]) for case in ("whisper", "whisper_unpacked")]
    assert 0 < padding[0] < padding[1] < 1
