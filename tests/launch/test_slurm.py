"""What the rules ask of Slurm. tests/workflow/on_slurm.sh tries it on a real one."""

import re
import shutil
import subprocess
import sys

import pytest

from snaketune import SNAKEFILE
from tests.tiny import experiment


def test_gpus_lie_on_one_node_and_trainings_are_signalled_early_beside_the_users_own_options(project):
    pytest.importorskip("snakemake_executor_plugin_slurm")
    profile = shutil.copytree(SNAKEFILE.parent / "profiles/slurm", project.root / "slurm")
    with (profile / "config.yaml").open("a") as file:
        file.write("""  slurm_extra: "'--nice=5'"\n""")
    project.configure(long=experiment("causal_lm", gpus=2), short=experiment("causal_lm", gpus=2, slurm={"minutes": 4}))
    command = [sys.executable, "-m", "snakemake", "-n", "-s", str(SNAKEFILE), "--profile", str(profile)]
    run = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert run.returncode == 0, run.stdout
    jobs = re.findall(r"^rule (\w+):\n(?:    .*\n)*?    resources: (.*)", run.stdout, flags=re.MULTILINE)
    on_gpus = [
        (rule, dict(pair.split("=", 1) for pair in asked.split(", "))) for rule, asked in jobs if "gpu=2" in asked
    ]
    assert {(rule, asked["nodes"], asked["slurm_extra"]) for rule, asked in on_gpus} == {
        ("train", "1", "--signal=TERM@300 --nice=5"),
        ("train", "1", "--signal=TERM@60 --nice=5"),
        ("evaluate", "1", "--nice=5"),
    }
