"""Works out the references, starts the ranks on one device and on all, and prints the table."""

import logging
import os
import platform
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, chdir
from pathlib import Path

from snaketune.console import log
from snaketune.launch.budget import real_cores
from snaketune.launch.devices import Gpu, lease, visible_gpus
from snaketune.launch.ranks import torchrun_command
from snaketune.pipeline.jobs import Runtime
from snaketune.pipeline.results import package_versions
from snaketune.selftest.table import HEADER, ROW_PREFIX, Row
from snaketune.training.worker import OFFLINE
from snaketune.versions import require_supported_versions
from snaketune.watchdog import own_descendants

_MOST_THREADS = 4  # The models are tiny.


def run_selftest(with_compile: bool) -> bool:
    """Whether all is well."""
    require_supported_versions()
    # Warnings about these made-up models and corpora would say nothing about the machine.
    os.environ.update(OFFLINE, TRANSFORMERS_VERBOSITY="error")
    log.setLevel(logging.ERROR)
    own_descendants()
    gpus, start = visible_gpus(), time.monotonic()
    print(", ".join(f"{name} {version}" for name, version in package_versions().items()))
    print(f"{platform.platform()}, {real_cores()} cores, {len(gpus) or 'no'} CUDA devices", flush=True)
    world_sizes = sorted({1, max(1, sum(not gpu.is_mig for gpu in gpus))}) if gpus else [1, 2]
    rows = []
    with tempfile.TemporaryDirectory(prefix="snaketune-selftest-") as folder, chdir(folder):
        _write_references()
        print(f"\n{HEADER}", flush=True)
        for world_size in world_sizes:
            for row in _rows(gpus, world_size, with_compile):
                print(row, flush=True)
                rows.append(row)
    failed, skipped = sum(row.has_failed for row in rows), sum(bool(row.skipped) for row in rows)
    print("\nThe figures are relative differences from fp32 on the CPU.")
    print(
        f"{len(rows) - failed - skipped} ok, {failed} failed, {skipped} skipped, in {time.monotonic() - start:.0f} s."
    )
    return not failed


def _write_references() -> None:
    from snaketune.selftest.cases import cases, prepare
    from snaketune.selftest.materials import build_materials
    from snaketune.selftest.reference import write_reference

    Path("materials").mkdir()
    build_materials(Path("materials"))
    for case in cases():
        prepare(case.name, case.experiment)
        write_reference(case, case.training(Runtime(device="cpu"), case.reference))


def _rows(gpus: list[Gpu], world_size: int, with_compile: bool) -> Iterator[Row]:
    threads = max(1, min(_MOST_THREADS, real_cores() // world_size))
    runtime = Runtime(device="cuda" if gpus else "cpu", ranks=world_size, threads=threads)
    command = torchrun_command(world_size, "snaketune.selftest.worker", runtime.model_dump_json(), str(with_compile))
    errors, has_failed = Path(f"{world_size}.log"), False
    with ExitStack() as stack:
        leased = stack.enter_context(lease(gpus, world_size)) if gpus else []
        environment = {"GLOO_SOCKET_IFNAME": "lo"} if platform.system() == "Linux" else {}
        environment |= os.environ | {"CUDA_VISIBLE_DEVICES": ",".join(gpu.uuid for gpu in leased)}
        stderr = stack.enter_context(errors.open("w"))
        ranks = stack.enter_context(subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=stderr))
        for line in ranks.stdout or ():
            if line.startswith(ROW_PREFIX.encode()):
                yield (row := Row.model_validate_json(line[len(ROW_PREFIX) :]))
                has_failed |= bool(row.fault)
    if ranks.returncode and not has_failed:
        yield Row(model="ranks", ranks=world_size, precision="-", fault=f"they ended with status {ranks.returncode}")
    if ranks.returncode or has_failed:
        print("The end of the ranks' log:", *errors.read_text(errors="replace").splitlines()[-30:], sep="\n    ")
