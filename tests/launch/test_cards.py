"""Finding the cards, with stand-ins for nvidia-smi and for the CUDA driver's library."""

import os
import shutil
import subprocess
import sys
from uuid import UUID

import pytest

from snaketune.errors import UserError
from snaketune.hardware.gpus import Gpu, lease
from snaketune.launch import devices
from tests.tiny import experiment

FIRST, SECOND, THIRD = (f"GPU-{UUID(bytes=bytes([number]) * 16)}" for number in (1, 2, 3))
# Unless it is told to go by PCI address, it puts the second card first.
DRIVER = """
#include <stdlib.h>
#include <string.h>
int cuInit(int flags) { return getenv("CUDA_VISIBLE_DEVICES") != 0; }
int cuDeviceGetCount(int *count) { *count = 2; return 0; }
int cuDeviceGet(int *device, int index) { *device = getenv("CUDA_DEVICE_ORDER") ? index : 1 - index; return 0; }
int cuDeviceGetUuid(char *uuid, int device) { memset(uuid, device + 1, 16); return 0; }
"""


@pytest.fixture
def visible(tmp_path, monkeypatch):
    site = tmp_path / "site"
    (site / "torch-2.11.0.dist-info").mkdir(parents=True)
    (site / "torch-2.11.0.dist-info/METADATA").write_text("Name: torch\nVersion: 2.11.0+cu128\n")
    monkeypatch.syspath_prepend(site)
    for variable in ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH"):
        monkeypatch.setenv(variable, str(site), prepend=os.pathsep)
    for variable in ("CUDA_DEVICE_ORDER", "CUDA_VISIBLE_DEVICES"):
        monkeypatch.delenv(variable, raising=False)

    def visible(cards, inherited=None):
        rows = "\n".join(f"{uuid}, {card}" for uuid, card in zip((FIRST, SECOND, THIRD), cards, strict=False))
        (site / "nvidia-smi").write_text(f"#!/bin/sh\necho '{rows}'\n")
        (site / "nvidia-smi").chmod(0o755)
        if inherited:
            monkeypatch.setenv("CUDA_VISIBLE_DEVICES", inherited)
        return devices.visible_gpus.__wrapped__()

    return visible


@pytest.mark.skipif(not shutil.which("cc"), reason="the stand-in driver needs a C compiler")
def test_an_inherited_index_names_the_card_that_cuda_means_by_it(visible, tmp_path, monkeypatch):
    compiler = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", tmp_path / "site/libcuda.so.1"]
    subprocess.run(compiler, input=DRIVER, text=True, check=True)
    mixed = ["Tesla T4, [N/A]", "NVIDIA A100, Disabled"]
    assert visible(mixed, "0") == [Gpu(SECOND)]
    assert visible(mixed[:1] * 2, "0") == [Gpu(FIRST)]
    monkeypatch.setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    assert visible(mixed, "0") == [Gpu(FIRST)]


def test_mig_slices_serve_only_jobs_of_one_gpu(visible, tmp_path):
    cards = ["NVIDIA A100, Enabled", "NVIDIA A100, Disabled", "NVIDIA A100, Disabled"]
    with lease(visible(cards), 2, tmp_path) as whole:
        assert whole == [Gpu(SECOND), Gpu(THIRD)]
    slices = visible(cards, "MIG-aa,MIG-bb")
    with lease(slices, 1, tmp_path) as [one], lease(slices, 1, tmp_path) as [other]:
        assert (one.uuid, other.uuid) == ("MIG-aa", "MIG-bb")
    with pytest.raises(UserError, match="cannot use MIG slices"), lease(slices, 2, tmp_path):
        pass


def test_a_job_over_two_slices_is_refused_at_planning(visible, project):
    visible(["NVIDIA A100, Enabled"], "MIG-aa,MIG-bb")
    project.configure(tiny=experiment("causal_lm"))
    output = project.snakemake("-n", gpus=2, succeeds=False)
    assert "cannot start:\nA job of 2 GPUs cannot use MIG slices" in output
    assert "Set gpus: 1" in output


def test_check_lists_the_cards(visible, project):
    visible(["Tesla T4, [N/A]"] * 2, "1")
    project.configure(tiny=experiment("causal_lm"))
    command = [sys.executable, "-c", "from snaketune.cli import main; main()", "check"]
    assert f"Devices: {SECOND};" in subprocess.run(command, capture_output=True, text=True, check=True).stdout
