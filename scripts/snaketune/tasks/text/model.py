"""Models and windows for the tasks of text."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import AutoConfig, AutoTokenizer
from transformers.activations import NewGELUActivation

from snaketune.config.train import Decoding
from snaketune.store.rows import ACCEPTED_ANSWERS, Rows
from snaketune.tasks.base import ModelSpec, Task, block_activations
from snaketune.tasks.examples import Batch, Examples
from snaketune.tasks.text.prepare import TextMetadata
from snaketune.utils.errors import UserError

_SPARE_TOKENS = 16


class TextTask(Task):
    auto_class: Any
    probe_length = 48
    probe_examples = 4
    share_predicted = 1.0
    """Of the positions, how many go through the head."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        settings = spec.settings
        self.metadata = TextMetadata.read(spec.tokenizer)
        self.processor = AutoTokenizer.from_pretrained(spec.tokenizer, trust_remote_code=settings.trust_remote_code)
        if spec.weights:
            config = self.stored_config()
        else:
            config = AutoConfig.for_model(settings.architecture, **settings.config | self.metadata.derived_config)
        self.build(self.auto_class, config)
        _fuse_gelu(self.model)
        # It would read the ids back from the device at each pass, to warn of padding that does no harm here.
        self.model.base_model.warn_if_padding_and_no_attention_mask = lambda *_: None

    def positions(self, batch: Batch, training: bool) -> NDArray:
        return batch.length

    def activation_values(self, length: int) -> int:
        config = self.model.config.get_text_config()
        heads = getattr(config, "num_attention_heads", 0)
        blocks = block_activations(length, config.hidden_size, config.num_hidden_layers, heads)
        return blocks + int(4 * self.held_logits(length))

    def held_logits(self, length: int) -> float:
        return self.share_predicted * length * self.model.config.get_text_config().vocab_size

    def answer_limit(self, reference_tokens: int, accepted: list[str], decoding: Decoding) -> int:
        """An answer much longer than all right ones cannot match, so by default it need not be finished."""
        longest = max([reference_tokens, *(len(self.processor.encode(text)) for text in accepted)])
        return max(2 * longest + _SPARE_TOKENS, decoding.answer_tokens or 0)

    def validate(self, records: list[dict[str, Any]], metric: str) -> float:
        if metric == "answer_error_rate":
            # Greedy decoding writes an answer's tokens just if each is the likeliest, so this needs no generation.
            return sum(each["answers_with_errors"] for each in records) / sum(each["answers"] for each in records)
        targets = sum(record["targets"] for record in records)
        if not targets:
            raise UserError("The validation rows hold no token to predict. Raise data.validation_size.")
        loss = math.fsum(record["loss"] for record in records) / targets
        return math.exp(min(loss, 700))  # Beyond that a float overflows.


def windows(store: Rows, rows: NDArray, size: int, stride: int, shortest: int) -> Examples:
    """Cut rows into windows that start `stride` apart, until one reaches the row's end."""
    whole = Examples.whole_rows(store, rows)
    if whole.length.min(initial=shortest) >= shortest and whole.length.max(initial=0) <= size:
        return whole
    counts = 1 + np.maximum(0, -((size - whole.length) // stride))
    number_in_row = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    start = (number_in_row * stride).astype(np.int32)
    length = np.minimum(np.repeat(whole.length, counts) - start, size)
    kept = length >= shortest
    return Examples(store, np.repeat(rows, counts)[kept], start[kept], length[kept])


def short_rows(examples: Examples, count: int) -> Batch:
    """Picks whole ones of unequal length, for a task whose rows cannot be cut to probe it."""
    by_length = np.argsort(examples.length, kind="stable")
    return examples.batch(by_length[np.unique(np.linspace(0, len(by_length) // 2, count).astype(int))])


def window_cells(batch: Batch, name: str) -> list:
    """Gives the part of each row's list that the batch's window covers, or None where the row has no list."""
    spans = zip(batch.cells(name), batch.start.tolist(), batch.length.tolist(), strict=True)
    return [None if cell is None else cell[start : start + length] for cell, start, length in spans]


def accepted_answers(batch: Batch) -> list[list[str]]:
    """Gives each row's other answers that are right too."""
    has_any = ACCEPTED_ANSWERS.name in batch.store.schema.names
    return batch.texts(ACCEPTED_ANSWERS.name) if has_any else [[]] * len(batch)


def _fuse_gelu(model: torch.nn.Module) -> None:
    """GPT-2 spells its GELU out in eight operations; torch has the same formula as one."""
    for module in list(model.modules()):
        for name, child in module.named_children():
            if isinstance(child, NewGELUActivation):
                setattr(module, name, torch.nn.GELU(approximate="tanh"))
