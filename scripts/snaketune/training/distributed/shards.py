"""Which weights are sharded, and working on a tensor whether it is or not."""

from collections import Counter
from typing import cast

import torch
from torch.distributed.tensor import DTensor

from snaketune.tasks.base import Task


def stays_whole(weight: torch.Tensor) -> bool:
    return weight.ndim < 2


def separable_blocks(task: Task) -> list[torch.nn.Module]:
    """Gives the blocks that have matrices, and share no weight with the rest of the model."""

    def uses(module: torch.nn.Module) -> Counter[torch.Tensor]:
        return Counter(weight for _, weight in module.named_parameters(remove_duplicate=False))

    in_all = uses(task)
    return [
        block
        for block in task.blocks()
        if all(count == in_all[weight] for weight, count in uses(block).items())
        and not all(map(stays_whole, block.parameters()))
    ]


def is_sharded(tensor: torch.Tensor) -> bool:
    return isinstance(tensor, DTensor)


def local(tensor: torch.Tensor) -> torch.Tensor:
    """Gives this rank's rows, in the same memory."""
    return cast(DTensor, tensor.detach()).to_local() if isinstance(tensor, DTensor) else tensor


def whole(tensor: torch.Tensor) -> torch.Tensor:
    """Gathers the rows of all ranks, which must all call this."""
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def laid_out_like(weight: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    """Views flat `values` in the shape of this rank's part of `weight`."""
    own = local(weight)
    rows = values.as_strided(own.shape, own.stride())
    if not isinstance(weight, DTensor):
        return rows
    return DTensor.from_local(rows, weight.device_mesh, weight.placements, shape=weight.shape, stride=weight.stride())


@torch.no_grad()
def fill(tensor: torch.Tensor, values: torch.Tensor) -> None:
    """Copies in this rank's rows of the whole `values`."""
    if isinstance(tensor, DTensor):
        rows = -(-len(values) // tensor.device_mesh.size())
        values = values[tensor.device_mesh.get_local_rank() * rows :][:rows]
    local(tensor).copy_(values)
