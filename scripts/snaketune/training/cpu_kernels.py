"""Faster training on the CPU, where torch's own dropout and fused attention are slow."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from snaketune.config.train import Precision
from snaketune.tasks.base import Task
from snaketune.tasks.examples import Batch

_stream = 0
_LONGEST, _LONGEST_CAUSAL = 2048, 512  # The kernel skips the half of a causal map that is masked.


@cache
def speed_up_dropout() -> torch.library.Library:
    """Replaces the drawing of masks, on which torch spends a sixth of a step, for the whole process.

    The kernel stays for as long as the returned object lives, which the cache sees to.
    """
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
    """Draws 16 bits a value, which meet `p` to within 2**-17. torch's generator gives the seed, so it still rules."""
    seed = int(torch.randint(2**62, (), generator=generator)) + _stream
    bits = np.random.SFC64(seed).random_raw(-(-mask.numel() // 4)).view(np.uint16)[: mask.numel()]
    return mask.copy_(torch.from_numpy((bits < round(p * 2**16)).view(np.uint8)).view(mask.shape))


@contextmanager
def fastest_attention(task: Task, step: Batch, precision: Precision) -> Iterator[None]:
    """Avoids the fused kernel in bf16, where training through it is up to four times slower."""
    longest = _LONGEST_CAUSAL if task.is_causal else _LONGEST
    if task.device.type != "cpu" or precision != "bf16" or task.positions(step, training=True).max() > longest:
        yield
        return
    # The switch is CUDA's by name only. Without it, the products would be made in fp32.
    before = torch.backends.cuda.fp16_bf16_reduction_math_sdp_allowed()
    torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp(True)
    try:
        with sdpa_kernel(SDPBackend.MATH):
            yield
    finally:
        torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp(before)
