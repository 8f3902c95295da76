"""Running a study in the working directory."""

import json
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from snaketune import SNAKEFILE
from snaketune.config.load import load_study
from snaketune.workflow.paths import ExperimentPaths, ScoredPaths


def run(experiments: dict[str, Any], with_baseline: str | None = None) -> dict[str, list[ScoredPaths]]:
    """Scores every point, and returns them by experiment. The baseline is called `untouched`."""
    configure(experiments)
    points: dict[str, list[ScoredPaths]] = {
        name: [ExperimentPaths(name).point(point) for point in experiment.points]
        for name, experiment in load_study([Path("config.yaml")], {}).experiments.items()
    }
    if with_baseline:
        points["untouched"] = [ExperimentPaths(with_baseline).baseline]
    make(point.metrics for group in points.values() for point in group)
    return points


def configure(experiments: dict[str, Any]) -> None:
    Path("config.yaml").write_text(json.dumps({"experiments": experiments}))


def make(targets: Iterable[Path]) -> None:
    command = [sys.executable, "-m", "snakemake", *map(str, targets), "--snakefile", str(SNAKEFILE)]
    subprocess.run([*command, "--cores", "16", "--resources", "gpu=2"], check=True)
