"""What a device can hold: first the model and its training state, then activations in what is left."""

import ctypes
import platform
import resource
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import psutil
import torch

from snaketune.config.train import Precision
from snaketune.errors import UserError
from snaketune.tasks.base import Task
from snaketune.tasks.weight_types import HALF_TYPES
from snaketune.training.optimizers import state_bytes
from snaketune.training.ranks import Ranks
from snaketune.training.shards import separable_blocks, stays_whole

_CPU_BUDGET_BYTES = 1 << 30  # A CPU gains nothing from more.
_USABLE_GPU_SHARE = 0.8
_GATHERED_SHARE = 0.5
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from glibc's malloc.h
# Libraries that take memory past torch's allocator say so in their own words.
_OUT_OF_MEMORY = ("ALLOC_FAILED", "ALLOCATION_FAILED", "CUDA error: out of memory")


@dataclass(frozen=True)
class Need:
    """Of one rank, in bytes, without activations."""

    state: int
    """Weights, gradients and the optimizer's running means."""
    working: int
    """Copies of weights that last for one pass."""

    @property
    def total(self) -> int:
        return self.state + self.working

    def leaves_room(self, free: int) -> bool:
        return self.total <= _USABLE_GPU_SHARE * free


def replicated(task: Task, precision: Precision) -> Need:
    """Autocast keeps a 16-bit copy of each fp32 matrix."""
    cast = (weight for weight in task.parameters() if task.type_of(weight) == torch.float32 and not stays_whole(weight))
    return Need(_state_bytes(task), _bytes(task, cast) // 2 if precision in HALF_TYPES else 0)


def sharded(task: Task, world_size: int) -> Need:
    """What lies outside of the blocks is whole for all of a pass. So is one block, while the next is on its way."""
    blocks = [list(block.parameters()) for block in separable_blocks(task)]
    outside = set(task.parameters()).difference(*blocks)
    largest = max(blocks, key=partial(_bytes, task), default=[])
    trained = [weight for weight in (*outside, *largest) if weight.requires_grad and task.spec.train]
    # A gradient is there twice while it is packed for the exchange.
    return Need(
        _state_bytes(task) // world_size, _bytes(task, outside) + 2 * _bytes(task, largest) + 2 * _bytes(task, trained)
    )


def require_room(task: Task, ranks: Ranks, need: Need, free: int, is_sharded: bool) -> None:
    """Before the model moves to the device. What only may not fit is tried."""
    if ranks.device.type != "cuda" or need.state <= free:
        return
    train = task.spec.train
    what = "its weights, gradients and optimizer state" if train else "its weights"
    share = f" on each of {ranks.world_size} GPUs" if is_sharded else ""
    remedies = ["raise gpus or nodes" if is_sharded else "shard it over several GPUs (gpus, with train.shard: auto)"]
    if train and task.spec.settings.pretrained and not train.lora:
        remedies.insert(0, "set train.lora: {}, which needs little more than the weights")
    raise UserError(
        f"The model does not fit into the {torch.cuda.get_device_name(ranks.device)}: {what} take "
        f"{need.state / 1e9:.3g} GB{share}, and {free / 1e9:.3g} GB are free. Take a smaller model, or "
        f"{', or '.join(remedies)}."
    )


def free_bytes(ranks: Ranks) -> int:
    if ranks.device.type == "cuda":
        return _free_on_gpu(ranks.device)
    return psutil.virtual_memory().available // ranks.on_this_node


def activation_budget_bytes(device: torch.device, working_bytes: int) -> float:
    """Once the weights, the gradients and the optimizer's state are on the device."""
    if device.type != "cuda":
        return _CPU_BUDGET_BYTES
    return max(0, _free_on_gpu(device) - working_bytes) * _USABLE_GPU_SHARE


def gathering_budget_bytes(device: torch.device) -> int:
    """For the blocks of a sharded model that stay whole while it is scored."""
    return int(_GATHERED_SHARE * _free_on_gpu(device)) if device.type == "cuda" else 0


def keep_freed_memory() -> None:
    """For the next step on the CPU, as CUDA's allocator does. Mapping it anew can take a third of a step."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, -1)


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or (
        isinstance(error, RuntimeError) and any(words in str(error) for words in _OUT_OF_MEMORY)
    )


def peak_memory_bytes(device: torch.device) -> int:
    """The most that this process has held so far."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _free_on_gpu(device: torch.device) -> int:
    return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)


def _state_bytes(task: Task) -> int:
    weights, train = list(task.parameters()), task.spec.train
    if not train:
        return _bytes(task, weights)
    trained = [weight for weight in weights if weight.requires_grad]
    return _bytes(task, weights) + _bytes(task, trained) + state_bytes(task.model, train)


def _bytes(task: Task, weights: Iterable[torch.Tensor]) -> int:
    return sum(weight.numel() * task.type_of(weight).itemsize for weight in weights)
