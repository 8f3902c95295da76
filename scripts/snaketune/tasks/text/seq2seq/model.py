"""The loss of a completion given its prompt, and greedy answers."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import AutoModelForSeq2SeqLM, GenerationConfig

from snaketune.config.train import Decoding
from snaketune.evaluation.answers import generated_answer
from snaketune.store.rows import IGNORED_LABEL
from snaketune.tasks.base import ModelSpec, token_losses
from snaketune.tasks.examples import Batch, Examples
from snaketune.tasks.inputs import Inputs, padded, tensors, to_device
from snaketune.tasks.text.model import TextTask, accepted_answers, short_rows
from snaketune.tasks.text.seq2seq.prepare import prompt_ids

_SHOWN_TOKENS = 100
_KEPT_IDS = ("bos_token_id", "eos_token_id", "pad_token_id", "decoder_start_token_id", "forced_bos_token_id")


class TextToText(TextTask):
    auto_class = AutoModelForSeq2SeqLM

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        # BART for news comes with beams, a least length and a ban on repeats, which suit no other answers.
        kept = {name: getattr(self.model.generation_config, name, None) for name in _KEPT_IDS}
        self.model.generation_config = GenerationConfig(**kept, max_length=self.metadata.max_length)
        self.end_ids = np.ravel(self.model.generation_config.eos_token_id).tolist()

    def activation_values(self, length: int) -> int:
        """Prompts and completions are padded apart, and each side may be nearly all of a row."""
        return 2 * super().activation_values(length)

    def probe(self, examples: Examples) -> Batch:
        return short_rows(examples, self.probe_examples)

    def collate(self, batch: Batch, training: bool) -> Inputs:
        prompts, targets = _sides(batch)
        length, config = self.padded_length(max(map(len, targets)), self.metadata.max_length), self.model.config
        shifted = [np.append(config.decoder_start_token_id, row[:-1]) for row in targets]
        return self._prompt_inputs(prompts) | tensors(
            decoder_input_ids=padded(shifted, config.pad_token_id, length=length),
            targets=padded(targets, IGNORED_LABEL, length=length),
        )

    def fast_logits(self, inputs: Inputs) -> torch.Tensor:
        names = ("input_ids", "attention_mask", "decoder_input_ids")
        return self.model(**{name: inputs[name] for name in names}, use_cache=False).logits

    def reference_logits(self, inputs: Inputs) -> torch.Tensor:
        return self.model(input_ids=inputs["input_ids"], labels=inputs["targets"]).logits

    def score(self, batch: Batch, decoding: Decoding) -> list[dict[str, Any]]:
        inputs = self.inputs(batch)
        logits, targets = self.logits(inputs), inputs["targets"]
        losses = token_losses(logits, targets).cpu().double().sum(1).tolist()
        counts, correct = (each.sum(1).tolist() for each in (targets != IGNORED_LABEL, logits.argmax(-1) == targets))
        del logits
        records = [
            {"id": id_, "window": 0, "bytes": None, "loss": loss, "targets": count, "correct": right}
            | {"answers": 1, "answers_with_errors": int(right < count)}
            for id_, loss, count, right in zip(batch.texts("id"), losses, counts, correct, strict=True)
        ]
        if decoding.exact_match:
            accepted = accepted_answers(batch)
            limits = [self.answer_limit(*each, decoding) for each in zip(counts, accepted, strict=True)]
            answers = zip(batch.texts("reference"), accepted, self._answers(_sides(batch)[0], limits), strict=True)
            for record, (reference, others, answer) in zip(records, answers, strict=True):
                record["generated"] = [generated_answer(reference, others, *answer)]
        return records

    def try_prompts(self, prompts: list[str]) -> list[dict[str, Any]]:
        encoded = zip(prompts, prompt_ids(self.spec.tokenizer, prompts), strict=True)
        return [{"prompt": text, "outputs": [self._answers([ids], [_SHOWN_TOKENS])[0][0]]} for text, ids in encoded]

    def _prompt_inputs(self, prompts: list) -> Inputs:
        length = self.padded_length(max(map(len, prompts)), self.metadata.max_length)
        mask = padded([np.ones(len(prompt)) for prompt in prompts], 0, length=length)
        return tensors(input_ids=padded(prompts, self.model.config.pad_token_id, length=length), attention_mask=mask)

    def _answers(self, prompts: list, limits: list[int]) -> list[tuple[str, bool]]:
        """Tells of each answer whether it ended within its own limit, so that it does not depend on its batch."""
        limits = [min(limit, self.metadata.max_length) for limit in limits]
        generated = self.model.generate(
            **to_device(self._prompt_inputs(prompts), self.device),
            max_length=1 + max(limits),
            synced_gpus=False,  # A sharded model would wait for ranks that have other rows.
        )
        own = [ids[:limit] for ids, limit in zip(generated[:, 1:].tolist(), limits, strict=True)]
        texts = (self.processor.decode(ids, skip_special_tokens=True).strip() for ids in own)
        return [(text, any(id_ in self.end_ids for id_ in ids)) for text, ids in zip(texts, own, strict=True)]


def _sides(batch: Batch) -> tuple[list[NDArray], list[NDArray]]:
    """Gives the prompts and the completions."""
    rows = list(zip(batch.cells("input_ids"), batch.cells("labels"), strict=True))
    return [ids[own == IGNORED_LABEL] for ids, own in rows], [own[own != IGNORED_LABEL] for _, own in rows]


make_task = TextToText
