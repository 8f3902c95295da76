"""A rank's gradients as views of one buffer, which also carries the summed loss and the count of targets."""

from collections.abc import Iterable

import torch

from snaketune.training.distributed.ranks import Ranks
from snaketune.training.distributed.shards import is_sharded, laid_out_like, local, whole

_SKETCH_VALUES = 999_983  # A prime, so that the rows of a matrix do not fall on each other.
_TOLERANCE = {"fp32": 1e-3, "fp16": 0.05, "bf16": 0.15}  # as shares of the gradient's norm


class Gradients:
    """Sharded weights' gradients come first. FSDP sums them in each backward pass, and `exchange` sums the rest."""

    def __init__(self, weights: Iterable[torch.nn.Parameter], ranks: Ranks) -> None:
        self._weights, self._ranks = [weight for weight in weights if weight.requires_grad], ranks
        ordered = sorted(self._weights, key=lambda weight: not is_sharded(weight))
        sizes = [local(weight).numel() for weight in ordered]
        self._sharded_weights = sum(map(is_sharded, ordered))
        self._sharded_values = sum(sizes[: self._sharded_weights])
        self._buffer = torch.zeros(sum(sizes) + 2, device=ranks.device)
        self.values, self.loss, self.targets = self._buffer[:-2], self._buffer[-2], self._buffer[-1]
        for weight, gradient in zip(ordered, self.values.split(sizes), strict=True):
            weight.grad = laid_out_like(weight, gradient)

    def zero(self) -> None:
        self._buffer.zero_()

    def exchange(self) -> None:
        self._ranks.all_reduce(self._buffer[self._sharded_values :])

    def norm(self) -> torch.Tensor:
        """Gives the whole gradient's norm as a scalar, after the exchange."""
        shards, rest = self.values[: self._sharded_values], self.values[self._sharded_values :]
        if not self._sharded_weights:
            return _norm(rest)
        squares = _norm(shards).square()
        self._ranks.all_reduce(squares)
        return (squares + _norm(rest).square()).sqrt()

    def have_overflowed(self) -> bool:
        """All ranks agree on this after the exchange. A loss that is itself not finite has another cause."""
        is_loss_finite, is_norm_finite = torch.stack([self.loss, self.norm()]).isfinite().tolist()
        return is_loss_finite and not is_norm_finite

    def sketch(self) -> torch.Tensor:
        """Folds this rank's gradient into (_SKETCH_VALUES,) by adding up its pieces: enough to compare two."""
        in_pieces = len(self.values) // _SKETCH_VALUES * _SKETCH_VALUES
        folded = self.values[:in_pieces].view(-1, _SKETCH_VALUES).sum(0)
        folded[: len(self.values) - in_pieces] += self.values[in_pieces:]
        return folded

    def whole(self) -> torch.Tensor:
        """Gives all values as one vector on the host, in the order of the model's weights. All ranks call this."""
        return torch.cat([whole(weight.grad).flatten().cpu() for weight in self._weights if weight.grad is not None])


def are_alike(found: torch.Tensor, expected: torch.Tensor, precision: str) -> bool:
    """Returns whether two gradients, or their sketches, differ by no more than rounding. A NaN is like nothing."""
    return bool((found - expected).norm() <= _TOLERANCE[precision] * expected.norm())


def _norm(values: torch.Tensor) -> torch.Tensor:
    # In pieces, since one sum of millions of squares loses digits.
    return torch.nn.utils.get_total_norm(values.split(1 << 20))
