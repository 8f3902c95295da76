"""Dropout's masks on the CPU, where torch spends a sixth of a training step on drawing them."""

import warnings
from functools import cache

import numpy as np
import torch

_stream = 0


@cache
def speed_up_dropout() -> torch.library.Library:
    """For the whole process. The kernel stays for as long as the returned object lives, which the cache sees to."""
    kernels = torch.library.Library("aten", "IMPL")
    # As a kernel, it also serves the dropout inside attention, which no module or hook reaches.
    with warnings.catch_warnings(action="ignore"):
        kernels.impl("bernoulli_.float", _bernoulli, "CPU")
    return kernels


def choose_stream(stream: int) -> None:
    """Ranks whose generators are in step get different masks from different streams."""
    global _stream
    _stream = stream


def _bernoulli(mask: torch.Tensor, p: float = 0.5, *, generator: torch.Generator | None = None) -> torch.Tensor:
    """16 random bits a value, which meet `p` to within 2**-17. torch's generator gives the seed, so it still rules."""
    seed = int(torch.randint(2**62, (), generator=generator)) + _stream
    bits = np.random.SFC64(seed).random_raw(-(-mask.numel() // 4)).view(np.uint16)[: mask.numel()]
    return mask.copy_(torch.from_numpy((bits < round(p * 2**16)).view(np.uint8)).view(mask.shape))
