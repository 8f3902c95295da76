"""Masked-token loss, with masks keyed by row and the head run at masked positions only."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import AutoModelForMaskedLM

from snaketune.config.train import Decoding
from snaketune.store.rows import IGNORED_LABEL, Rows
from snaketune.tasks.base import ModelSpec, token_losses
from snaketune.tasks.examples import Batch, Examples
from snaketune.tasks.inputs import Inputs, padded, padded_targets, round_up, tensors, to_device
from snaketune.tasks.text.masked_lm.prepare import prompt_ids
from snaketune.tasks.text.masked_lm.unpadded import can_skip_padding, logits_at, run_block
from snaketune.tasks.text.model import TextTask, window_cells, windows
from snaketune.utils.rng import keyed_bits, keyed_uniform

SCORING_MASK_SHARE = 0.15
_GUESSES_SHOWN = 5


class MaskedLanguageModel(TextTask):
    auto_class = AutoModelForMaskedLM

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        self.share_predicted = spec.train.mask_share if spec.train else SCORING_MASK_SHARE
        self.room = self.metadata.max_length - len(self.metadata.prefix) - len(self.metadata.suffix)
        self.special_ids = np.array(self.processor.all_special_ids)
        embedded = min(len(self.processor), self.model.config.get_text_config().vocab_size)
        self.ordinary_ids = np.setdiff1d(np.arange(embedded), self.special_ids)
        self.skips_padding = can_skip_padding(self.model)
        self._run_block = run_block

    def examples(self, store: Rows, rows: NDArray, decoding: Decoding | None = None) -> Examples:
        return windows(store, rows, self.room, self.room, shortest=1)

    def collate(self, batch: Batch, training: bool) -> Inputs:
        ids, attention, targets = self.masked(batch, self.share_predicted if training else SCORING_MASK_SHARE)
        is_rounded = training and self.device.type == "cuda" and self.uses_fast_path
        count = round_up if is_rounded else int
        inputs = tensors(input_ids=ids) | padded_targets(targets, count)
        if self.skips_padding:
            # Padding that rounds their number is hidden from attention, and what it gives meets no target.
            real = np.argsort(~attention.ravel(), kind="stable")[: count(attention.sum())]
            wanted = np.searchsorted(np.flatnonzero(attention), inputs["places"]).clip(max=len(real) - 1)
            return inputs | tensors(attention=attention, real=real, wanted=wanted)
        return inputs | tensors(attention=None if attention.all() else attention.astype(np.int64))

    def fast_logits(self, inputs: Inputs) -> torch.Tensor:
        if self.skips_padding:
            return logits_at(self.model, inputs, self._run_block)

        def keep_targets(_module: Any, _inputs: Any, output: Any) -> None:
            # With 32,000 tokens, the head over every position costs more than half as much as six blocks.
            output.last_hidden_state = output.last_hidden_state.flatten(0, 1)[None, inputs["places"]]

        with self.model.base_model.register_forward_hook(keep_targets):
            return self.model(input_ids=inputs["input_ids"], attention_mask=inputs.get("attention")).logits[0]

    def reference_logits(self, inputs: Inputs) -> torch.Tensor:
        return self.model(input_ids=inputs["input_ids"]).logits[0, inputs["places"]]

    def compile_blocks(self, compiler: Callable[[Any], Any]) -> None:
        super().compile_blocks(compiler)
        self._run_block = compiler(run_block)

    def score(self, batch: Batch, decoding: Decoding) -> list[dict[str, Any]]:
        inputs = self.collate(batch, training=False)
        owners = inputs["places"].numpy() // inputs["input_ids"].shape[1]
        inputs = to_device(inputs, self.device)
        logits, targets = self.logits(inputs), inputs["targets"]

        def by_window(values: torch.Tensor) -> NDArray:
            return np.bincount(owners, values.cpu().double().numpy(), minlength=len(batch))

        losses = by_window(token_losses(logits, targets))
        correct = by_window(logits.argmax(dim=-1) == targets)
        counts = np.bincount(owners, minlength=len(batch))
        return [
            {
                "id": id_,
                "window": int(batch.start[index]) // self.room,
                "loss": float(losses[index]),
                "targets": int(counts[index]),
                "correct": int(correct[index]),
                "bytes": None,
            }
            for index, id_ in enumerate(batch.texts("id"))
        ]

    def try_prompts(self, prompts: list[str]) -> list[dict[str, Any]]:
        encoded = zip(prompts, prompt_ids(self.spec.tokenizer, prompts), strict=True)
        return [{"prompt": prompt, "outputs": self._fill(ids)} for prompt, ids in encoded]

    def masked(self, batch: Batch, share: float) -> tuple[NDArray, NDArray, NDArray]:
        """Gives ids, attention mask and targets as [rows, positions]. As in BERT, 80% are hidden and 10% swapped."""
        prefix, suffix = self.metadata.prefix, self.metadata.suffix
        own, given = window_cells(batch, "input_ids"), window_cells(batch, "labels")
        rows = [np.concatenate([prefix, row, suffix]) for row in own]
        length = self.padded_length(max(map(len, rows)), self.metadata.max_length)
        ids = padded(rows, self.processor.pad_token_id or 0, length=length)
        labels = np.full_like(ids, IGNORED_LABEL)
        for row, own_ids, given_labels in zip(labels, own, given, strict=True):
            row[len(prefix) : len(prefix) + len(own_ids)] = own_ids if given_labels is None else given_labels
        columns = np.arange(ids.shape[1])
        attention = columns < (batch.length + len(prefix) + len(suffix))[:, None]

        labelled = labels != IGNORED_LABEL
        # Labels that differ from the ids mean that the corpus comes masked; labels that do not, where masks may go.
        comes_masked = _begins_masked(batch.store) | (labelled & (labels != ids)).any(axis=1, keepdims=True)
        token = keyed_bits(batch.seed, batch.epoch[:, None], batch.key[:, None], batch.start[:, None] + columns)
        chosen = labelled & ~comes_masked & ~np.isin(ids, self.special_ids) & (keyed_uniform(token, 0) < share)
        fate = keyed_uniform(token, 1)
        others = self.ordinary_ids[keyed_bits(token, 2) % np.uint64(len(self.ordinary_ids))]
        disguises = np.where(fate < 0.8, self.processor.mask_token_id, np.where(fate < 0.9, others, ids))
        return (
            np.where(chosen, disguises, ids),
            attention,
            np.where(chosen | comes_masked, labels, IGNORED_LABEL),
        )

    def _fill(self, ids: list[int]) -> list[str]:
        tokenizer = self.processor
        logits = self.model(torch.tensor([ids], device=self.device)).logits[0, ids.index(tokenizer.mask_token_id)]
        best = logits.topk(min(_GUESSES_SHOWN, len(logits))).indices.tolist()
        return [tokenizer.decode([id_]).strip() for id_ in best]


@lru_cache(maxsize=8)
def _begins_masked(store: Rows) -> bool:
    """One window cannot tell: all of its targets may be among the 10% that are left as they are."""
    first = np.arange(min(len(store), 1000))
    rows = zip(store.cells("input_ids", first), store.cells("labels", first), strict=True)
    return any(labels is not None and ((labels != ids) & (labels != IGNORED_LABEL)).any() for ids, labels in rows)


make_task = MaskedLanguageModel
