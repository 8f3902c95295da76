"""The GPUs that this process may use. They are found without torch, which would triple the time of planning."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass, replace
from functools import cache
from importlib.metadata import version

from snaketune.utils.errors import UserError

_QUERY = "--query-gpu=uuid,name,mig.mode.current,memory.total,compute_cap,driver_version,compute_mode"


@dataclass(frozen=True)
class Gpu:
    uuid: str
    """Leases and ranks both go by this, since an index means one card to nvidia-smi and another to CUDA."""
    name: str
    is_mig: bool
    """A MIG slice, or a card in MIG mode, of which CUDA takes the first slice."""
    memory_bytes: int
    capability: float
    driver: str
    is_exclusive: bool = False
    """Its compute mode admits one process at a time."""


@cache
def visible_gpus() -> list[Gpu]:
    """Gives none if torch is a build for the CPU."""
    return [] if version("torch").endswith("+cpu") else selected_gpus()


def selected_gpus() -> list[Gpu]:
    """Gives those that CUDA_VISIBLE_DEVICES leaves."""
    cards, inherited = listed_gpus(), os.environ.get("CUDA_VISIBLE_DEVICES")
    has_indices = any(name.strip().isdigit() for name in (inherited or "").split(","))
    # Both go by PCI address among cards of one kind. Otherwise CUDA puts the fastest first, and only it knows which.
    if has_indices and len({(card.name, card.is_mig) for card in cards}) > 1:
        cards = _in_cuda_order(cards)
    return select_visible(cards, inherited)


def listed_gpus() -> list[Gpu]:
    """Gives all that nvidia-smi lists."""
    lines = _lines_of(["nvidia-smi", _QUERY, "--format=csv,noheader,nounits"]) if shutil.which("nvidia-smi") else []
    return [_gpu(*line.split(", ")) for line in lines if line.startswith("GPU-")]


def _gpu(uuid: str, name: str, mig: str, megabytes: str, capability: str, driver: str, mode: str) -> Gpu:
    # A card that has no memory of its own, such as a Jetson's, gives no size, and so is never shared.
    size = int(_number(megabytes, 1)) << 20
    return Gpu(uuid, name, mig == "Enabled", size, _number(capability, 0), driver, mode.startswith("Exclusive"))


def _number(text: str, if_unknown: float) -> float:
    return float(text) if text[:1].isdigit() else if_unknown


def _in_cuda_order(cards: list[Gpu]) -> list[Gpu]:
    everything = {name: value for name, value in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"}
    uuids = _lines_of([sys.executable, "-m", "snaketune.hardware.cuda_order"], everything)
    # A driver that does not answer will fail in the ranks too, which say why.
    return [card for uuid in uuids for card in cards if card.uuid == uuid] or cards


def _lines_of(command: list[str], environment: dict[str, str] | None = None) -> list[str]:
    answer = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    return answer.stdout.splitlines() if answer.returncode == 0 else []


def select_visible(cards: list[Gpu], inherited: str | None) -> list[Gpu]:
    """Reads the variable as CUDA does: indices, UUIDs or their beginnings, up to the first entry that is neither."""
    if inherited is None:
        return cards
    gpus = []
    for name in map(str.strip, inherited.split(",")):
        if name.isdigit():
            matches = cards[int(name) : int(name) + 1]
        elif name.startswith("MIG-"):
            matches = [replace(card, uuid=name, is_mig=True) for card in cards[:1]]
        else:
            matches = [card for card in cards if name.startswith("GPU-") and card.uuid.startswith(name)]
        if len(matches) != 1:
            break
        gpus += matches
    return gpus


def usable_together(gpus: list[Gpu], count: int) -> list[Gpu]:
    """Gives those from which a job of `count` ranks can choose."""
    if count > len(gpus):
        raise UserError(f"This job needs {count} GPUs, but {len(gpus)} are visible.")
    usable = [gpu for gpu in gpus if count == 1 or not gpu.is_mig]
    if count > len(usable):
        raise UserError(
            f"A job of {count} GPUs cannot use MIG slices, between which NCCL does not work, and {len(usable)} whole "
            "cards are visible. Set gpus: 1 in the experiment, and its points train side by side."
        )
    return usable
