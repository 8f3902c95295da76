"""Muon (Jordan et al., 2024), scaled to AdamW's update size as by Liu et al. (2025).

`torch.optim.Muon` always works in bf16, which is many times slower where the hardware lacks it and makes one rank
and two disagree, and it takes the matrices one by one.
"""

from collections import defaultdict
from typing import Any

import torch
import torch.distributed as dist
from torch.nn.functional import pad

from snaketune.training.distributed.shards import is_sharded, local

_MOMENTUM = 0.95
_ITERATIONS = 5
_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
_STACK_ELEMENTS = 1 << 25  # Bounds the scratch memory.


class Muon(torch.optim.Optimizer):
    def __init__(self, parameters: list[torch.nn.Parameter], lr: float, weight_decay: float, dtype: torch.dtype):
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay})
        self._dtype = dtype
        for parameter in parameters:
            self.state[parameter]["momentum"] = torch.zeros_like(parameter)

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for parameter in group["params"]:
                by_shape[parameter.shape].append(parameter)
            for shape, parameters in by_shape.items():
                ranks = parameters[0].device_mesh.size() if is_sharded(parameters[0]) else 1
                at_once = ranks * max(1, _STACK_ELEMENTS // shape.numel())
                for start in range(0, len(parameters), at_once):
                    self._update(parameters[start : start + at_once], group["lr"], group["weight_decay"])

    def _update(self, parameters: list[Any], lr: torch.Tensor, weight_decay: float) -> None:
        first, weights = parameters[0], list(map(local, parameters))
        gradients = [local(parameter.grad) for parameter in parameters]
        momenta = [local(self.state[parameter]["momentum"]) for parameter in parameters]
        torch._foreach_lerp_(momenta, gradients, 1 - _MOMENTUM)
        nesterov = torch.stack(torch._foreach_lerp(gradients, momenta, _MOMENTUM)).to(self._dtype)
        if is_sharded(first):
            updates = _orthogonalized_shards(nesterov, len(first), first.device_mesh.get_group())
        else:
            updates = _orthogonalized(nesterov)
        torch._foreach_mul_(weights, 1 - lr * weight_decay)
        torch._foreach_add_(weights, (updates.float() * (-0.2 * max(first.shape) ** 0.5 * lr)).unbind())


def _orthogonalized_shards(shards: torch.Tensor, rows: int, group: Any) -> torch.Tensor:
    """Trades (count, own rows, columns) for all rows of some matrices, orthogonalizes those, and trades back."""

    def traded(parts: torch.Tensor) -> torch.Tensor:
        received = parts.new_empty(parts.shape)
        dist.all_to_all_single(received, parts.contiguous(), group=group)
        return received

    ranks, (count, own_rows, _) = group.size(), shards.shape
    rows_each = -(-rows // ranks)
    even = pad(shards, (0, 0, 0, rows_each - own_rows, 0, -count % ranks))
    matrices = traded(even.unflatten(0, (ranks, -1))).transpose(0, 1).flatten(1, 2)[:, :rows]
    updates = pad(_orthogonalized(matrices), (0, 0, 0, ranks * rows_each - rows))
    return traded(updates.unflatten(1, (ranks, rows_each)).transpose(0, 1)).flatten(0, 1)[:count, :own_rows]


def _orthogonalized(matrices: torch.Tensor) -> torch.Tensor:
    """Brings each singular value of (count, rows, columns) near 1, by Newton-Schulz iterations."""
    a, b, c = _COEFFICIENTS
    is_tall = matrices.shape[1] > matrices.shape[2]
    wide = matrices.mT if is_tall else matrices
    wide = wide / wide.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(_ITERATIONS):
        gram = wide @ wide.mT
        wide = torch.baddbmm(wide, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), wide, beta=a)
    return wide.mT if is_tall else wide
