"""Holding frozen matrices in 16 bits, where that changes no result.

Autocast rounds a linear layer's matrix at each use, so a frozen one may as well be rounded once. An embedding is not
rounded by it, and stays in 16 bits only if the checkpoint has no more. All else is fp32.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only
from transformers.pytorch_utils import Conv1D

HALF_TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
_STORED_HALF_TYPES = {"BF16": torch.bfloat16, "F16": torch.float16}


def stored_type(checkpoint: Path) -> torch.dtype:
    """Gives the narrowest type that holds all of the checkpoint. Its config may say otherwise."""
    found = set()
    try:
        for file in checkpoint.glob("model*.safetensors"):
            with safe_open(file, "pt") as tensors:
                found |= {tensors.get_slice(name).get_dtype() for name in tensors.keys()}  # noqa: SIM118
    except SafetensorError:  # Loading it will say more.
        return torch.float32
    floats = [kind for kind in found if "F" in kind]
    return _STORED_HALF_TYPES.get(floats[0], torch.float32) if len(floats) == 1 else torch.float32


def narrowable(model: Any) -> dict[str, tuple[torch.nn.Module, str]]:
    """Finds the module and attribute of each such matrix, by its name."""
    tables = {module.weight for module in model.modules() if isinstance(module, torch.nn.Embedding)}
    tables -= {table.weight for table in token_tables(model)}
    return {
        f"{path}.{name}": (module, name)
        for path, module in model.named_modules()
        for name, weight in module.named_parameters(recurse=False)
        if weight not in tables
        and ".adapter_layer." not in path  # MMS's come from a language's own file, and not from the checkpoint.
        and (
            (name == "weight" and isinstance(module, torch.nn.Linear | Conv1D | torch.nn.Embedding))
            or (weight.ndim == 3 and path.endswith(".experts"))
        )
    }


def token_tables(model: Any) -> list[torch.nn.Embedding]:
    """Finds the token embeddings, but no subclass such as Gemma's, which scales its rows in their own type."""
    try:
        table = model.get_input_embeddings()
    except NotImplementedError:
        return []
    # An encoder and a decoder each have a module around the one weight.
    return [
        each
        for each in model.modules()
        if type(each) is torch.nn.Embedding and each.weight is getattr(table, "weight", None)
    ]


def widen_all_but_matrices(model: Any, auto_class: Any, trust_remote_code: bool) -> None:
    """Undoes loading in 16 bits, which also rounds buffers that no checkpoint holds, such as Gemma's scale."""
    from accelerate import init_empty_weights

    kept = {getattr(module, name) for module, name in narrowable(model).values()}
    for weight in model.parameters():
        if weight not in kept:
            weight.data = weight.data.float()
    stored = model.state_dict().keys()
    rounded = [name for name, buffer in model.named_buffers() if buffer.dtype in HALF_TYPES.values()]
    exact = model
    if any(name not in stored for name in rounded):
        with init_empty_weights(include_buffers=False), torch.random.fork_rng(devices=[]):
            exact = auto_class.from_config(model.config, dtype=torch.float32, trust_remote_code=trust_remote_code)
    for name in rounded:
        model.get_buffer(name).data = (model if name in stored else exact).get_buffer(name).float()
    for config in (model.config, *(getattr(model.config, name) for name in model.config.sub_configs)):
        if config is not None:
            config.dtype = torch.float32


class Widening(TorchFunctionMode):
    """Without autocast, a model with 16-bit weights runs in this as one in fp32. One matrix at a time is widened."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        attribute = getattr(getattr(func, "__self__", None), "__name__", None) if func.__name__ == "__get__" else None
        if attribute == "dtype" and _is_narrow(args[0]):
            return torch.float32
        if attribute in (None, "T", "mT") and func is not torch.nn.functional.embedding:
            args, kwargs = tree_map_only(_is_narrow, torch.Tensor.float, (args, kwargs))
        return func(*args, **kwargs or {})


def _is_narrow(value: Any) -> bool:
    return type(value) is torch.nn.Parameter and value.dtype in HALF_TYPES.values()
