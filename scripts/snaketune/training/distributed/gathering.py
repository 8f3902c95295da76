"""Running a sharded model without gradients, where each rank has other work.

One rank has more rows than another, or generates for longer, or redoes a batch. FSDP would hang on that, so its hooks
are set aside. Instead the ranks say which block they need next and gather it together, and a rank that has ended goes
on giving its shards until all have.
"""

import sys
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch

from snaketune.tasks.base import Task
from snaketune.training.distributed.ranks import Ranks
from snaketune.training.distributed.shards import is_sharded, stays_whole, whole
from snaketune.training.memory import gathering_budget_bytes
from snaketune.utils.errors import UserError

_NONE = sys.maxsize


class Unit:
    """Holds a module whose matrices are gathered together. It is made just before that is sharded, after any inside."""

    def __init__(self, module: torch.nn.Module) -> None:
        self.module = module
        self._plain_hooks = module._forward_pre_hooks.copy(), module._forward_hooks.copy()
        self._places = [
            (owner, name)
            for owner in module.modules()
            for name, weight in owner.named_parameters(recurse=False, remove_duplicate=False)
            if not stays_whole(weight) and not is_sharded(weight)
        ]

    @property
    def weights(self) -> list[torch.nn.Parameter]:
        """Lists the matrices, a tied one in each of its places."""
        return [getattr(owner, name) for owner, name in self._places]

    def put(self, weights: list[torch.nn.Parameter]) -> None:
        for (owner, name), weight in zip(self._places, weights, strict=True):
            owner._parameters[name] = weight

    @contextmanager
    def holding(self, weights: list[torch.nn.Parameter]) -> Iterator[None]:
        shards = self.weights
        self.put(weights)
        try:
            yield
        finally:
            self.put(shards)

    @contextmanager
    def without_fsdp(self) -> Iterator[None]:
        module = self.module
        with_fsdp = module._forward_pre_hooks, module._forward_hooks
        module._forward_pre_hooks, module._forward_hooks = map(OrderedDict, self._plain_hooks)
        try:
            yield
        finally:
            module._forward_pre_hooks, module._forward_hooks = with_fsdp


class Gatherer:
    def __init__(self, root: Unit, blocks: list[Unit], task: Task, ranks: Ranks) -> None:
        self._root, self._blocks, self._task, self._ranks = root, blocks, task, ranks
        self._is_out_of_step = False

    @contextmanager
    def serving(self) -> Iterator[None]:
        """As many blocks as there is room for are gathered once. Within this, the ranks exchange nothing else."""
        kind = self._ranks.device.type
        dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else None
        shards = [block.weights for block in self._blocks]
        needed_whole = self._task.blocks_read_directly()
        with ExitStack() as stack, ExitStack() as passing:

            def gather_when_called(index: int, *_: Any) -> None:
                passing.close()
                passing.enter_context(self._blocks[index].holding(self._wait_for(index, shards, dtype)))

            stack.enter_context(self._root.holding(_gathered(self._root.weights)))
            room = self._ranks.all_min(gathering_budget_bytes(self._ranks))
            for index, block in enumerate(self._blocks):
                stack.enter_context(block.without_fsdp())
                room -= sum(weight.numel() * (dtype or weight.dtype).itemsize for weight in shards[index])
                if room > 0 or block.module in needed_whole:
                    stack.enter_context(block.holding(_gathered(shards[index], dtype)))
                else:
                    block.module.register_forward_pre_hook(partial(gather_when_called, index), prepend=True)
            yield
            passing.close()
            self._wait_for(_NONE, shards, dtype)

    def move_to_main_host(self) -> None:
        for unit in (self._root, *self._blocks):
            on_host = {}
            for shard in dict.fromkeys(unit.weights):
                weight = whole(shard.detach())
                if self._ranks.is_main:
                    on_host[shard] = torch.nn.Parameter(weight.cpu(), shard.requires_grad)
            if self._ranks.is_main:
                unit.put([on_host[shard] for shard in unit.weights])
        for vector in filter(stays_whole, self._task.parameters()):
            vector.data = vector.data.cpu()

    def _wait_for(self, index: int, shards: list[list[Any]], dtype: torch.dtype | None) -> list[torch.nn.Parameter]:
        """The earliest block that any rank needs goes first, so ranks that are behind catch up and then share."""
        if self._is_out_of_step:
            raise UserError("The GPU ran out of memory while it gathered a block. Lower train.micro_batch_size.")
        while (earliest := self._ranks.all_min(index)) != _NONE:
            self._is_out_of_step = True  # A caller that catches an error from here must not try again.
            weights = _gathered(shards[earliest], dtype)
            self._is_out_of_step = False
            if earliest == index:
                return weights
            del weights
        return []


def _gathered(shards: list[Any], dtype: torch.dtype | None = None) -> list[torch.nn.Parameter]:
    # Without `requires_grad`, for which autocast would keep a copy until it ends.
    by_shard = {
        shard: torch.nn.Parameter(whole(shard.detach().to(dtype or shard.dtype)), requires_grad=False)
        for shard in dict.fromkeys(shards)
    }
    return [by_shard[shard] for shard in shards]
