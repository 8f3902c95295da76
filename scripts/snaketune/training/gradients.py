"""A rank's gradients as views of one buffer, which also carries the summed loss and the count of targets."""

from collections.abc import Iterable

import torch

from snaketune.training.ranks import Ranks
from snaketune.training.shards import is_sharded, laid_out_like, local, whole


class Gradients:
    """Those of sharded weights come first. FSDP sums them in each backward pass, and `exchange` sums the rest."""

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
        """Of the whole gradient, after the exchange."""
        shards, rest = self.values[: self._sharded_values], self.values[self._sharded_values :]
        if not self._sharded_weights:
            return _norm(rest)
        squares = _norm(shards).square()
        self._ranks.all_reduce(squares)
        return (squares + _norm(rest).square()).sqrt()

    def spread_overflow(self) -> None:
        """If one rank's shard is not finite, make every rank's so: all must skip the step and lower the scale."""
        if self._sharded_weights:
            self.values[:1].add_(0 * self.norm())

    def whole(self) -> torch.Tensor:
        """On the host, in the order of the model's weights. All ranks call this."""
        return torch.cat([whole(weight.grad).flatten().cpu() for weight in self._weights if weight.grad is not None])


def _norm(values: torch.Tensor) -> torch.Tensor:
    # In pieces, since one sum of millions of squares loses digits.
    return torch.nn.utils.get_total_norm(values.split(1 << 20))
