"""Replicated training: each rank holds the whole model. `sharding.py` is the other strategy."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from snaketune.tasks.base import Task
from snaketune.tasks.inputs import Inputs
from snaketune.training.distributed.ranks import Ranks
from snaketune.utils.rng import keyed_bits


class Replicated:
    """Unlike DistributedDataParallel, this asks nothing of a rank between two exchanges of gradients.

    It may have no micro-batch, skip layers (LayerDrop), or start the step again after running out of memory.
    """

    is_sharded = False

    def __init__(self, task: Task, ranks: Ranks, working_bytes: int = 0) -> None:
        self.task, self.ranks = task, ranks
        self.working_bytes = working_bytes
        """What a pass takes on the device besides its activations."""
        task.move_to(ranks.device)
        if ranks.device.type == "cpu":
            # Otherwise each micro-batch fills a table as large as the vocabulary with zeros, to add a few rows.
            for table in task.model.modules():
                if isinstance(table, torch.nn.Embedding):
                    table.sparse = True

    def passes(self, micro_batches: int) -> int:
        """How many forward and backward passes this rank makes in a step."""
        return micro_batches

    def seed(self, seed: int, step: int, index: int) -> None:
        # torch.manual_seed takes as long as a small step, for it notes a stack trace for each kind of device.
        key = int(keyed_bits(seed, step, self.ranks.rank, index)[0])
        torch.default_generator.manual_seed(key)
        if self.ranks.device.type == "cuda":
            torch.cuda.manual_seed(key)

    def forward(self, inputs: Inputs) -> tuple[torch.Tensor, torch.Tensor]:
        return self.task(inputs)

    def end_passes(self) -> None:
        """Before the optimizer changes the weights."""

    def scoring(self) -> AbstractContextManager[Any]:
        """All ranks enter this together, and each may then run the model as it likes, without gradients."""
        return nullcontext()

    def gather_on_main(self) -> None:
        """Give the main rank a plain model to save. All ranks call this, and none runs the model afterwards."""
