"""Works out the references, starts the ranks on one device and on all, and prints the table."""

import logging
import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, chdir
from itertools import chain
from pathlib import Path

from snaketune.cli.selftest.table import BEGUN_PREFIX, HEADER, ROW_PREFIX, Row
from snaketune.hardware.gpus import Gpu, selected_gpus
from snaketune.hardware.torch_builds import mismatch
from snaketune.launch.budget import real_cores
from snaketune.launch.fork_server import start_fork_server
from snaketune.launch.forked import python_options
from snaketune.launch.leases import lease
from snaketune.launch.processes import torchrun_command
from snaketune.training.worker import OFFLINE
from snaketune.utils.console import log, output_to
from snaketune.utils.errors import UserError
from snaketune.utils.versions import package_versions, require_supported_versions
from snaketune.utils.watchdog import own_descendants
from snaketune.workflow.paths import RESULTS
from snaketune.workflow.runtime import Runtime

REPORT = Path("snaketune-selftest.txt")
_MOST_THREADS = 4  # The models are tiny.


def run_selftest(with_compile: bool) -> bool:
    """Returns whether all is well."""
    require_supported_versions()
    gpus = selected_gpus()
    if problem := mismatch(gpus):
        raise UserError(f"{problem}\nTo test the CPU alone, set CUDA_VISIBLE_DEVICES to nothing.")
    report, benchmark, lines = REPORT.resolve(), (RESULTS / "bench.csv").resolve(), []

    def say(line: object) -> None:
        print(line, flush=True)
        lines.append(f"{line}\n")

    is_well = _test(gpus, with_compile, say)
    figures = f"\nmake bench:\n{benchmark.read_text(encoding='utf-8')}" if benchmark.exists() else ""
    try:
        report.write_text("".join(lines) + figures, encoding="utf-8")
        print(f"All of this is in {REPORT}, to send with a bug report.")
    except OSError as error:
        print(f"{REPORT} could not be written: {error.strerror}.")
    return is_well


def _test(gpus: list[Gpu], with_compile: bool, say: Callable[[object], None]) -> bool:
    # Warnings about these made-up models and corpora would say nothing about the machine.
    os.environ.update(OFFLINE, TRANSFORMERS_VERBOSITY="error")
    log.setLevel(logging.ERROR)
    own_descendants()
    start, rows = time.monotonic(), []
    say(", ".join(f"{name} {version}" for name, version in package_versions().items()))
    say(f"{platform.platform()}, {real_cores()} cores, {len(gpus) or 'no'} CUDA devices")
    for gpu in gpus:
        say(f"{gpu.name}, {gpu.memory_bytes >> 20} MiB, driver {gpu.driver}")
    world_sizes = sorted({1, max(1, sum(not gpu.is_mig for gpu in gpus))}) if gpus else [1, 2]
    with tempfile.TemporaryDirectory(prefix="snaketune-selftest-") as folder, chdir(folder), ExitStack() as stack:
        if server := start_fork_server(Path("fork_server.log")):
            stack.enter_context(server)
        _write_references()
        say(f"\n{HEADER}")
        for world_size in world_sizes:
            runtime = Runtime(device="cuda" if gpus else "cpu", ranks=world_size)
            for row in chain(_launched_rows(runtime), _rows(gpus, runtime, with_compile)):
                say(row)
                rows.append(row)
            if any(row.fault for row in rows if row.ranks == world_size):
                log_lines = Path(f"{world_size}.log").read_text(errors="replace").splitlines()
                say("\n    ".join(["The end of the ranks' log:", *log_lines[-30:]]))
    failed, skipped = sum(row.has_failed for row in rows), sum(bool(row.skipped) for row in rows)
    say("\nThe figures are relative differences from fp32 on the CPU, or with dropout from the plain step.")
    say(f"{len(rows) - failed - skipped} ok, {failed} failed, {skipped} skipped, in {time.monotonic() - start:.0f} s.")
    return not failed


def _write_references() -> None:
    """Starts a process that sees no GPU, since torch's optimizers would start CUDA on one that it has not leased."""
    command = [sys.executable, *python_options(), "-m", "snaketune.cli.selftest.reference"]
    made = subprocess.run(command, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}, capture_output=True, check=False)
    if made.returncode:
        raise UserError(f"The selftest failed already on the CPU:\n{made.stderr.decode(errors='replace')[-3000:]}")


def _launched_rows(runtime: Runtime) -> list[Row]:
    from snaketune.cli.selftest.comparisons import check_launched

    with output_to(Path(f"{runtime.ranks}.log")):
        return list(check_launched(runtime))


def _rows(gpus: list[Gpu], runtime: Runtime, with_compile: bool) -> Iterator[Row]:
    """A failure may take the ranks along. New ones then go on from the next row."""
    runtime = runtime.model_copy(update={"threads": max(1, min(_MOST_THREADS, real_cores() // runtime.ranks))})
    done = 0
    with ExitStack() as stack:
        leased = stack.enter_context(lease(gpus, runtime.ranks)) if gpus else []
        environment = {"GLOO_SOCKET_IFNAME": "lo"} if platform.system() == "Linux" else {}
        environment |= os.environ | {"CUDA_VISIBLE_DEVICES": ",".join(gpu.uuid for gpu in leased)}
        errors = stack.enter_context(Path(f"{runtime.ranks}.log").open("a"))
        while True:
            arguments = (runtime.model_dump_json(), str(with_compile), str(done))
            command, begun = torchrun_command(runtime.ranks, "snaketune.cli.selftest.worker", *arguments), None
            with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=errors, text=True) as ranks:
                for line in ranks.stdout or ():
                    if line.startswith(BEGUN_PREFIX) and not (begun and begun.fault):
                        begun = Row.model_validate_json(line.removeprefix(BEGUN_PREFIX))
                    elif line.startswith(ROW_PREFIX):
                        yield Row.model_validate_json(line.removeprefix(ROW_PREFIX))
                        begun, done = None, done + 1
            if not ranks.returncode:
                return
            row = begun or Row(model="start", ranks=runtime.ranks, precision="-")
            fault = row.fault or f"the ranks ended with status {ranks.returncode}"
            if row.model == "start":
                yield row.failed(f"{fault}; no further row was run on so many ranks")
                return
            yield row.failed(fault)
            done += 1
