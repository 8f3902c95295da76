"""What a device can hold: first the model and its training state, then activations in what is left."""

import ctypes
import gc
import platform
import resource
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import psutil
import torch

from snaketune.config.train import PerformanceSettings, Precision
from snaketune.tasks.base import Task
from snaketune.tasks.weight_types import HALF_TYPES
from snaketune.training.distributed.ranks import Ranks
from snaketune.training.distributed.shards import separable_blocks, stays_whole
from snaketune.training.optimizers import state_bytes
from snaketune.utils.errors import UserError

GRAPHED_SHARE = 0.4
"""CUDA graphs keep their activations apart from all other work's, so only a step within this share gets them."""

_CPU_BUDGET_BYTES = 1 << 30  # A CPU gains nothing from more.
_USABLE_GPU_SHARE = 0.8
_GATHERED_SHARE = 0.5
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from glibc's malloc.h
_KEPT_WITH_CHECKPOINTING = 0.25
_CONTEXT_BYTES = 1 << 30  # What CUDA and its libraries take of a card in each process, outside of torch's allocator.


class ShareTooSmallError(Exception):
    """The job needs more of its card than it has leased. Its launcher waits for that, and starts it again."""

    def __init__(self, cards: float = 0) -> None:
        self.cards = cards
        """How many cards' memory it needs, where that is known."""


@dataclass(frozen=True)
class Need:
    """Counts the bytes that one rank needs, without activations."""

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
    """Refuses a model that cannot fit, before it moves to the device. What only may not fit is tried."""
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


def require_share(ranks: Ranks, need: Need, activation_bytes: float) -> None:
    """Asks for room for a whole step before the model moves to the device. Only a full card cuts the step."""
    if ranks.device.type != "cuda":
        return
    card = torch.cuda.mem_get_info(ranks.device)[1]

    def cards_for(size: float) -> float:
        return (size / _USABLE_GPU_SHARE + _CONTEXT_BYTES) / card

    if ranks.may_grow and not need.leaves_room(card - _CONTEXT_BYTES):
        raise ShareTooSmallError(cards_for(need.total))
    if (cards := min(1, cards_for(need.total + activation_bytes / GRAPHED_SHARE))) > ranks.card_share:
        raise ShareTooSmallError(cards)


def fits_twice(size: int, ranks: Ranks) -> bool:
    """Returns whether a whole card holds twice so many bytes."""
    if ranks.device.type != "cuda":
        return True
    return Need(2 * size, 0).leaves_room(torch.cuda.mem_get_info(ranks.device)[1] - _CONTEXT_BYTES)


def keep_to_share(ranks: Ranks) -> None:
    if ranks.device.type == "cuda" and ranks.card_share < 1:
        card = torch.cuda.mem_get_info(ranks.device)[1]
        torch.cuda.set_per_process_memory_fraction(max(0, ranks.card_share - _CONTEXT_BYTES / card), ranks.device)


def bytes_per_activation(precision: Precision, performance: PerformanceSettings) -> float:
    """Gives the bytes that training keeps for each activation."""
    return (4 if precision == "fp32" else 3) * (_KEPT_WITH_CHECKPOINTING if performance.activation_checkpointing else 1)


def free_bytes(ranks: Ranks) -> int:
    """On a shared card it goes by the job's share, so that nothing depends on what its neighbours do."""
    if ranks.device.type != "cuda":
        return psutil.virtual_memory().available // ranks.on_this_node
    free, card = torch.cuda.mem_get_info(ranks.device)
    shared = ranks.card_share < 1
    own = int(ranks.card_share * card) - _CONTEXT_BYTES if shared else free + torch.cuda.memory_reserved(ranks.device)
    return own - torch.cuda.memory_allocated(ranks.device)


def activation_budget_bytes(ranks: Ranks, working_bytes: int) -> float:
    """Gives what is left once the weights, the gradients and the optimizer's state are on the device."""
    if ranks.device.type != "cuda":
        return _CPU_BUDGET_BYTES
    return max(0, free_bytes(ranks) - working_bytes) * _USABLE_GPU_SHARE


def gathering_budget_bytes(ranks: Ranks) -> int:
    """Gives the room for the blocks of a sharded model that stay whole while it is scored."""
    return int(_GATHERED_SHARE * free_bytes(ranks)) if ranks.device.type == "cuda" else 0


def keep_freed_memory() -> None:
    """Keeps it for the next step on the CPU, as CUDA's allocator does. Mapping it anew can take a third of a step."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, -1)


def start_afresh(device: torch.device) -> None:
    """Cleans up between two trainings in one process, so that the second finds the device as the first did."""
    if "torch._dynamo" in sys.modules:
        torch.compiler.reset()
    gc.collect()
    if device.type == "cuda":
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats(device)


def peak_memory_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _state_bytes(task: Task) -> int:
    weights, train = list(task.parameters()), task.spec.train
    if not train:
        return _bytes(task, weights)
    trained = [weight for weight in weights if weight.requires_grad]
    return _bytes(task, weights) + _bytes(task, trained) + state_bytes(task.model, train)


def _bytes(task: Task, weights: Iterable[torch.Tensor]) -> int:
    return sum(weight.numel() * task.type_of(weight).itemsize for weight in weights)
