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
from snaketune.training.memory import is_out_of_memory
from snaketune.training.strategy import Strategy

_BREAK_EVEN_SECONDS = 600  # Compiling takes a minute or two, and is assumed to save a fifth of each step.
_GPU_FLOPS = 1e14  # about what an A100 sustains in half precision
_LAUNCH_SECONDS_PER_BLOCK = 1.5e-3  # A small model waits for the host to launch its kernels.
_GRADIENT_TOLERANCE = {"fp32": 1e-3, "fp16": 0.05, "bf16": 0.15}  # as shares of the gradient's norm
# Dropout then draws the masks that it would draw uncompiled.
_OPTIONS: dict[str, Any] = {"fallback_random": True}
_REFUSAL = "torch.compile does not work here: {}. Set train.compile: false, which retrains nothing."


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
        self.failure: Exception | None = None

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        compiled = torch.compile(function, dynamic=True, options=_OPTIONS)

        @wraps(function)
        def either(*arguments: Any, **options: Any) -> Any:
            if self.is_on and not self.failure and torch.is_grad_enabled():
                try:
                    return compiled(*arguments, **options)
                except torch._dynamo.exc.TorchDynamoException as error:
                    self.failure = error  # The pass goes on uncompiled, since sharded ranks cannot leave it.
            return function(*arguments, **options)

        return either


def compile_task(
    strategy: Strategy, examples: Examples, gradient: Callable[[Batch], torch.Tensor], precision: str, insist: bool
) -> bool:
    """Whether the blocks now run compiled. They do only if `gradient` is as before, at two lengths and on all ranks."""
    # Past its limit torch only warns, and runs uncompiled. Sizes that happen to be equal must not be taken as tied.
    torch._dynamo.config.recompile_limit = 64
    torch.fx.experimental._config.use_duck_shape = False
    compiler, probe = Compiler(), strategy.task.probe(examples)
    shorter = replace(probe, length=np.maximum(probe.length * 3 // 4, probe.length.min()))
    faults: list[tuple[str, type[UserError]]] = []
    try:
        strategy.task.compile_blocks(compiler)
        for batch in (probe, shorter):
            compiler.is_on = False
            expected = gradient(batch).to("cpu", copy=True)
            compiler.is_on = True
            difference = (gradient(batch).cpu() - expected).norm()
            if difference.isnan() or difference > _GRADIENT_TOLERANCE[precision] * expected.norm():
                faults.append(("its gradients differ from the uncompiled ones", UserError))
    except Exception as error:
        if is_out_of_memory(error):
            raise
        if strategy.is_sharded:  # The others are in the middle of a pass.
            raise UserError(_REFUSAL.format(_first_line(compiler.failure or error))) from error
        compiler.failure = compiler.failure or error
    if compiler.failure:
        faults.insert(0, (_first_line(compiler.failure), NoCompilerError))
    fault, kind = next(iter(strategy.ranks.gather(faults)), ("", UserError))
    compiler.is_on = not fault
    if fault and insist:
        raise kind(_REFUSAL.format(fault))
    if fault:
        log.warning("Training runs uncompiled, since torch.compile does not work here: %s.", fault)
    return compiler.is_on


def _first_line(error: Exception) -> str:
    cause = getattr(error, "inner_exception", error)  # torch wraps it in advice for its own developers.
    return describe(cause).strip().splitlines()[0]
