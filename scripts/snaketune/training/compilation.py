"""`torch.compile` for the blocks of a model: whether it repays its cost, and whether it gives the same gradients."""

from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Any

import numpy as np
import torch

from snaketune.console import log
from snaketune.errors import UserError, describe
from snaketune.tasks.base import Task
from snaketune.tasks.examples import Batch, Examples

_BREAK_EVEN_SECONDS = 600  # Compiling takes a minute or two, and is assumed to save a fifth of each step.
_GPU_FLOPS = 1e14  # about what an A100 sustains in half precision
_LAUNCH_SECONDS_PER_BLOCK = 1.5e-3  # A small model waits for the host to launch its kernels.
_GRADIENT_TOLERANCE = {"fp32": 1e-3, "fp16": 0.05, "bf16": 0.15}  # as shares of the gradient's norm
# Dropout then draws the masks that it would draw uncompiled.
_OPTIONS: dict[str, Any] = {"fallback_random": True}


class NoCompilerError(UserError):
    """As against a compiler that gives wrong code."""


def repays_compiling(task: Task, sample: Batch, steps: int, examples_per_rank: float) -> bool:
    """By arithmetic and not by the clock, so that a run decides the same each time that it starts."""
    if task.device.type != "cuda":
        return False
    blocks = task.blocks()
    weights = sum(parameter.numel() for block in blocks for parameter in block.parameters())
    flops = 6 * weights * float(task.positions(sample, training=True).mean()) * examples_per_rank
    return max(flops / _GPU_FLOPS, steps * len(blocks) * _LAUNCH_SECONDS_PER_BLOCK) > _BREAK_EVEN_SECONDS


class Compiler:
    """Compiles for training alone. Validation has other shapes and modes, and too little work to repay them."""

    def __init__(self) -> None:
        self.is_on = False

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        compiled = torch.compile(function, dynamic=True, options=_OPTIONS)

        @wraps(function)
        def either(*arguments: Any, **options: Any) -> Any:
            return (compiled if self.is_on and torch.is_grad_enabled() else function)(*arguments, **options)

        return either


def compile_task(
    task: Task, examples: Examples, gradient: Callable[[Batch], torch.Tensor], precision: str, insist: bool
) -> bool:
    """Whether the blocks now run compiled. They do only if `gradient` is as before, at two lengths."""
    # Past its limit torch only warns, and runs uncompiled. Sizes that happen to be equal must not be taken as tied.
    torch._dynamo.config.recompile_limit = 64
    torch.fx.experimental._config.use_duck_shape = False
    compiler, probe = Compiler(), task.probe(examples)
    shorter = replace(probe, length=np.maximum(probe.length * 3 // 4, probe.length.min()))
    fault, kind = "", UserError
    try:
        task.compile_blocks(compiler)
        for batch in (probe, shorter):
            compiler.is_on = False
            expected = gradient(batch).to("cpu", copy=True)
            compiler.is_on = True
            difference = (gradient(batch).cpu() - expected).norm()
            if difference.isnan() or difference > _GRADIENT_TOLERANCE[precision] * expected.norm():
                fault = "its gradients differ from the uncompiled ones"
    except torch.OutOfMemoryError:
        raise
    except Exception as error:
        cause = getattr(error, "inner_exception", error)  # torch wraps it in advice for its own developers.
        fault, kind = describe(cause).strip().splitlines()[0], NoCompilerError
    compiler.is_on = not fault
    if fault and insist:
        raise kind(f"torch.compile does not work here: {fault}. Set train.compile: false, which retrains nothing.")
    if fault:
        log.warning("Training runs uncompiled, since torch.compile does not work here: %s.", fault)
    return compiler.is_on
