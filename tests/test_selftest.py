"""The command, as on a bare node: neither Snakemake nor MLflow can be imported."""

import os
import re
import subprocess
import sys

import pytest

from tests.stand_in_gpu import machine_with_gpus, starting_with

BARE = "sys.modules.update(snakemake=None, mlflow=None)\n"
ONLY_LLAMA = """
import snaketune.selftest.cases as cases
cases._SETTINGS = {"llama": cases._SETTINGS["llama"]}
"""
# The loss stays right, and one layer's gradient is a tenth too large: on two ranks only.
WRONG_GRADIENT = """
if os.environ.get("WORLD_SIZE") == "2":
    import torch
    def spoil(module, inputs, output):
        if isinstance(module, torch.nn.Embedding):
            return 1.1 * output - 0.1 * output.detach()
    torch.nn.modules.module.register_module_forward_hook(spoil)
"""


def selftest(*arguments, environment=None):
    command = [
        sys.executable,
        "-c",
        f"import sys; {BARE}from snaketune.cli import main; main()",
        "selftest",
        *arguments,
    ]
    run = subprocess.run(command, env=os.environ | (environment or {}), capture_output=True, text=True, check=False)
    return run.returncode, run.stdout + run.stderr


def results(output):
    """By model, ranks, precision and mode."""
    rows = re.findall(
        r"^(\S+) +(\d) +(\w\w\d\d) +(eager|compiled|sharded|out of memory) .*?(ok|FAILED.*|skipped.*)$", output, re.M
    )
    return {row[:4]: row[4] for row in rows}


def test_it_passes_where_all_is_well_and_fails_on_a_wrong_gradient(tmp_path):
    environment = starting_with(tmp_path / "site", BARE + ONLY_LLAMA + WRONG_GRADIENT) | {"CUDA_VISIBLE_DEVICES": ""}
    status, output = selftest("--no-compile", environment=environment)
    table = results(output)
    assert [table["llama", "1", precision, "eager"] for precision in ("fp32", "bf16", "fp16")] == ["ok"] * 3, output
    assert table["llama", "2", "fp32", "eager"].startswith("FAILED: gradient")
    assert table["llama", "2", "fp32", "sharded"].startswith("FAILED: gradient")
    assert status == 1


@pytest.mark.slow
def test_it_passes_on_cpu_ranks_compiled_and_not(tmp_path):
    status, output = selftest(environment=starting_with(tmp_path / "site", BARE) | {"CUDA_VISIBLE_DEVICES": ""})
    assert (status, list(results(output).values())) == (0, ["ok"] * (2 * (6 * 3 + 4) + 6 * 2)), output


@pytest.mark.slow
def test_it_passes_on_stand_in_gpus_that_run_out_of_memory(tmp_path):
    status, output = selftest("--no-compile", environment=machine_with_gpus(tmp_path / "site"))
    assert (status, list(results(output).values())) == (0, ["ok"] * (2 * 6 * 4 + 6 * 2)), output
