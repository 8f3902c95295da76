"""The GPUs that this process may use, and leases that keep concurrent jobs on different ones."""

import os
import shutil
import subprocess
import sys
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
    uuid: str
    """Leases and ranks both go by this, since an index means one card to nvidia-smi and another to CUDA."""
    is_mig: bool = False
    """A MIG slice, or a card in MIG mode, of which CUDA takes the first slice."""


@cache
def visible_gpus() -> list[Gpu]:
    """Found without importing torch, which would triple the time that planning takes."""
    if version("torch").endswith("+cpu") or not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", "--query-gpu=uuid,name,mig.mode.current", "--format=csv,noheader"]
    rows = [line.split(", ") for line in _lines_of(query) if line.startswith("GPU-")]
    cards = [Gpu(row[0], is_mig=row[-1] == "Enabled") for row in rows]
    inherited = os.environ.get("CUDA_VISIBLE_DEVICES")
    has_indices = any(name.strip().isdigit() for name in (inherited or "").split(","))
    # Both go by PCI address among cards of one kind. Otherwise CUDA puts the fastest first, and only it knows which.
    if has_indices and len({tuple(row[1:]) for row in rows}) > 1:
        cards = _in_cuda_order(cards)
    return select_visible(cards, inherited)


def _in_cuda_order(cards: list[Gpu]) -> list[Gpu]:
    everything = {name: value for name, value in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"}
    uuids = _lines_of([sys.executable, "-m", "snaketune.launch.cuda_order"], everything)
    # A driver that does not answer will fail in the ranks too, which say why.
    return [card for uuid in uuids for card in cards if card.uuid == uuid] or cards


def _lines_of(command: list[str], environment: dict[str, str] | None = None) -> list[str]:
    answer = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    return answer.stdout.splitlines() if answer.returncode == 0 else []


def select_visible(cards: list[Gpu], inherited: str | None) -> list[Gpu]:
    """As CUDA reads the variable: indices, UUIDs or their beginnings, up to the first entry that is neither."""
    if inherited is None:
        return cards
    gpus = []
    for name in map(str.strip, inherited.split(",")):
        if name.isdigit():
            matches = cards[int(name) : int(name) + 1]
        elif name.startswith("MIG-"):
            matches = [Gpu(name, is_mig=True)] if cards else []
        else:
            matches = [card for card in cards if name.startswith("GPU-") and card.uuid.startswith(name)]
        if len(matches) != 1:
            break
        gpus += matches
    return gpus


def usable_together(gpus: list[Gpu], count: int) -> list[Gpu]:
    """Those from which a job of `count` ranks can choose."""
    if count > len(gpus):
        raise UserError(f"This job needs {count} GPUs, but {len(gpus)} are visible.")
    usable = [gpu for gpu in gpus if count == 1 or not gpu.is_mig]
    if count > len(usable):
        raise UserError(
            f"A job of {count} GPUs cannot use MIG slices, between which NCCL does not work, and {len(usable)} whole "
            "cards are visible. Set gpus: 1 in the experiment, and its points train side by side."
        )
    return usable


@contextmanager
def lease(gpus: list[Gpu], count: int, folder: Path = LEASES) -> Iterator[list[Gpu]]:
    """Hold `count` of the GPUs, waiting until so many are free. The system releases them if the holder dies."""
    from filelock import FileLock, Timeout

    gpus = usable_together(gpus, count)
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
