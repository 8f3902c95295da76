"""The optimizers of a run behind one face."""

from typing import Any

import torch

from snaketune.config.train import TrainConfig
from snaketune.tasks.adapters import is_in_block
from snaketune.training.muon import Muon


class Optimizers:
    def __init__(self, model: torch.nn.Module, config: TrainConfig, muon_dtype: torch.dtype) -> None:
        for_muon, decayed, undecayed = _parameter_groups(model, config)
        groups: list[dict[str, Any]] = [{"params": decayed}, {"params": undecayed, "weight_decay": 0.0}]
        rate, decay = config.learning_rate, config.weight_decay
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


def state_bytes(model: torch.nn.Module, config: TrainConfig) -> int:
    """Muon keeps one running mean for each weight, and AdamW two."""
    for_muon, decayed, undecayed = _parameter_groups(model, config)
    return sum(weight.nbytes for weight in for_muon) + 2 * sum(weight.nbytes for weight in decayed + undecayed)


def _parameter_groups(model: torch.nn.Module, config: TrainConfig) -> tuple[list[Any], list[Any], list[Any]]:
    for_muon, decayed, undecayed = [], [], []
    for name, parameter in model.named_parameters():
        if not parameter.requires_grad:
            continue
        if parameter.ndim < 2:  # biases and norms
            undecayed.append(parameter)
        elif config.optimizer == "muon" and parameter.ndim == 2 and is_in_block(name):
            for_muon.append(parameter)
        else:
            decayed.append(parameter)
    return for_muon, decayed, undecayed
