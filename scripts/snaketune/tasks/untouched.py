"""Saving a model that was not trained, with the checkpoint's weights as they are."""

import shutil
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch

from snaketune.tasks.weight_types import stored_type
from snaketune.utils.files import link_or_copy
from snaketune.utils.weight_files import type_to_run_in


def can_link_weights(checkpoint: Path) -> bool:
    """They cannot be linked where a language's adapter, in a file of its own, may have replaced some of them."""
    return any(checkpoint.glob("model*.safetensors")) and not any(checkpoint.glob("adapter.*"))


def save_with_linked_weights(model: Any, checkpoint: Path, folder: Path, may_link: bool) -> None:
    config = deepcopy(model.config)
    config.architectures = [type(model).__name__]
    config.dtype = torch.float32 if type_to_run_in(checkpoint) == "float32" else stored_type(checkpoint)
    config.save_pretrained(folder)
    if model.can_generate():  # Its `save_pretrained` refuses settings that some checkpoints come with.
        model.generation_config.to_json_file(folder / "generation_config.json")
    for file in (*checkpoint.glob("model*.safetensors"), *checkpoint.glob("model.safetensors.index.json")):
        (link_or_copy if may_link else shutil.copyfile)(file, folder / file.name)
    for code in checkpoint.glob("*.py"):
        (folder / code.name).write_bytes(code.read_bytes())
