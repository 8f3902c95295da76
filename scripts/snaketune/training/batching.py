"""Cutting a step into micro-batches of like length that fit the device's memory."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from snaketune.console import log
from snaketune.errors import UserError
from snaketune.tasks.base import Task
from snaketune.tasks.examples import Batch
from snaketune.training.ranks import Ranks

Result = TypeVar("Result")

_CPU_BUDGET_BYTES = 1 << 30  # A CPU gains nothing from more.
_USABLE_GPU_SHARE = 0.8
# What one more forward pass costs, counted in positions of padding.
_PASS_COST = {"cpu": 48, "cuda": 4096}
_ATTENTION_SHARE = 1 / 16  # Of the cost of a position, in windows of a few hundred.


class Batcher:
    def __init__(self, task: Task, ranks: Ranks, most_examples: int | None, bytes_a_value: float) -> None:
        self._task, self._ranks = task, ranks
        self._most = most_examples
        self._budget = _budget_bytes(task, ranks.device) / bytes_a_value
        self._largest = (0, 0)
        self.positions = self.padded_positions = 0

    def share(self, whole: Batch) -> Batch:
        """This rank's part. Dealing in order of length gives the ranks equal work without their talking."""
        longest_first = np.argsort(-self._task.positions(whole), kind="stable")
        rounds, seats = np.divmod(np.arange(len(longest_first)), self._ranks.count)
        seats = np.where(rounds % 2, self._ranks.count - 1 - seats, seats)
        return whole.only(longest_first[seats == self._ranks.index])

    def run(self, share: Batch, work: Callable[[list[Batch]], Result]) -> Result:
        """Call `work` with the micro-batches; when memory runs out, call it again with smaller ones."""
        while True:
            try:
                return work(self._cut(share))
            except torch.OutOfMemoryError:
                pass  # Leave the block first: the exception holds on to the tensors.
            self._lower_budget()

    def _cut(self, share: Batch) -> list[Batch]:
        lengths = self._task.positions(share)
        order = np.argsort(-lengths, kind="stable")
        lengths = lengths[order]
        skips = self._task.skips_padding
        spans = cut(lengths, self._capacity, _PASS_COST[self._ranks.device.type] / (_ATTENTION_SHARE if skips else 1))
        sizes = [(end - start, int(lengths[start])) for start, end in spans]
        self._largest = max(
            ((count * self._task.activation_values(length), count) for count, length in sizes if count > 1),
            default=(0, 0),
        )
        self.positions += int(lengths.sum())
        self.padded_positions += int(lengths.sum()) if skips else sum(count * length for count, length in sizes)
        return [share.only(order[start:end]) for start, end in spans]

    def _capacity(self, length: int) -> int:
        fitting = max(1, int(self._budget // self._task.activation_values(length)))
        return min(fitting, self._most or fitting)

    def _lower_budget(self) -> None:
        values, count = self._largest
        if not count:
            raise UserError(
                "One example alone does not fit into the GPU's memory. Try train.activation_checkpointing: true, "
                "train.lora, or a lower model.max_length or data.max_seconds."
            )
        self._budget = min(self._budget, values) * 0.6
        torch.cuda.empty_cache()
        log.warning("Out of memory with up to %d examples at once; going on with smaller micro-batches.", count)


def cut(lengths: NDArray, capacity: Callable[[int], int], pass_cost: float) -> list[tuple[int, int]]:
    """Spans of falling `lengths`. One ends where a new pass would cost less than the padding gathered in it."""
    spans, start = [], 0
    while start < len(lengths):
        fitting = lengths[start : start + capacity(int(lengths[start]))]
        padding = np.cumsum(fitting[0] - fitting)
        end = start + int(np.searchsorted(padding, pass_cost, side="right"))
        spans.append((start, end))
        start = end
    return spans


def _budget_bytes(task: Task, device: torch.device) -> float:
    if device.type != "cuda":
        return _CPU_BUDGET_BYTES
    free = torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    trained = sum(parameter.numel() for parameter in task.model.parameters() if parameter.requires_grad)
    optimizer_state = 8 * trained if task.origin.recipe else 0  # It is not allocated before the first step.
    return max(0, free - optimizer_state) * _USABLE_GPU_SHARE
