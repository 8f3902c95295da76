"""Next-token loss over windows."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.functional import cross_entropy
from transformers import AutoModelForCausalLM

from snaketune.config.train import Decoding
from snaketune.errors import UserError
from snaketune.store import IGNORED_LABEL, Rows
from snaketune.tasks.examples import Batch, Examples, padded
from snaketune.tasks.text.model import TextTask, window_cells, windows

_CONTINUATION_TOKENS = 40


class CausalLanguageModel(TextTask):
    auto_class = AutoModelForCausalLM

    def examples(self, store: Rows, rows: NDArray, decoding: Decoding | None = None) -> Examples:
        # A window of one token has no target.
        return windows(store, rows, self.facts.max_length, self._stride(decoding), shortest=2)

    def loss(self, batch: Batch) -> tuple[torch.Tensor, int]:
        inputs, targets = self._shifted(batch)
        return self._token_losses(inputs, targets).sum(), int((targets != IGNORED_LABEL).sum())

    def score(self, batch: Batch, decoding: Decoding) -> list[dict[str, Any]]:
        stride = self._stride(decoding)
        inputs, targets = self._shifted(batch)
        already_scored = max(0, self.facts.max_length - stride - 1)
        targets[batch.start > 0, :already_scored] = IGNORED_LABEL
        losses = self._token_losses(inputs, targets).cpu().double().sum(dim=1).tolist()
        scored = targets != IGNORED_LABEL
        return [
            {
                "id": id_,
                "window": int(start) // stride,
                "loss": loss,
                "targets": int(mask.sum()),
                "correct": None,
                "bytes": None if sizes is None else int(sizes[1:][mask[: len(sizes) - 1]].sum()),
            }
            for id_, start, loss, mask, sizes in zip(
                batch.texts("id"),
                batch.start,
                losses,
                scored,
                window_cells(batch, "token_bytes"),
                strict=True,
            )
        ]

    def try_prompts(self, prompts: list[str]) -> list[dict[str, Any]]:
        return [{"prompt": prompt, "outputs": [self._continue(prompt)]} for prompt in prompts]

    def _stride(self, decoding: Decoding | None) -> int:
        size = self.facts.max_length
        stride = (decoding and decoding.stride) or size
        if stride > size:
            raise UserError(f"evaluate.stride is {stride}, which would skip text between windows of {size}.")
        return stride

    def _shifted(self, batch: Batch) -> tuple[NDArray, NDArray]:
        ids, labels = window_cells(batch, "input_ids"), window_cells(batch, "labels")
        targets = [own if given is None else given for own, given in zip(ids, labels, strict=True)]
        # Padding follows the text, which therefore cannot see it: any id will do, and no mask is needed.
        return padded(ids, 0)[:, :-1], padded(targets, IGNORED_LABEL)[:, 1:]

    def _token_losses(self, inputs: NDArray, targets: NDArray) -> torch.Tensor:
        logits = self.model(input_ids=self.tensor(inputs), use_cache=False).logits
        losses = cross_entropy(logits.flatten(0, 1).float(), self.tensor(targets).flatten(), reduction="none")
        return losses.view(targets.shape)

    def _continue(self, prompt: str) -> str:
        try:
            ids = self.facts.prefix + self.processor(prompt, add_special_tokens=False)["input_ids"]
        except Exception as error:  # `tokenizers` raises nothing more specific
            raise UserError(f'evaluate.prompts: "{prompt}" must be ids of the vocabulary, such as "1 2".') from error
        if not 0 < len(ids) < self.facts.max_length:
            raise UserError(f'evaluate.prompts: "{prompt}" must have 1 to {self.facts.max_length - 1} tokens.')
        inputs = self.tensor(np.array([ids]))
        output = self.model.generate(
            inputs,
            attention_mask=torch.ones_like(inputs),
            do_sample=False,
            max_new_tokens=min(_CONTINUATION_TOKENS, self.facts.max_length - len(ids)),
        )
        return self.processor.decode(output[0], skip_special_tokens=True)


TASK = CausalLanguageModel
