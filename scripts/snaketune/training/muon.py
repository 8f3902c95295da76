"""Muon (Jordan et al., 2024), scaled to AdamW's update size as by Liu et al. (2025).

`torch.optim.Muon` always works in bf16, which is many times slower where the hardware lacks it and makes one rank
and two disagree, and it takes the matrices one by one.
"""

from collections import defaultdict
from typing import Any

import torch

_MOMENTUM = 0.95
_ITERATIONS = 5
_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
_STACK_ELEMENTS = 1 << 25  # Bounds the scratch memory.


class Muon(torch.optim.Optimizer):
    def __init__(self, parameters: list[torch.nn.Parameter], lr: float, weight_decay: float, dtype: torch.dtype):
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay})
        self._dtype = dtype

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for parameter in group["params"]:
                by_shape[parameter.shape].append(parameter)
            for shape, parameters in by_shape.items():
                at_once = max(1, _STACK_ELEMENTS // shape.numel())
                for start in range(0, len(parameters), at_once):
                    self._update(parameters[start : start + at_once], group["lr"], group["weight_decay"])

    def _update(self, parameters: list[Any], lr: float, weight_decay: float) -> None:
        for parameter in parameters:
            if not self.state[parameter]:
                self.state[parameter]["momentum"] = torch.zeros_like(parameter)
        gradients = [parameter.grad for parameter in parameters]
        momenta = [self.state[parameter]["momentum"] for parameter in parameters]
        torch._foreach_lerp_(momenta, gradients, 1 - _MOMENTUM)
        nesterov = torch.stack(torch._foreach_lerp(gradients, momenta, _MOMENTUM))
        updates = _orthogonalized(nesterov.to(self._dtype)).float()
        torch._foreach_mul_(parameters, 1 - lr * weight_decay)
        torch._foreach_add_(parameters, updates.unbind(), alpha=-lr * 0.2 * max(updates.shape[1:]) ** 0.5)


def _orthogonalized(matrices: torch.Tensor) -> torch.Tensor:
    """Newton-Schulz iterations that bring every singular value near 1."""
    a, b, c = _COEFFICIENTS
    is_tall = matrices.shape[1] > matrices.shape[2]
    wide = matrices.mT if is_tall else matrices
    wide = wide / wide.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(_ITERATIONS):
        gram = wide @ wide.mT
        wide = torch.baddbmm(wide, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), wide, beta=a)
    return wide.mT if is_tall else wide
