"""A task is a module: `collate` makes tensors on the host, and `forward` makes a summed loss of them on the device."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.functional import cross_entropy
from torch.utils.weak import WeakIdKeyDictionary
from transformers import AutoConfig

from snaketune.config.base import TaskName
from snaketune.config.model import ModelSettings
from snaketune.config.train import Decoding, LoraSettings, Precision, TrainConfig
from snaketune.store.rows import IGNORED_LABEL, Rows
from snaketune.tasks import task_module
from snaketune.tasks.adapters import Adapter, add_lora, is_in_block
from snaketune.tasks.examples import Batch, Examples
from snaketune.tasks.inputs import Inputs, round_up, to_device, without_mask_inspection
from snaketune.tasks.untouched import can_link_weights, save_with_linked_weights
from snaketune.tasks.weight_types import (
    HALF_TYPES,
    Widening,
    narrowable,
    stored_type,
    token_tables,
    widen_all_but_matrices,
)
from snaketune.utils.console import log
from snaketune.utils.errors import describe, is_out_of_memory

_FAST_PATH_TOLERANCE = 2e-3  # Of the logits' standard deviation. fp32's rounding stays a hundred times below it.


@dataclass(frozen=True)
class ModelSpec:
    settings: ModelSettings
    weights: Path | None
    """None for new weights."""
    tokenizer: Path
    train: TrainConfig | None = None
    """None when the weights are only scored."""
    precision: Precision | None = None
    """Of the passes. With it, the model runs only after `move_to`, which gives each weight its type."""
    adapter: Path | None = None
    """A trained one, to put on the weights."""
    may_link_weights: bool = False
    """It is false for a checkpoint of the user's own, which a write through a link would reach."""


class HeadlessError(Exception):
    """The checkpoint cannot do the task untrained, so it has no baseline."""


def load_task(name: TaskName, spec: ModelSpec) -> "Task":
    task = task_module(name, "model").make_task(spec)
    task.note_narrowable()
    if spec.adapter:
        Adapter.load(task.model, spec.adapter)
    return task.eval()


