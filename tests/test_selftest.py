"""The command, as on a bare node: neither Snakemake nor MLflow can be imported."""

import os
import re
import subprocess
import sys

import pytest

from tests.stand_in_gpu import machine_with_gpus, starting_with

BARE = "sys.modules.update(snakemake=None, mlflow=None)\n"
ONLY_LLAMA = """
import snaketune.cli.selftest.cases as cases
cases._SETTINGS = {"llama": cases._SETTINGS["llama"]}
"""
# The loss stays right, and one layer's gradient is a tenth too large: on two ranks only.
WRONG_GRADIENT = """
import torch
def spoil(module, inputs, output):
    if os.environ.get("WORLD_SIZE") == "2" and isinstance(module, torch.nn.Embedding):
        return 1.1 * output - 0.1 * output.detach()
torch.nn.modules.module.register_module_forward_hook(spoil)
"""
CRASH = """
import torch
def crash(module, inputs):
    is_whole = not any(type(weight).__name__ == "DTensor" for weight in module.parameters())
    if os.environ.get("RANK") == "1" and is_whole and type(module).__name__ == "LlamaModel":
        if torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu") == torch.bfloat16:
            raise RuntimeError("a lost kernel")
torch.nn.modules.module.register_module_forward_pre_hook(crash)
"""


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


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
    rows = re.findall(r"^(\S+) +(\d) +(\w\w\d\d) +(out of memory|\w+) .*?(ok|FAILED.*|skipped.*)$", output, re.M)
    return {row[:4]: row[4] for row in rows}


def test_it_passes_where_all_is_well_and_fails_on_a_wrong_gradient(tmp_path):
    environment = starting_with(tmp_path / "site", BARE + ONLY_LLAMA + WRONG_GRADIENT) | {"CUDA_VISIBLE_DEVICES": ""}
    status, output = selftest("--no-compile", environment=environment)
    table = results(output)
    assert [table["llama", "1", precision, "eager"] for precision in ("fp32", "bf16", "fp16")] == ["ok"] * 3, output
    assert table["llama", "2", "fp32", "eager"].startswith("FAILED: gradient")
    assert table["llama", "2", "fp32", "sharded"].startswith("FAILED: gradient")
    assert status == 1
    assert results((tmp_path / "snaketune-selftest.txt").read_text()) == table


def test_after_a_failure_that_ends_the_ranks_the_table_goes_on(tmp_path):
    environment = starting_with(tmp_path / "site", BARE + ONLY_LLAMA + CRASH) | {"CUDA_VISIBLE_DEVICES": ""}
    status, output = selftest("--no-compile", environment=environment)
    table = results(output)
    assert table.pop(("llama", "2", "bf16", "eager")) == "FAILED: RuntimeError: a lost kernel", output
    assert (status, list(table.values())) == (1, ["ok"] * 11)


def test_it_does_not_pass_beside_cards_that_torch_cannot_use(tmp_path):
    environment = machine_with_gpus(tmp_path / "site")
    (tmp_path / "site/torch/version.py").write_text("cuda = None\n")
    status, output = selftest(environment=environment)
    assert status and "is built without CUDA. Run: " in output


@pytest.mark.slow
@pytest.mark.promise
def test_it_passes_on_cpu_ranks_compiled_and_not(tmp_path):
    status, output = selftest(environment=starting_with(tmp_path / "site", BARE) | {"CUDA_VISIBLE_DEVICES": ""})
    assert (status, list(results(output).values())) == (0, ["ok"] * (2 * (7 * 5 + 4) + 7 * 2)), output


@pytest.mark.slow
def test_it_passes_on_stand_in_gpus_that_run_out_of_memory(tmp_path):
    status, output = selftest("--no-compile", environment=machine_with_gpus(tmp_path / "site"))
    ran = [result for result in results(output).values() if "LayerDrop" not in result]
    assert (status, ran) == (0, ["ok"] * (2 * (7 * 7 - 1) + 7 * 2)), output
