"""Low-rank adapters, through peft."""

from collections.abc import Callable
from typing import Any

import torch
from transformers.pytorch_utils import Conv1D

from snaketune.config.train import LoraSettings
from snaketune.console import log
from snaketune.errors import UserError


def add_lora(model: Any, lora: LoraSettings, trained_in_full: list[torch.nn.Parameter]) -> Callable[[], Any]:
    """Changes the model in place. Returns what merges the adapters into its weights."""
    from peft import LoraConfig, get_peft_model

    layers = adapted_layers(model, lora)
    names = list(layers)
    config = LoraConfig(
        r=lora.rank,
        lora_alpha=lora.alpha,
        target_modules=names,
        fan_in_fan_out=isinstance(layers[names[0]], Conv1D),
    )
    adapted = get_peft_model(model, config)
    for parameter in trained_in_full:
        parameter.requires_grad_(True)
    return adapted.merge_and_unload


def adapted_layers(model: Any, lora: LoraSettings) -> dict[str, torch.nn.Module]:
    layers = {
        name: layer
        for name, layer in model.named_modules()
        if isinstance(layer, torch.nn.Linear | Conv1D) and layer.weight.requires_grad
    }
    known = ", ".join(sorted({name.rsplit(".", 1)[-1] for name in layers}))
    adapted = {name: layer for name, layer in layers.items() if _is_adapted(name, lora.modules)}
    if not adapted:
        raise UserError(f"train.lora.modules names no trainable layer of this model. It has: {known}.")
    if unused := [module for module in lora.modules or [] if not any(_is_adapted(name, [module]) for name in layers)]:
        log.warning("train.lora.modules: this model has no trainable %s. It has: %s.", " or ".join(unused), known)
    return adapted


def is_in_block(name: str) -> bool:
    """Whether a layer or weight lies in a numbered stack, as against embeddings and heads."""
    return any(part.isdigit() for part in name.split("."))


def _is_adapted(name: str, modules: list[str] | None) -> bool:
    if modules is None:
        return is_in_block(name)
    return any(f".{name}".endswith(f".{module}") for module in modules)
