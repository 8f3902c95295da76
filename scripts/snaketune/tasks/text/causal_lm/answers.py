"""A causal model on conversations: the loss of the answers, and the answers that it gives."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import GenerationConfig

from snaketune.config.train import Decoding
from snaketune.evaluation.answers import generated_answer
from snaketune.store.rows import Rows
from snaketune.tasks.base import ModelSpec
from snaketune.tasks.examples import Batch, Examples
from snaketune.tasks.inputs import Inputs, padded_targets, round_up, to_device
from snaketune.tasks.text.causal_lm.chat import answer_text, end_ids, greedy_answers
from snaketune.tasks.text.causal_lm.conversations import answer_spans
from snaketune.tasks.text.causal_lm.model import CausalLanguageModel
from snaketune.tasks.text.model import accepted_answers, window_cells
from snaketune.utils.files import write_json
from snaketune.utils.weight_files import CHAT_FILE

_SHOWN_TOKENS = 100


@dataclass(frozen=True)
class _Answer:
    example: int
    prompt: list[int]
    reference: list[int]
    accepted: list[str]
    """Other answers that are right too."""


class ChatModel(CausalLanguageModel):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        assert self.metadata.chat
        self.start_id = None  # The template decides.
        self.end_ids = list(dict.fromkeys([self.metadata.chat.end_id, *end_ids(self.model, self.processor)]))

    def examples(self, store: Rows, rows: NDArray, decoding: Decoding | None = None) -> Examples:
        cells = store.take(rows, ["example_starts"])["example_starts"].combine_chunks()
        counts, start = np.asarray(cells.value_lengths()), np.asarray(cells.flatten())
        end = np.roll(start, -1)
        end[np.cumsum(counts) - 1] = store.column("length")[rows]
        return Examples(store, np.repeat(rows, counts), start, end - start)

    def collate(self, batch: Batch, training: bool) -> Inputs:
        """Adds the `places` that go through the head: the targets, and on CUDA enough others to round their number."""
        inputs = super().collate(batch, training)
        count = round_up if self.device.type == "cuda" else int
        return inputs | {"places": padded_targets(inputs["targets"].numpy(), count)["places"]}

    def score(self, batch: Batch, decoding: Decoding) -> list[dict[str, Any]]:
        inputs = self.collate(batch, training=False)
        targets, places = inputs["targets"].numpy(), inputs["places"].numpy()
        losses, choices = np.zeros(targets.shape), np.full(targets.shape, -1)
        found = self.losses_and_choices(to_device(inputs, self.device))
        losses.flat[places], choices.flat[places] = (values.cpu().numpy() for values in found)
        records = []
        for at, (id_, starts) in enumerate(zip(batch.texts("id"), batch.cells("example_starts"), strict=True)):
            is_right, spans = choices[at] == targets[at], answer_spans(targets[at])
            record = {"id": id_, "window": int(np.searchsorted(starts, batch.start[at])), "bytes": None}
            record |= {"loss": float(losses[at].sum()), "targets": sum(end - start for start, end in spans)}
            record |= {"correct": int(is_right.sum()), "answers": len(spans)}
            records.append(record | {"answers_with_errors": sum(not is_right[start:end].all() for start, end in spans)})
        if decoding.exact_match:
            self._add_answers(batch, records, decoding)
        return records

    def save(self, folder: Path) -> None:
        """Has plain transformers stop where an answer ends, and decode as the scores did."""
        padding = self.end_ids[0] if self.processor.pad_token_id is None else self.processor.pad_token_id
        super().save(folder)
        generation = GenerationConfig(
            bos_token_id=self.processor.bos_token_id, eos_token_id=self.end_ids, pad_token_id=padding, do_sample=False
        )
        generation.save_pretrained(folder)
        write_json(folder / CHAT_FILE, {"format": 1})

    def _add_answers(self, batch: Batch, records: list[dict[str, Any]], decoding: Decoding) -> None:
        """Generates each after the conversation's own earlier turns."""
        rows = enumerate(zip(window_cells(batch, "input_ids"), window_cells(batch, "labels"), strict=True))
        accepted = accepted_answers(batch)
        last = set(enumerate(batch.store.column("length")[batch.row] - batch.start))  # They are the last answer's.
        answers = [
            _Answer(at, ids[:start].tolist(), ids[start:end].tolist(), accepted[at] if (at, end) in last else [])
            for at, (ids, labels) in rows
            for start, end in answer_spans(labels)
        ]
        room = self.metadata.max_length
        limits = [
            min(self.answer_limit(len(each.reference), each.accepted, decoding), room - len(each.prompt))
            for each in answers
        ]
        generated = greedy_answers(self.model, [each.prompt for each in answers], limits, self.end_ids)
        for answer, ids in zip(answers, generated, strict=True):
            reference, hypothesis = (answer_text(self.processor, own, self.end_ids) for own in (answer.reference, ids))
            entry = generated_answer(reference, answer.accepted, hypothesis, ids[-1] in self.end_ids)
            records[answer.example].setdefault("generated", []).append(entry)

    @torch.no_grad()
    def _continue(self, ids: list[int]) -> str:
        limit = min(_SHOWN_TOKENS, self.metadata.max_length - len(ids))
        [answer] = greedy_answers(self.model, [ids], [limit], self.end_ids)
        return answer_text(self.processor, answer, self.end_ids)
