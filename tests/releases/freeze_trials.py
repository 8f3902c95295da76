"""Freeze a release's trials: `python -m tests.releases.freeze_trials NAME`, in a checkout of it, writes NAME.tar.xz.

In the archived project a pretrained model was tuned at two rates, and then a third rate was added and won.
"""

import os
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

from tests.chat import build_checkpoint, chat_experiment
from tests.project import Project
from tests.releases.freeze import pack

DIVERGING, FORMER_WINNER, WINNER = 1e30, 1e-4, 5e-3


def freeze(name, scratch):
    project = Project(scratch / "study")
    with chdir(project.root):
        settings = chat_experiment(build_checkpoint("qwen"), percent_sample=[0.5, 1], device="cpu")
    for rates in ([DIVERGING, FORMER_WINNER], [DIVERGING, FORMER_WINNER, WINNER]):
        project.configure(chat=settings | {"train": settings["train"] | {"learning_rate": rates}})
        project.snakemake()
    pack(project, name)


if __name__ == "__main__":
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    with tempfile.TemporaryDirectory() as folder:
        freeze(sys.argv[1], Path(folder))
