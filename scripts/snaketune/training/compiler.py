"""`torch.compile` that can be switched on and off, and that gives way to the plain code if it fails."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import torch

from snaketune.utils.console import log
from snaketune.utils.errors import describe

# Dropout then draws the masks that it would draw uncompiled.
_OPTIONS: dict[str, Any] = {"fallback_random": True}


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
