"""Conversations as ids, with the answers as targets. Each answer follows the very ids that inference sends for it."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import accumulate, groupby
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from snaketune.evaluation.answers import END_OF_REASONING
from snaketune.store.problems import DataProblem, DataWarning, run_checks
from snaketune.store.rows import CONVERSATION_SCHEMA, IGNORED_LABEL, Rows
from snaketune.tasks.encoding import Encoded
from snaketune.tasks.preparation import Preparation, saved_tokenizer
from snaketune.tasks.text.prepare import TextMetadata, special_ids
from snaketune.utils.files import read_json

_REASONING_KEYS = {"reasoning_content", "thinking", "reasoning"}
_TOO_LONG = "conversation over model.max_length"
_MANY_TOO_LONG = 0.05
_IDS = pa.list_(pa.int32())

Message = dict[str, Any]


class Unusable(Exception):
    """Its arguments are a reason that rows have in common, and this row's detail."""


@dataclass
class Example:
    ids: list[int] = field(default_factory=list)
    labels: list[int] = field(default_factory=list)


class ConversationEncoder:
    schema = CONVERSATION_SCHEMA

    def __init__(self, folder: Path) -> None:
        from transformers import PreTrainedTokenizerFast

        metadata = TextMetadata.read(folder)
        assert metadata.chat
        self.format, self.max_length = metadata.chat, metadata.max_length
        self.tokenizer = saved_tokenizer(folder)
        self._renderer = PreTrainedTokenizerFast.from_pretrained(folder)
        self._special = sorted(filter(None, map(self.tokenizer.id_to_token, special_ids(self.tokenizer))))

    def encode(self, rows: pa.Table, training: bool) -> Encoded:
        """A row holds its conversation's examples one after the other."""
        columns: dict[str, list] = {"input_ids": [], "labels": [], "example_starts": []}
        rejections: dict[int, Any] = {}
        filtered: dict[int, Any] = {}
        for at, conversation in enumerate(rows["conversation"].to_pylist()):
            try:
                examples = self.examples((given := json.loads(conversation))["messages"], given.get("tools"))
            except Unusable as error:
                examples = []
                (filtered if error.args[0] == _TOO_LONG else rejections)[at] = error.args
            columns["input_ids"].append([id_ for example in examples for id_ in example.ids])
            columns["labels"].append([label for example in examples for label in example.labels])
            columns["example_starts"].append([0, *accumulate(len(example.ids) for example in examples[:-1])])
        return Encoded({name: pa.array(cells, _IDS) for name, cells in columns.items()}, rejections, filtered=filtered)

    def examples(self, messages: list[Message], tools: list | None = None) -> list[Example]:
        """Gives one, unless the template rewrites earlier turns: an answer joins the example its prompt extends."""
        self._refuse_special_tokens(messages)
        self._fit_arguments(messages, tools)
        examples: list[Example] = []
        for at, message in enumerate(messages):
            if message["role"] != "assistant" or not at or message.get("weight") == 0:
                continue
            prompt, answer = self._prompt_and_answer(messages[: at + 1], tools)
            if not examples or prompt[: len(examples[-1].ids)] != examples[-1].ids:
                examples.append(Example())
            example = examples[-1]
            example.labels += [IGNORED_LABEL] * (len(prompt) - len(example.ids)) + answer
            example.ids = prompt + answer
        return examples

    def prompt_ids(self, prompt: str) -> list[int]:
        return self._ids(self._render([{"role": "user", "content": prompt}], None, add_generation_prompt=True))

    def _fit_arguments(self, messages: list[Message], tools: list | None) -> None:
        """OpenAI's format has a call's arguments as a string of JSON. Most templates want the object instead."""
        calls = [_function(call) for message in messages for call in message.get("tool_calls") or []]
        if written := [call for call in calls if isinstance(call.get("arguments"), str)]:
            with suppress(Unusable):
                text = self._render(messages, tools, add_generation_prompt=False)
                if all(call["arguments"] in text and f'"{call["arguments"]}"' not in text for call in written):
                    return
        for call in written:
            with suppress(ValueError, RecursionError):
                call["arguments"] = json.loads(call["arguments"])

    def _prompt_and_answer(self, messages: list[Message], tools: list | None) -> tuple[list[int], list[int]]:
        prompt_text = self._render(messages[:-1], tools, add_generation_prompt=True)
        text = self._render(messages, tools, add_generation_prompt=False).removesuffix(self.format.tail)
        if not text.startswith(prompt_text):
            raise Unusable("the chat template writes another prompt before an answer than it asks with", "")
        prompt, whole = self._ids(prompt_text), self._ids(text)
        # An answer that begins with a line break may merge with the prompt's last one.
        answer = whole[len(prompt) :] if whole[: len(prompt)] == prompt else self._ids(text[len(prompt_text) :])
        answer += [self.format.end_id] * self.format.appends_end
        if (length := len(prompt) + len(answer)) > self.max_length:
            raise Unusable(_TOO_LONG, f"{length:,} tokens or more")
        _refuse_lost_messages(messages, tools, prompt_text, text[len(prompt_text) :])
        return prompt, answer

    def _render(self, messages: list[Message], tools: list | None, add_generation_prompt: bool) -> str:
        try:
            return self._renderer.apply_chat_template(
                messages, tools=tools, add_generation_prompt=add_generation_prompt, tokenize=False
            )
        except Exception as error:  # A template may raise anything.
            raise Unusable("the chat template refuses it", str(error)[:200]) from error

    def _ids(self, text: str) -> list[int]:
        return self.tokenizer.encode_batch_fast([text], add_special_tokens=False)[0].ids

    def _refuse_special_tokens(self, messages: list[Message]) -> None:
        """They would end a turn or fake one."""
        text = "\n".join(message["content"] for message in messages)
        if found := next((token for token in self._special if token in text and "think>" not in token), None):
            raise Unusable("a message holds a special token, which is the template's to add", found)


