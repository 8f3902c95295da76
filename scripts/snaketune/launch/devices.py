"""The GPUs that this process may use, and leases that keep concurrent jobs on different ones."""

import os
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path

from snaketune.console import log
from snaketune.errors import UserError

# Not TMPDIR: schedulers give each job its own, and the point is that all jobs of a machine meet here.
LEASES = Path(f"/tmp/snaketune-leases-{os.getuid()}")


@dataclass(frozen=True)
class Gpu:
    name: str
    """What `CUDA_VISIBLE_DEVICES` calls it."""
    uuid: str
    """What it is, whatever a job calls it."""


@cache
def visible_gpus() -> list[Gpu]:
    """Found without importing torch, which would triple the time that planning takes."""
    if version("torch").endswith("+cpu") or not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True, check=False)
    return select_visible(
        answer.stdout.split() if answer.returncode == 0 else [], os.environ.get("CUDA_VISIBLE_DEVICES")
    )


def select_visible(uuids: list[str], inherited: str | None) -> list[Gpu]:
    """As CUDA reads the variable: indices, UUIDs or their beginnings, up to the first entry that is neither."""
    if inherited is None:
        return [Gpu(uuid, uuid) for uuid in uuids]
    gpus = []
    for name in map(str.strip, inherited.split(",")):
        if name.isdigit():
            matches = uuids[int(name) : int(name) + 1]
        elif name.startswith("MIG-"):
            matches = [name] if uuids else []
        else:
            matches = [uuid for uuid in uuids if name.startswith("GPU-") and uuid.startswith(name)]
        if len(matches) != 1:
            break
        gpus.append(Gpu(name, matches[0]))
    return gpus


@contextmanager
def lease(gpus: list[Gpu], count: int, folder: Path = LEASES) -> Iterator[list[Gpu]]:
    """Hold `count` of the GPUs, waiting until so many are free. The system releases them if the holder dies."""
    from filelock import FileLock, Timeout

    if count > len(gpus):
        raise UserError(f"This job needs {count} GPUs, but {len(gpus)} are visible.")
    folder.mkdir(exist_ok=True)
    has_said_so = False
    while True:
        # All or none, and one job at a time: two jobs that each held half would wait for ever.
        with ExitStack() as held:
            taken: list[Gpu] = []
            with FileLock(folder / "turn.lock"):
                for gpu in gpus:
                    with suppress(Timeout):
                        if len(taken) < count:
                            held.enter_context(FileLock(folder / f"{gpu.uuid.replace('/', '_')}.lock", timeout=0))
                            taken.append(gpu)
                if len(taken) < count:
                    held.close()
            if len(taken) == count:
                yield taken
                return
        if not has_said_so:
            log.info("waiting for %d free GPUs; other snaketune jobs hold them", count)
            has_said_so = True
        time.sleep(0.5)