class Task(torch.nn.Module, ABC):
    model: Any
    processor: Any
    """The tokenizer or processor that is saved with the model."""
    probe_length: int
    """The longest example, in tokens or samples, on which the fast path is checked."""
    probe_examples = 2
    is_causal = False
    skips_padding = False
    """Whether padding costs the model nothing outside of attention."""
    can_be_replayed = True
    """As a CUDA graph: its pass reads nothing back, and its shapes repeat."""
    gives_confidence = False
    """Whether `score` adds `confidence`: the geometric mean of the probabilities of what it answered."""
    loads_as_stored = True
    """False where `__init__` works on matrices, and needs them in fp32."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.spec = spec
        self.device = torch.device("cpu")
        self.uses_fast_path = True
        """Without it, a batch is one unpadded example and goes through the model's own forward."""
        self.adapter: Adapter | None = None
        """The one that is being trained."""
        self._narrowable: dict[str, tuple[torch.nn.Module, str]] = {}
        self._frozen_types = WeakIdKeyDictionary()  # Sharding replaces weights, and must be able to free them.

    @abstractmethod
    def collate(self, batch: Batch, training: bool) -> Inputs:
        """Runs on the host, in a thread of its own and ahead of the device, so it may change nothing."""

    def forward(self, inputs: Inputs) -> tuple[torch.Tensor, torch.Tensor]:
        """Gives the summed loss of the targets and their number, as scalars. It reads nothing back from the device."""
        targets = inputs["targets"]
        return token_losses(self.logits(inputs), targets).sum(), (targets != IGNORED_LABEL).sum()

    def logits(self, inputs: Inputs) -> torch.Tensor:
        if not self.uses_fast_path:
            return self.reference_logits(inputs)
        with without_mask_inspection():
            return self.fast_logits(inputs)

    def fast_logits(self, inputs: Inputs) -> torch.Tensor:
        """Takes a padded batch. Where a task has no way of its own, what is checked is that padding changes nothing."""
        return self.reference_logits(inputs)

    @abstractmethod
    def reference_logits(self, inputs: Inputs) -> torch.Tensor:
        """Runs one unpadded example through the `forward` of transformers. Gives [*shape of `is_scored`, symbols]."""

    @abstractmethod
    def score(self, batch: Batch, decoding: Decoding) -> list[dict[str, Any]]:
        """Gives a record for each example, with at least `id`, `loss` and `targets`."""

    @abstractmethod
    def validate(self, records: list[dict[str, Any]], metric: str) -> float:
        """Computes the main metric over records of `score`. Lower is better."""

    @abstractmethod
    def activation_values(self, length: int) -> int:
        """Estimates how many numbers the backward pass keeps for one sequence of this length."""

    @abstractmethod
    def positions(self, batch: Batch, training: bool) -> NDArray:
        """Gives for each example the length of the sequence that the model works on."""

    def examples(self, store: Rows, rows: NDArray, decoding: Decoding | None = None) -> Examples:
        return Examples.whole_rows(store, rows)

    def can_force_targets(self, held_out: Examples) -> bool:
        """Tells whether `score_forced` can stand for `score` here, which pays where that decodes token by token."""
        return False

    def score_forced(self, batch: Batch) -> list[dict[str, Any]]:
        """Gives each example's `loss`, `targets` and `token_errors` from one pass with teacher forcing."""
        raise NotImplementedError

    def detect_language(self, held_out: Examples) -> None:
        """Detect the language if the model needs one and the config names none."""

    def augmentation(self, sample: Examples) -> Callable[[Batch], Batch]:
        """Gives what is done to each step of this sample. That changes lengths, so it precedes dealing the step."""
        return lambda step: step

    def try_prompts(self, prompts: list[str]) -> list[dict[str, Any]]:
        return []

    # The device

    def move_to(self, device: torch.device, moved: Iterable[torch.nn.Module] = ()) -> None:
        """Leaves the weights of the parts that have been `moved` as they are."""
        self.device = device
        self.move_part(self, device, kept={weight for part in moved for weight in part.parameters()})

    def move_part(self, part: torch.nn.Module, device: torch.device, kept: Container[Any] = ()) -> torch.nn.Module:
        """Moves a weight at a time, so that the host never holds the model in a wider type than the checkpoint's."""
        for weight in part.parameters():
            if weight not in kept:
                weight.data = weight.data.to(device, self.type_of(weight))
        return part.to(device)

    def note_narrowable(self) -> None:
        if half := HALF_TYPES.get(self.spec.precision or ""):
            self._narrowable = narrowable(self.model)
            self._frozen_types.update({getattr(*place): half for place in self._narrowable.values()})
            for table in token_tables(self.model):
                self._frozen_types[table.weight] = table.weight.dtype
                table.register_forward_hook(lambda _table, _ids, rows: rows.float())

    def type_of(self, weight: torch.Tensor) -> torch.dtype:
        """Gives the type that the weight has on the device."""
        is_trained = self.spec.train and weight.requires_grad
        return torch.float32 if is_trained else self._frozen_types.get(weight, torch.float32)

    def without_autocast(self) -> AbstractContextManager[Any]:
        """Lets a model with 16-bit matrices run a pass in fp32."""
        return Widening() if self._narrowed() else nullcontext()

    def _narrowed(self) -> dict[str, torch.Tensor]:
        weights = {name: getattr(*place) for name, place in self._narrowable.items()}
        return {name: weight for name, weight in weights.items() if weight.dtype != torch.float32}

    def inputs(self, batch: Batch, training: bool = False) -> Inputs:
        return to_device(self.collate(batch, training), self.device)

    def padded_length(self, length: int, limit: int | None = None) -> int:
        """CUDA builds a plan for each new shape of a convolution or an FFT, so there lengths come in a few sizes."""
        if self.device.type != "cuda" or not self.uses_fast_path:
            return int(length)
        return round_up(length) if limit is None else min(round_up(length), limit)

    def compile_blocks(self, compiler: Callable[[Any], Any]) -> None:
        """Like blocks share one compilation, and LayerDrop and the parameters' names stay outside of it."""
        for block in self.blocks():
            block.forward = compiler(block.forward)

    def blocks(self) -> list[torch.nn.Module]:
        stacks = {name: module for name, module in self.model.named_modules() if type(module) is torch.nn.ModuleList}
        return [block for name, stack in stacks.items() if not is_in_block(name) for block in stack]

    def blocks_read_directly(self) -> list[torch.nn.Module]:
        """Gives the blocks whose weights scoring uses without calling the block."""
        return []

    # The fast path

    @torch.no_grad()
    def check_fast_path(self, examples: Examples) -> None:
        """Give it up unless it matches the reference: another architecture or transformers may not suit it."""
        self.eval()
        try:
            pairs = list(self.fast_and_reference_logits(self.probe(examples)))
            fault = "" if all(_are_close(*pair) for pair in pairs) else "its logits differ"
        except Exception as error:
            if is_out_of_memory(error):
                raise
            fault = describe(error)
        self.uses_fast_path = not fault
        if fault:
            log.warning(
                "The fast path does not match this model's own forward (%s). Examples go through that one at a "
                "time instead, which is right but slower.",
                fault,
            )

    def probe(self, examples: Examples) -> Batch:
        """Picks a few short examples of unequal length."""
        batch = examples.batch(np.argsort(-examples.length, kind="stable")[: self.probe_examples])
        wanted = np.ceil(min(self.probe_length, batch.length[0]) * np.linspace(1, 0.6, len(batch)))
        return replace(batch, length=np.minimum(batch.length, wanted).astype(batch.length.dtype))

    def fast_and_reference_logits(self, probe: Batch) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        def of(batch: Batch, fast: bool) -> torch.Tensor:
            self.uses_fast_path = fast
            inputs = self.inputs(batch)
            return self.logits(inputs)[self.is_scored(inputs)]

        alone = [of(probe.only(np.array([index])), fast=False) for index in range(len(probe))]
        yield of(probe, fast=True), torch.cat(alone)

    def is_scored(self, inputs: Inputs) -> torch.Tensor:
        """Marks the positions that count, in the shape of the logits less their last dimension."""
        return inputs["targets"] != IGNORED_LABEL

    # Weights

    def add_adapters(self, lora: LoraSettings) -> None:
        # The head, and what else the checkpoint lacked, has to be learnt in full.
        self.adapter = add_lora(self.model, lora, trained_in_full=self.new_parameters())

    def new_parameters(self) -> list[torch.nn.Parameter]:
        return [value for name, value in self.model.named_parameters() if name in self.missing_weights]

    def new_head(self) -> list[torch.Tensor]:
        """Gives the matrices that learn at a higher rate than the rest."""
        return []

    def trained_weights(self) -> dict[str, torch.Tensor]:
        """Gives what training changes, by the inner model's names. The rest comes from the checkpoint again."""
        named = self.model.named_parameters(remove_duplicate=False)
        frozen = {name for name, parameter in named if not parameter.requires_grad}
        return {name: value for name, value in self.model.state_dict().items() if name not in frozen}

    def save(self, folder: Path) -> None:
        self.save_weights(folder)
        self.processor.save_pretrained(folder)

    def save_weights(self, folder: Path) -> None:
        """Saves in fp32, with the checkpoint's own frozen values: merging into 16 bits would round the update."""
        checkpoint, is_untouched = self.spec.weights, not (self.spec.train or self.spec.adapter)
        if is_untouched and checkpoint and can_link_weights(checkpoint):
            save_with_linked_weights(self.model, checkpoint, folder, self.spec.may_link_weights)
            return
        if narrowed := self._narrowed():
            for tensor in (*self.model.parameters(), *self.model.buffers()):  # `to` fails on blocks that were sharded.
                tensor.data = tensor.data.cpu()
            stored, _ = self._load_as_stored()
            for name, weight in narrowed.items():
                weight.data = stored.get_parameter(name).data.float()
        (self.adapter.merged() if self.adapter else self.model).save_pretrained(folder)

    def stored_config(self) -> Any:
        settings = self.spec.settings
        config = AutoConfig.from_pretrained(self.spec.weights, trust_remote_code=settings.trust_remote_code)
        if settings.pretrained:
            config.update(settings.config)
        return config

    def build(self, auto_class: Any, config: Any) -> None:
        """Make `self.model`, whose weights are fp32, or with `spec.precision` will get their type when they move."""
        train = self.spec.train
        if train and train.dropout is not None:
            _set_dropout(config, train.dropout)
        self.missing_weights: set[str] = set()
        if self.spec.weights is None:
            self.model = auto_class.from_config(config, dtype=torch.float32)
            return
        trust = self.spec.settings.trust_remote_code
        load = partial(
            auto_class.from_pretrained,
            self.spec.weights,
            output_loading_info=True,
            trust_remote_code=trust,
            use_kernels=False,  # On a GPU it would look for them on the Hub, and training has no network.
        )
        dtype = stored_type(self.spec.weights) if self.spec.precision and self.loads_as_stored else torch.float32
        self._load_as_stored = partial(load, config=deepcopy(config), dtype=dtype)
        if dtype != torch.float32:
            with torch.random.fork_rng(devices=[]):
                self.model, report = self._load_as_stored()
            widen_all_but_matrices(self.model, auto_class, trust)
        if dtype == torch.float32 or report["missing_keys"]:  # New weights are drawn in fp32.
            self.model, report = load(config=config, dtype=torch.float32)
        self.missing_weights = set(report["missing_keys"])
        body = f"{self.model.base_model_prefix}."
        if not train and any(not name.startswith(body) for name in self.missing_weights):
            raise HeadlessError("the checkpoint has no head for this task")


def token_losses(logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """Gives the cross-entropy of logits [..., vocabulary] at targets [...], and 0 where there is no target."""
    return cross_entropy(logits.flatten(0, -2).float(), targets.flatten(), reduction="none").view(targets.shape)


def block_activations(length: int, width: int, layers: int, heads: int) -> int:
    """A block keeps about twenty numbers a position and channel, and attention maps where no kernel avoids them."""
    return layers * length * (20 * width + 3 * heads * length)


def _are_close(fast: torch.Tensor, reference: torch.Tensor) -> bool:
    spread = float(reference.std()) if reference.numel() > 1 else 0.0
    return torch.allclose(fast, reference, rtol=1e-5, atol=_FAST_PATH_TOLERANCE * spread)


def _set_dropout(config: Any, rate: float) -> None:
    for name, value in config.to_dict().items():
        is_dropout = "dropout" in name or name.endswith("pdrop") or (rate == 0 and "layerdrop" in name)
        if is_dropout and type(value) in (int, float):
            setattr(config, name, float(rate))
    for part in filter(None, (getattr(config, name) for name in config.sub_configs)):
        _set_dropout(part, rate)