def _refuse_lost_messages(messages: list[Message], tools: list | None, prompt: str, answer: str) -> None:
    """A template passes over a role or a key that it does not know."""
    for message in messages:
        rendering = answer if message is messages[-1] else prompt
        text = message["content"].rpartition(END_OF_REASONING)[2].strip()
        if text not in rendering and json.dumps(text, ensure_ascii=False)[1:-1] not in rendering:
            raise Unusable("the chat template leaves out a message", f"role {message['role'][:40]}")
    for given, rendering, name in ((tools, prompt, "tools"), (messages[-1].get("tool_calls"), answer, "tool_calls")):
        if not all(str(_function(each).get("name", "")) in rendering for each in given or []):
            raise Unusable("the chat template leaves out a message", name)


def _function(tool: Any) -> dict[str, Any]:
    function = tool.get("function", tool) if isinstance(tool, dict) else None
    return function if isinstance(function, dict) else {}


def has_reasoning(preparation: Preparation) -> bool:
    """Reads all rows, since the prompt that leaves no room for reasoning would lose each row that has some."""
    marks = [END_OF_REASONING, *(f'"{key}": ' for key in _REASONING_KEYS)]
    for rows in preparation.rows(None):
        suspects = (cell for cell in rows["conversation"].to_pylist() if any(mark in cell for mark in marks))
        for message in (message for cell in suspects for message in json.loads(cell)["messages"]):
            if message["role"] == "assistant" and (
                END_OF_REASONING in message["content"] or _REASONING_KEYS & {*message}
            ):
                return True
    return False


def conversation_warnings(
    preparation: Preparation, encoder: ConversationEncoder, own_ends: list[Any]
) -> Iterator[DataWarning]:
    """`own_ends` are the ids at which the checkpoint's config and its tokenizer stop."""
    sample = pa.Table.from_pylist(preparation.sample())
    too_long = encoder.encode(sample, training=True).filtered
    if len(too_long) > _MANY_TOO_LONG * len(sample):
        yield DataWarning(
            f"About {len(too_long) / len(sample):.0%} of the conversations have more than {encoder.max_length:,} "
            "tokens, and are left out of training and of the scores. Raise model.max_length to keep them.",
            [f"{sample['id'][at]}: {detail}" for at, (_, detail) in too_long.items()],
        )
    if not preparation.params.has_lora:
        return
    if preparation.checkpoint and (generation := preparation.checkpoint / "generation_config.json").exists():
        own_ends = [*own_ends, read_json(generation).get("eos_token_id")]
    if not any(encoder.format.end_id in (ids if isinstance(ids, list) else [ids]) for ids in own_ends):
        end = encoder.tokenizer.id_to_token(encoder.format.end_id)
        problem = DataProblem(
            f"The chat template ends an answer with {end}, at which this checkpoint does not stop. If it is a base "
            "model, that token is untrained, and train.lora cannot teach it, so answers would never end. The default "
            "template needs no such token.",
            [],
            "model.chat_template: default",
        )
        yield from run_checks([("end_token", lambda: [problem])], preparation.skipped_checks)


def answer_spans(labels: Any) -> list[list[int]]:
    return np.flatnonzero(np.diff(labels != IGNORED_LABEL, prepend=False, append=False)).reshape(-1, 2).tolist()


def marked_example(rows: Rows, tokenizer_folder: Path) -> dict[str, Any]:
    """Shows the audit a short row as the model sees it, with several answers if the first rows have such a one."""
    tokenizer = saved_tokenizer(tokenizer_folder)

    def pieces(row: dict[str, Any], start: int, end: int) -> list[dict[str, Any]]:
        found, shown = [], ""
        for is_target, run in groupby(range(start, end), key=lambda at: row["labels"][at] != IGNORED_LABEL):
            places = list(run)
            # From the start each time, since a decoder may drop a first space.
            text = tokenizer.decode(row["input_ids"][start : places[-1] + 1], skip_special_tokens=False)
            found.append({"text": text[len(shown) :], "tokens": len(places), "target": is_target})
            shown = text
        return found

    def has_one_answer(row: dict[str, Any]) -> bool:
        return len(answer_spans(np.array(row["labels"]))) == 1

    row = min(rows.take(range(min(len(rows), 20))).to_pylist(), key=lambda row: (has_one_answer(row), row["length"]))
    spans = zip(row["example_starts"], [*row["example_starts"][1:], row["length"]], strict=True)
    return {"id": row["id"], "examples": [pieces(row, start, end) for start, end in spans]}
