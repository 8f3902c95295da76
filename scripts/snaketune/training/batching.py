"""Cutting a step into micro-batches of like length that fit the device's memory."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray

from snaketune.tasks.base import Task
from snaketune.tasks.examples import Batch
from snaketune.training.distributed.strategy import Strategy
from snaketune.training.memory import GRAPHED_SHARE, ShareTooSmallError, activation_budget_bytes
from snaketune.utils.console import log
from snaketune.utils.errors import UserError, is_out_of_memory

# What one more pass costs is counted in positions of padding.
_CPU_PASS_COST, _SHARDED_PASS_COST = 48, 4096
_GPU_READING_COST = 256  # Reading the weights and adding up their gradients, whatever their number.
_GPU_LAUNCHING_FLOPS = 1.8e11  # What a GPU could do while the host launches the kernels of one block.
_ATTENTION_SHARE = 1 / 16  # Of the cost of a position, in windows of a few hundred.


class Batcher:
    def __init__(self, strategy: Strategy, most_examples: int | None, bytes_per_activation: float) -> None:
        self._task, self._ranks = strategy.task, strategy.ranks
        self._most = most_examples
        self._budget = activation_budget_bytes(self._ranks, strategy.working_bytes) / bytes_per_activation
        self._pass_cost = _SHARDED_PASS_COST if strategy.is_sharded else _pass_cost(self._task)

    def share(self, whole: Batch, training: bool) -> Batch:
        """Gives this rank's part. Dealing in order of length gives the ranks equal work without their talking."""
        world_size = self._ranks.world_size
        longest_first = np.argsort(-self._task.positions(whole, training), kind="stable")
        rounds, seats = np.divmod(np.arange(len(longest_first)), world_size)
        seats = np.where(rounds % 2, world_size - 1 - seats, seats)
        return whole.only(longest_first[seats == self._ranks.rank])

    def micro_batches(self, share: Batch, training: bool) -> list[Batch]:
        lengths = self._task.positions(share, training)
        order = np.argsort(-lengths, kind="stable")
        pass_cost = self._pass_cost / (_ATTENTION_SHARE if self._task.skips_padding else 1)
        return [share.only(order[start:end]) for start, end in cut(lengths[order], self._capacity, pass_cost)]

    def shrink(self, failed: list[Batch], training: bool) -> None:
        """Lowers the budget after these micro-batches ran out of memory."""
        if self._ranks.card_share < 1:
            raise ShareTooSmallError
        several = [part for part in failed if len(part) > 1]
        if not several:
            raise UserError(
                "One example alone does not fit into the GPU's memory. Try train.activation_checkpointing: true, "
                "train.lora, or a lower model.max_length or data.max_seconds."
            )
        # They may have been cut ahead of time, before the budget was last lowered.
        self._budget = min(self._budget, 0.6 * max(self._activations_of(part, training) for part in several))
        torch.cuda.empty_cache()
        most = max(map(len, several))
        log.warning("Out of memory with up to %d examples at once; going on with smaller micro-batches.", most)

    def leaves_room_for_graphs(self, micro_batch: Batch) -> bool:
        return self._activations_of(micro_batch, training=True) <= GRAPHED_SHARE * self._budget

    def _activations_of(self, micro_batch: Batch, training: bool) -> int:
        return len(micro_batch) * self._activations(int(self._task.positions(micro_batch, training).max()))

    def _capacity(self, length: int) -> int:
        if not self._task.uses_fast_path:
            return 1
        fitting = max(1, int(self._budget // self._activations(length)))
        return min(fitting, self._most or fitting)

    def _activations(self, length: int) -> int:
        return self._task.activation_values(self._task.padded_length(length))


def _pass_cost(task: Task) -> float:
    if task.device.type == "cpu":
        return _CPU_PASS_COST
    blocks = task.blocks() or [task]
    block_weights = sum(weight.numel() for block in blocks for weight in block.parameters()) / len(blocks)
    return _GPU_READING_COST + _GPU_LAUNCHING_FLOPS / (6 * block_weights)


def fits(work: Callable[[], None], may_retry: bool = True) -> bool:
    """Returns whether the work had enough memory. By then, the exception has let go of its tensors."""
    try:
        work()
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        if isinstance(error, torch.OutOfMemoryError) or not may_retry:
            return False
    else:
        return True
    torch.cuda.empty_cache()  # torch does that before it gives up, but cuFFT, cuDNN and Triton cannot.
    return fits(work, may_retry=False)


def cut(lengths: NDArray, capacity: Callable[[int], int], pass_cost: float) -> list[tuple[int, int]]:
    """Cuts falling `lengths` into spans. One ends where a new pass would cost less than the padding gathered in it."""
    spans, start = [], 0
    while start < len(lengths):
        fitting = lengths[start : start + capacity(int(lengths[start]))]
        padding = np.cumsum(fitting[0] - fitting)
        end = start + int(np.searchsorted(padding, pass_cost, side="right"))
        spans.append((start, end))
        start = end
    return spans
