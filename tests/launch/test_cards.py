"""Finding the cards, with stand-ins for nvidia-smi and for the CUDA driver's library."""

import os
import shutil
import subprocess
import sys
from uuid import UUID

import pytest

from snaketune.hardware import gpus, torch_builds
from snaketune.launch.budget import first_share
from snaketune.launch.leases import lease
from snaketune.utils.errors import UserError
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
    (site / "torch-2.11.0.dist-info/METADATA").write_text("Name: torch\nVersion: 2.11.0\n")
    monkeypatch.syspath_prepend(site)
    (site / "torch").mkdir()
    (site / "torch/version.py").write_text("cuda: Optional[str] = '13.0'\n")
    for variable in ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH"):
        monkeypatch.setenv(variable, str(site), prepend=os.pathsep)
    for variable in ("CUDA_DEVICE_ORDER", "CUDA_VISIBLE_DEVICES"):
        monkeypatch.delenv(variable, raising=False)

    def visible(cards, inherited=None, capability=8.0, driver="580.65.06", mode="Default"):
        by_uuid = zip((FIRST, SECOND, THIRD), cards, strict=False)
        rows = "\n".join(f"{uuid}, {card}, 16384, {capability}, {driver}, {mode}" for uuid, card in by_uuid)
        (site / "nvidia-smi").write_text(f"#!/bin/sh\necho '{rows}'\n")
        (site / "nvidia-smi").chmod(0o755)
        if inherited:
            monkeypatch.setenv("CUDA_VISIBLE_DEVICES", inherited)
        return gpus.visible_gpus.__wrapped__()

    return visible


def uuids(cards):
    return [card.uuid for card in cards]


@pytest.mark.skipif(not shutil.which("cc"), reason="the stand-in driver needs a C compiler")
def test_an_inherited_index_names_the_card_that_cuda_means_by_it(visible, tmp_path, monkeypatch):
    compiler = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", tmp_path / "site/libcuda.so.1"]
    subprocess.run(compiler, input=DRIVER, text=True, check=True)
    mixed = ["Tesla T4, [N/A]", "NVIDIA A100, Disabled"]
    assert uuids(visible(mixed, "0")) == [SECOND]
    assert uuids(visible(mixed[:1] * 2, "0")) == [FIRST]
    monkeypatch.setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    assert uuids(visible(mixed, "0")) == [FIRST]


def test_a_card_that_admits_one_process_is_not_shared(visible):
    card = ["NVIDIA A100, Disabled"]
    assert first_share(0, visible(card)) < first_share(0, visible(card, mode="Exclusive_Process")) == 1


def test_mig_slices_serve_only_jobs_of_one_gpu(visible, tmp_path):
    cards = ["NVIDIA A100, Enabled", "NVIDIA A100, Disabled", "NVIDIA A100, Disabled"]
    with lease(visible(cards), 2, folder=tmp_path) as whole:
        assert uuids(whole) == [SECOND, THIRD]
    slices = visible(cards, "MIG-aa,MIG-bb")
    with lease(slices, 1, folder=tmp_path) as [one], lease(slices, 1, folder=tmp_path) as [other]:
        assert (one.uuid, other.uuid) == ("MIG-aa", "MIG-bb")
    with pytest.raises(UserError, match="cannot use MIG slices"), lease(slices, 2, folder=tmp_path):
        pass


def test_a_job_over_two_slices_is_refused_at_planning(visible, project):
    visible(["NVIDIA A100, Enabled"], "MIG-aa,MIG-bb")
    project.configure(tiny=experiment("causal_lm", gpus=2))
    output = project.snakemake("-n", gpus=2, succeeds=False)
    assert "cannot start:\nA job of 2 GPUs cannot use MIG slices" in output
    assert "Set gpus: 1" in output


def test_check_lists_the_cards(visible, project):
    visible(["Tesla T4, [N/A]"] * 2, "1")
    project.configure(tiny=experiment("causal_lm"))
    command = [sys.executable, "-c", "from snaketune.cli import main; main()", "check"]
    assert f"Devices: {SECOND};" in subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize(
    ("capability", "driver", "options"),
    [(8.0, "580.65.06", ""), (8.0, "535.104.05", "cu126"), (7.0, "580.65.06", "cu126"), (12.0, "570.86.10", None)],
)
def test_the_build_of_torch_is_chosen_by_driver_and_card(visible, capability, driver, options):
    chosen = torch_builds.pip_options(visible(["a card, N/A"], capability=capability, driver=driver))
    assert (chosen and chosen.rpartition("/")[2]) == options


def test_a_driver_that_is_too_old_stops_the_run_before_its_first_job_with_the_line_to_type(visible, project):
    visible(["NVIDIA A100, Disabled"], driver="535.104.05")
    project.configure(tiny=experiment("causal_lm"))
    output = project.snakemake(succeeds=False)
    assert "needs driver 580 or newer, and this one is 535.104.05" in output
    assert f"{sys.executable} -m pip install --force-reinstall torch==2.11.0 --index-url" in output
    assert not (project.root / "results/tiny").exists()
    project.configure(tiny=experiment("causal_lm", device="cpu"))
    assert project.planned()[0]["train"] == 1
