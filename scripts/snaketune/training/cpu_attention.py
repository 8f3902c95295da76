"""Attention in bf16 on the CPU, where training through the fused kernel is up to four times slower than without."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from snaketune.config.train import Precision
from snaketune.tasks.base import Task
from snaketune.tasks.examples import Batch

_LONGEST, _LONGEST_CAUSAL = 2048, 512  # The kernel skips the half of a causal map that is masked.


@contextmanager
def fastest_attention(task: Task, step: Batch, precision: Precision) -> Iterator[None]:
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
