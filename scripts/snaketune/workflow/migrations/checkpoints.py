"""Checkpoints of format 1, which had the best weights in `best.pt` and all else in `state.pt`.

The caller gives `load`, which reads such a file, since nothing in this package imports torch.
"""

from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

Load = Callable[[Path], Any]


def pickled_best(checkpoint: Path, files: Collection[str], load: Load) -> dict[str, Any] | None:
    """Reads `best.pt`, which a run that began in format 1 carried on into checkpoints of format 2."""
    return load(checkpoint / "best.pt") if "best.pt" in files else None


def resume_format_1(
    checkpoint: Path, weights: dict[str, Any], optimizers: list[Any], load: Load, fill: Callable[[Any, Any], None]
) -> dict[str, Any]:
    """Fills the weights and the optimizers' state by `fill(ours, stored)`, and returns the checkpoint's values."""
    state = load(checkpoint / "state.pt")
    fill(weights, state["weights"])
    for optimizer, stored in zip(optimizers, state["optimizers"], strict=True):
        by_position = optimizer.state_dict()["state"]
        for position, tensors in stored["state"].items():  # It is empty if fp16 had skipped every step.
            fill(by_position[position], tensors)
    return {name: state[name] for name in ("progress", "scaler")}
