"""`torch.compile` for a model's blocks: kept if the run is long, the gradients are the same, and it is faster."""

import time
from collections.abc import Callable
from functools import wraps
from statistics import median
from typing import TYPE_CHECKING, Any

import torch

from snaketune.tasks.base import Task
from snaketune.tasks.examples import Batch
from snaketune.training.distributed.gradients import are_alike
from snaketune.training.distributed.strategy import Strategy
from snaketune.training.graphs import Graphed
from snaketune.utils.console import log
from snaketune.utils.errors import UserError, describe

if TYPE_CHECKING:
    from snaketune.training.stepper import CollatedStep, Stepper

# Dropout then draws the masks that it would draw uncompiled.
_OPTIONS: dict[str, Any] = {"fallback_random": True}
_BREAK_EVEN_SECONDS = 300  # Compiling takes about a minute, and saves about a fifth of each step.
_GPU_FLOPS = 1e14  # about what an A100 sustains in half precision
_UNTIMED_STEPS, _TIMED_STEPS = 2, 3  # The first makes plans, and the second is recorded as a graph.


class Compiler:
    """Compiles for training alone. Validation has other shapes and modes, and too little work to repay them."""

    def __init__(self) -> None:
        self.is_on = False
        self.failure = ""

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        # Past its limit torch only warns, and runs uncompiled. Sizes that happen to be equal must not be taken as tied.
        torch._dynamo.config.recompile_limit = 64
        torch.fx.experimental._config.use_duck_shape = False
        compiled = torch.compile(function, dynamic=True, options=_OPTIONS)

        @wraps(function)
        def either(*arguments: Any, **options: Any) -> Any:
            if self.is_on and torch.is_grad_enabled():
                try:
                    return compiled(*arguments, **options)
                except torch._dynamo.exc.TorchDynamoException as error:
                    self.give_up(error)  # The pass goes on uncompiled, since sharded ranks cannot leave it.
            return function(*arguments, **options)

        return either

    def give_up(self, error: Exception) -> None:
        cause = getattr(error, "inner_exception", error)  # torch wraps it in advice for its own developers.
        self.is_on, self.failure = False, describe(cause).strip().splitlines()[0]
        log.warning("Training goes on uncompiled, since torch.compile failed: %s", self.failure)


class NoCompilerError(UserError):
    """torch.compile fails here, as against giving wrong code."""


def may_repay_compiling(task: Task, sample: Batch, examples_per_rank: float) -> bool:
    if task.device.type != "cuda":
        return False
    weights = sum(parameter.numel() for block in task.blocks() for parameter in block.parameters())
    flops = 6 * weights * float(task.positions(sample, training=True).mean()) * examples_per_rank
    return flops / _GPU_FLOPS > _BREAK_EVEN_SECONDS


def compile_task(strategy: Strategy, stepper: "Stepper", steps: list["CollatedStep"], insist: bool) -> None:
    """Leaves `stepper.compiler` on or off, alike on all ranks. It updates no weight.

    The steps are the run's own, since Inductor tunes its kernels for the first shape that it meets.
    """
    compiler, ranks = stepper.compiler, strategy.ranks

    def try_steps(compiled: bool) -> tuple[list[torch.Tensor], float]:
        compiler.is_on = compiled
        Graphed.forget_all()
        sketches = []
        for step in steps:
            stepper.accumulate(step, step.loss_normalizer)
            sketches.append(stepper.gradients.sketch())
        return sketches, 0.0 if insist else max(ranks.gather([_seconds_of(stepper, steps[0])]))

    strategy.task.compile_blocks(compiler)
    (expected, eager_seconds), (found, compiled_seconds) = try_steps(compiled=False), try_steps(compiled=True)
    faults: list[tuple[str, type[UserError]]] = [(compiler.failure, NoCompilerError)] if compiler.failure else []
    if not all(are_alike(*pair, stepper.precision) for pair in zip(found, expected, strict=True)):
        faults.append(("its gradients differ from the uncompiled ones", UserError))
    fault, kind = next(iter(ranks.gather(faults)), ("", UserError))
    if fault and insist:
        raise kind(f"torch.compile does not work here: {fault}. Set train.compile: false, which retrains nothing.")
    if fault and kind is UserError:
        log.warning("Training runs uncompiled, since %s.", fault)
    elif not insist:
        log.debug("a step takes %.1f ms compiled, and %.1f ms uncompiled", 1e3 * compiled_seconds, 1e3 * eager_seconds)
    compiler.is_on = not fault and compiled_seconds <= eager_seconds
    Graphed.forget_all()


def _seconds_of(stepper: "Stepper", step: "CollatedStep") -> float:
    def once() -> float:
        start = time.perf_counter()
        stepper.accumulate(step, step.loss_normalizer)
        stepper.gradients.loss.item()  # The host waits for the device.
        return time.perf_counter() - start

    return median([once() for _ in range(_UNTIMED_STEPS + _TIMED_STEPS)][_UNTIMED_STEPS:])
