"""Sharded training, by FSDP2: a rank holds some rows of each matrix, and gathers a block while that block runs.

Vectors, such as biases and norms, stay whole on every rank. They are a thousandth of a model, and in fp32 they keep
the arithmetic that of a replicated run: the matrices travel in the type to which autocast would round them anyway.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import torch
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

from snaketune.config.train import Precision
from snaketune.tasks.base import Task
from snaketune.tasks.inputs import Inputs
from snaketune.tasks.weight_types import HALF_TYPES
from snaketune.training import cpu_kernels
from snaketune.training.distributed.gathering import Gatherer, Unit
from snaketune.training.distributed.ranks import Ranks
from snaketune.training.distributed.shards import separable_blocks, stays_whole
from snaketune.utils.rng import keyed_bits


class _Root(torch.nn.Module):
    """Holds, as FSDP's outermost module, what lies outside of the blocks, so tied embeddings stay tied."""

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.task = task

    def forward(self, work: Callable[[], Any]) -> Any:
        return work()


class Sharded:
    """Every block's pass is an exchange, so in training all ranks must run the same blocks in the same order."""

    is_sharded = True

    def __init__(self, task: Task, ranks: Ranks, precision: Precision, working_bytes: int) -> None:
        """This needs no other rank, and no more than one whole block is on the device at a time."""
        self.task, self.ranks, self.working_bytes = task, ranks, working_bytes
        self._mesh = ranks.mesh()
        if not task.spec.train:  # FSDP wants one type among the weights that have gradients.
            task.requires_grad_(False)
        task.skips_padding = False  # That path calls the parts of a block, and not the block.
        # Autocast's own copies would be kept for the backward pass: all matrices, whole, on every rank.
        in_half = MixedPrecisionPolicy(HALF_TYPES.get(precision), torch.float32, cast_forward_inputs=False)
        blocks = [self._shard(task.move_part(block, ranks.device), in_half) for block in separable_blocks(task)]
        task.move_to(ranks.device, moved=[block.module for block in blocks])
        self._root: Any = _Root(task)
        self._gatherer = Gatherer(self._shard(self._root, MixedPrecisionPolicy()), blocks, task, ranks)

    def start(self) -> None:
        """Makes FSDP's first pass, once all ranks have their shards. It may move them, so no optimizer exists yet."""
        with torch.no_grad():
            self._root(lambda: None)
        self._root.reshard()

    def passes(self, micro_batches: int) -> int:
        return -self.ranks.all_min(-micro_batches)

    def seed(self, seed: int, step: int, index: int) -> None:
        """LayerDrop draws on the host, and must skip the same blocks on all ranks. Dropout's masks still differ."""
        torch.manual_seed(int(keyed_bits(seed, step, self.ranks.rank, index)[0]))
        torch.default_generator.manual_seed(int(keyed_bits(seed, step, 0, index)[0]))
        cpu_kernels.choose_stream(self.ranks.rank)

    def forward(self, inputs: Inputs) -> tuple[torch.Tensor, torch.Tensor]:
        return self._root(partial(self.task, inputs))

    def end_passes(self) -> None:
        self._root.reshard()  # After a pass without a backward one it is still whole, and would miss the update.
        cpu_kernels.choose_stream(0)

    def scoring(self) -> AbstractContextManager[Any]:
        return self._gatherer.serving()

    def gather_on_main(self) -> None:
        self._gatherer.move_to_main_host()

    def _shard(self, module: Any, policy: MixedPrecisionPolicy) -> Unit:
        unit = Unit(module)
        whole = {weight for weight in module.parameters() if stays_whole(weight)}
        fully_shard(module, mesh=self._mesh, mp_policy=policy, ignored_params=whole)
        # A sum, since the loss is divided by all ranks' targets. Without the second call it needs an NCCL operation.
        module.set_gradient_divide_factor(1.0)
        module.set_force_sum_reduction_for_comms(True)
        return unit
