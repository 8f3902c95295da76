"""What the loop asks of a task: a model, its examples, a summed loss and scores."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import AutoConfig

from snaketune.config.base import TaskName
from snaketune.config.model import ModelSettings
from snaketune.config.train import Decoding, LoraSettings, TrainConfig
from snaketune.errors import UserError
from snaketune.store import Rows
from snaketune.tasks import task_module
from snaketune.tasks.examples import Batch, Examples


@dataclass(frozen=True)
class ModelSpec:
    settings: ModelSettings
    weights: Path | None
    """None for new weights."""
    tokenizer: Path
    recipe: TrainConfig | None = None
    """None when the weights are only scored."""


class HeadlessError(Exception):
    """The checkpoint cannot do the task untrained, so it has no baseline."""


def load_task(name: TaskName, origin: ModelSpec) -> "Task":
    return task_module(name, "model").TASK(origin)


class Task(ABC):
    model: Any
    processor: Any
    """The tokenizer or processor that is saved with the model."""
    skips_padding = False
    """Whether padding costs the model nothing outside of attention."""

    def __init__(self, origin: ModelSpec) -> None:
        self.origin = origin
        self.device = torch.device("cpu")
        self._adapters: Any = None

    @abstractmethod
    def loss(self, batch: Batch) -> tuple[torch.Tensor, int]:
        """The sum of the losses of the batch's targets, and their number."""

    @abstractmethod
    def score(self, batch: Batch, decoding: Decoding) -> list[dict[str, Any]]:
        """A record an example, with at least `id`, `loss` and `targets`."""

    @abstractmethod
    def validate(self, records: list[dict[str, Any]], metric: str) -> float:
        """The main metric over records of `score`. Lower is better."""

    @abstractmethod
    def activation_values(self, length: int) -> int:
        """Roughly how many numbers the backward pass keeps for one sequence of this length."""

    @abstractmethod
    def positions(self, batch: Batch) -> NDArray:
        """For each example, the length of the sequence that the model works on."""

    @abstractmethod
    def describe(self, store: Rows, rows: NDArray) -> dict[str, Any]:
        """The size of a sample in the task's own units."""

    def examples(self, store: Rows, rows: NDArray, decoding: Decoding | None = None) -> Examples:
        return Examples.whole_rows(store, rows)

    def detect_language(self, held_out: Examples) -> None:  # noqa: B027
        """Settle what the settings left open by looking at held-out inputs."""

    def arrange(self, step: Batch) -> Batch:
        """Fix a training step's lengths, before it is dealt to the ranks."""
        return step

    def try_prompts(self, prompts: list[str]) -> list[dict[str, Any]]:
        return []

    def to(self, device: torch.device) -> None:
        self.device = device
        self.model.to(device)

    def tensor(self, array: NDArray) -> torch.Tensor:
        tensor = torch.from_numpy(np.ascontiguousarray(array))
        if self.device.type == "cuda":
            tensor = tensor.pin_memory()  # A copy from pageable memory would wait for the GPU.
        return tensor.to(self.device, non_blocking=True)

    def add_adapters(self, lora: LoraSettings) -> None:
        from peft import LoraConfig, get_peft_model
        from transformers.pytorch_utils import Conv1D

        # The head, and what else the checkpoint lacked, has to be learnt in full.
        in_full = self.new_parameters()
        layers = {
            name: layer
            for name, layer in self.model.named_modules()
            if isinstance(layer, torch.nn.Linear | Conv1D) and layer.weight.requires_grad
        }
        names = [name for name in layers if _is_adapted(name, lora.modules)]
        if not names:
            known = ", ".join(sorted({name.rsplit(".", 1)[-1] for name in layers}))
            raise UserError(f"train.lora.modules names no trainable layer of this model. It has: {known}.")
        config = LoraConfig(
            r=lora.rank,
            lora_alpha=lora.alpha,
            target_modules=names,
            fan_in_fan_out=isinstance(layers[names[0]], Conv1D),
        )
        self._adapters = get_peft_model(self.model, config)  # It changes self.model in place.
        for parameter in in_full:
            parameter.requires_grad_(True)

    def new_parameters(self) -> list[torch.nn.Parameter]:
        return [value for name, value in self.model.named_parameters() if name in self.missing_weights]

    def save(self, folder: Path) -> None:
        model = self._adapters.merge_and_unload() if self._adapters else self.model
        model.save_pretrained(folder)
        self.processor.save_pretrained(folder)

    def stored_config(self) -> Any:
        settings = self.origin.settings
        config = AutoConfig.from_pretrained(self.origin.weights, trust_remote_code=settings.trust_remote_code)
        if settings.pretrained:
            config.update(settings.config)
        return config

    def build(self, auto_class: Any, config: Any) -> None:
        """Make `self.model` with fp32 weights, whatever type the checkpoint stores."""
        recipe = self.origin.recipe
        if recipe and recipe.dropout is not None:
            _set_dropout(config, recipe.dropout)
        self.missing_weights: set[str] = set()
        if self.origin.weights is None:
            self.model = auto_class.from_config(config, dtype=torch.float32)
            return
        self.model, report = auto_class.from_pretrained(
            self.origin.weights,
            config=config,
            dtype=torch.float32,
            output_loading_info=True,
            trust_remote_code=self.origin.settings.trust_remote_code,
        )
        self.missing_weights = set(report["missing_keys"])
        body = f"{self.model.base_model_prefix}."
        if not recipe and any(not name.startswith(body) for name in self.missing_weights):
            raise HeadlessError("the checkpoint has no head for this task")


def is_in_block(name: str) -> bool:
    """Whether a layer or weight lies in a numbered stack, as against embeddings and heads."""
    return any(part.isdigit() for part in name.split("."))


def _is_adapted(name: str, modules: list[str] | None) -> bool:
    if modules is None:
        return is_in_block(name)
    return any(f".{name}".endswith(f".{module}") for module in modules)


def _set_dropout(config: Any, rate: float) -> None:
    for name, value in config.to_dict().items():
        is_dropout = "dropout" in name or name.endswith("pdrop") or (rate == 0 and "layerdrop" in name)
        if is_dropout and type(value) in (int, float):
            setattr(config, name, float(rate))


def block_activations(length: int, width: int, layers: int, heads: int) -> int:
    """About twenty numbers a position and channel in a block, and attention maps where no kernel avoids them."""
    return layers * length * (20 * width + 3 * heads * length)
