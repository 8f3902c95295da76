"""The two scripts that start a real Slurm in namespaces of their own."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(os.getuid() or not shutil.which("slurmctld"), reason="needs root, and Slurm installed"),
]


@pytest.mark.parametrize("script", ["on_slurm.sh", "on_slurm_nodes.sh"])
def test_a_study_outlives_what_slurm_does_to_it(script):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    run = subprocess.run([Path(__file__).with_name(script)], timeout=1800, check=False, **streams)
    assert run.returncode == 0 and run.stdout.endswith(": passed\n"), run.stdout
