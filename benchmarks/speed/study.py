"""The default study from an empty folder: its wall time, and how much of that is steps and scoring."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from snaketune import SNAKEFILE
from snaketune.files import read_json

_SLOTS = 2


def whole_study() -> dict[str, Any]:
    config = SNAKEFILE.with_name("config.yaml")
    with tempfile.TemporaryDirectory(dir=Path.cwd()) as folder:
        command = [sys.executable, "-m", "snakemake", "--snakefile", SNAKEFILE, "--configfile", config]
        start = time.perf_counter()
        subprocess.run([*command, "--cores", "16", "--resources", f"gpu={_SLOTS}"], cwd=folder, check=True)
        seconds = time.perf_counter() - start
        working = 0.0
        for file in Path(folder).glob("results/*/size_*/*/*/run.json"):
            run = read_json(file)
            training = sum(trial["train_seconds"] or 0 for trial in run.get("trials", [run]))
            working += (training + read_json(file.with_name("scored.json"))["seconds"]) * run["hardware"]["ranks"]
    # With one GPU in sight, the budget is lowered to one.
    slots = _SLOTS if run["hardware"]["device"].startswith("CPU") else 1
    return {"case": "study", "seconds": round(seconds, 1), "working_share": round(working / slots / seconds, 2)}
