"""Low-rank adapters, through peft."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from transformers.pytorch_utils import Conv1D

from snaketune.config.train import LoraSettings
from snaketune.utils.console import log
from snaketune.utils.errors import UserError
from snaketune.utils.files import read_json, remove, write_json


@dataclass(frozen=True)
class Adapter:
    """Holds peft's wrapper around a model, which it has changed in place."""

    wrapped: Any

    def __post_init__(self) -> None:
        # peft would widen each input to the adapter's fp32, for autocast to narrow it again.
        for layer in self.wrapped.modules():
            if hasattr(layer, "lora_A"):
                layer.cast_input_dtype_enabled = False

    @classmethod
    def load(cls, model: Any, folder: Path) -> "Adapter":
        from peft import PeftModel

        return cls(PeftModel.from_pretrained(model, folder, torch_device="cpu"))

    def save(self, folder: Path, base: str, revision: str | None) -> None:
        from peft.utils import CONFIG_NAME

        self.wrapped.save_pretrained(folder, save_embedding_layers=False)
        remove(folder / "README.md")  # peft writes an empty card.
        config = read_json(folder / CONFIG_NAME)
        modules = sorted(config["target_modules"])  # peft writes a set, in another order each time.
        origin = {"base_model_name_or_path": base, "revision": revision, "task_type": "CAUSAL_LM"}
        write_json(folder / CONFIG_NAME, config | origin | {"target_modules": modules})

    def merged(self) -> Any:
        model = self.wrapped.get_base_model()
        head = getattr(model.get_output_embeddings(), "base_layer", None)
        if head is not None and head.weight is model.get_input_embeddings().weight:
            head.weight = torch.nn.Parameter(head.weight.detach().clone())  # Or the inputs would change too.
            model.config.tie_word_embeddings = False
        return self.wrapped.merge_and_unload()


def add_lora(model: Any, lora: LoraSettings, trained_in_full: list[torch.nn.Parameter]) -> Adapter:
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
    return Adapter(adapted)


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
    """Tells whether a layer or weight lies in a numbered stack, as against embeddings and heads."""
    return any(part.isdigit() for part in name.split("."))


def _is_adapted(name: str, modules: list[str] | None) -> bool:
    if modules is None:
        return is_in_block(name)
    return any(f".{name}".endswith(f".{module}") for module in modules)
