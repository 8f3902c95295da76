"""The optimizers of a run behind one face, and their schedule."""

import math
from typing import Any

import torch

from snaketune.config.train import TrainConfig
from snaketune.tasks.base import is_in_block
from snaketune.training.muon import Muon


class Optimizers:
    def __init__(self, model: torch.nn.Module, recipe: TrainConfig, muon_dtype: torch.dtype) -> None:
        for_muon, decayed, undecayed = [], [], []
        for name, parameter in model.named_parameters():
            if not parameter.requires_grad:
                continue
            if parameter.ndim < 2:  # biases and norms
                undecayed.append(parameter)
            elif recipe.optimizer == "muon" and parameter.ndim == 2 and is_in_block(name):
                for_muon.append(parameter)
            else:
                decayed.append(parameter)
        groups: list[dict[str, Any]] = [{"params": decayed}, {"params": undecayed, "weight_decay": 0.0}]
        rate, decay = recipe.learning_rate, recipe.weight_decay
        self._parts: list[torch.optim.Optimizer] = [torch.optim.AdamW(groups, rate, weight_decay=decay, fused=True)]
        if for_muon:
            self._parts.append(Muon(for_muon, rate, decay, muon_dtype))

    @property
    def param_groups(self) -> list[dict[str, Any]]:
        return [group for part in self._parts for group in part.param_groups]

    def set_rate(self, rate: float) -> None:
        for group in self.param_groups:
            group["lr"] = rate

    def step(self) -> None:
        for part in self._parts:
            part.step()

    def state_dict(self) -> list[dict[str, Any]]:
        return [part.state_dict() for part in self._parts]

    def load_state_dict(self, states: list[dict[str, Any]]) -> None:
        for part, state in zip(self._parts, states, strict=True):
            part.load_state_dict(state)


def warmup_steps(recipe: TrainConfig, steps: int) -> int:
    return round(recipe.warmup_share * steps) if recipe.warmup_steps is None else recipe.warmup_steps


def learning_rate(recipe: TrainConfig, step: int, steps: int) -> float:
    """For a step counted from 1. No step has a rate of zero, so a run of one step learns too."""
    warmup = warmup_steps(recipe, steps)
    if step <= warmup:
        return recipe.learning_rate * step / warmup
    done = (step - 1 - warmup) / (steps - warmup)
    shapes = {"linear": 1 - done, "cosine": (1 + math.cos(math.pi * done)) / 2, "constant": 1.0}
    return recipe.learning_rate * shapes[recipe.schedule]
