"""The optimizers of a run behind one face."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch

from snaketune.config.train import TrainConfig
from snaketune.tasks.adapters import is_in_block
from snaketune.training.muon import Muon

_NEW_HEAD_FACTOR = 10  # At the rate that suits pretrained weights, its logits take hundreds of steps to grow.


class Optimizers:
    def __init__(
        self, model: torch.nn.Module, config: TrainConfig, muon_dtype: torch.dtype, new_head: Iterable[Any] = ()
    ) -> None:
        for_muon, decayed, undecayed = _parameter_groups(model, config)
        groups: list[dict[str, Any]] = [{"params": decayed}, {"params": undecayed, "weight_decay": 0.0}]
        if head := set(new_head):
            groups += [{"params": [each for each in decayed if each in head], "factor": _NEW_HEAD_FACTOR}]
            groups[0]["params"] = [each for each in decayed if each not in head]
        rate, decay = config.peak_rate, config.weight_decay
        on_cuda = next(model.parameters()).is_cuda
        adamw = torch.optim.AdamW(groups, rate, weight_decay=decay, fused=True, capturable=on_cuda)
        self.parts: list[torch.optim.Optimizer] = [adamw]
        if for_muon:
            self.parts.append(Muon(for_muon, rate, decay, muon_dtype))
        self._names: dict[torch.Tensor, str] = {weight: name for name, weight in model.named_parameters()}
        # Made now and not in the first step, so that a checkpoint always has it, and loading has something to fill.
        for weight in decayed + undecayed:
            means = {name: torch.zeros_like(weight) for name in ("exp_avg", "exp_avg_sq")}
            adamw.state[weight] = means | {"step": torch.zeros((), device=weight.device)}

    def set_rate(self, rate: torch.Tensor) -> None:
        """The rate is a scalar on the weights' device, so that a CUDA graph of the step reads it anew."""
        for part in self.parts:
            for group in part.param_groups:
                group["lr"] = rate * group["factor"] if "factor" in group else rate

    def step(self) -> None:
        for part in self.parts:
            part.step()

    def state(self) -> dict[str, dict[str, torch.Tensor]]:
        """Gives the tensors themselves, by their kind and then by the name of their weight."""
        by_kind: dict[str, dict[str, torch.Tensor]] = defaultdict(dict)
        for part in self.parts:
            for weight, tensors in part.state.items():
                for kind, tensor in tensors.items():
                    by_kind[kind][self._names[weight]] = tensor
        return by_kind


def state_bytes(model: torch.nn.Module, config: TrainConfig) -> int:
    """Muon keeps one running mean for each weight, and AdamW two, in fp32."""
    for_muon, decayed, undecayed = _parameter_groups(model, config)
    return 4 * sum(weight.numel() for weight in for_muon + 2 * (decayed + undecayed))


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
