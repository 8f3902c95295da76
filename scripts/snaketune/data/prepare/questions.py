"""The test rows of a text task as another system is asked them, with the references that the models are scored on."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np

from snaketune.data.prepare.corpus import PreparedCorpus
from snaketune.store.rows import ACCEPTED_ANSWERS, Rows
from snaketune.tasks.preparation import saved_tokenizer
from snaketune.tasks.text.causal_lm.conversations import answer_spans
from snaketune.tasks.text.seq2seq.prepare import prompt_of
from snaketune.utils.errors import UserError
from snaketune.workflow.paths import ExperimentPaths


@dataclass(frozen=True)
class Question:
    id: str
    asked: dict[str, str]
    """Its cells in the list of test rows."""
    reference: str
    accepted: list[str] = field(default_factory=list)
    window: int = 0


def questions(paths: ExperimentPaths) -> list[Question]:
    """Gives them in the order of the encoded rows. A conversation has one for each of its answers."""
    corpus, rows = PreparedCorpus(paths), Rows(paths.rows("test"))
    if not corpus.own_columns:
        raise UserError("This corpus was read as text or ids, so it has no questions and answers.")
    given = corpus.take(corpus.part("test"), ["id", *corpus.own_columns]).to_pylist()
    by_id, tokenizer, found = {row["id"]: row for row in given}, saved_tokenizer(paths.tokenizer), []
    for row in rows.take(np.arange(len(rows))).to_pylist():
        if "reference" in row:
            found.append(Question(row["id"], _asked(by_id[row["id"]]), row["reference"], row.get("accepted", [])))
            continue
        answers = list(_answers(row))
        prompts = _prompts(json.loads(by_id[row["id"]]["conversation"]))
        for number, (prompt, (window, ids)) in enumerate(zip(prompts, answers, strict=True), 1):
            reference = tokenizer.decode(ids[:-1], skip_special_tokens=False).strip()
            accepted = row.get(ACCEPTED_ANSWERS.name, []) if number == len(answers) else []
            found.append(Question(row["id"], {"prompt": prompt}, reference, accepted, window))
    return found


def _asked(row: dict[str, Any]) -> dict[str, str]:
    """Gives the cells of a row that is one question."""
    if "texts" in row:
        return dict(zip(("text", "text_pair"), row["texts"], strict=False))
    return {"prompt": prompt_of(json.loads(row["conversation"])["messages"])}


def _answers(row: dict[str, Any]) -> Iterator[tuple[int, list[int]]]:
    """Each one's example within the row, and its ids with the end token."""
    for window, (start, end) in enumerate(pairwise([*row["example_starts"], row["length"]])):
        labels = row["labels"][start:end]
        yield from ((window, labels[first:last]) for first, last in answer_spans(np.array(labels)))


def _prompts(conversation: dict[str, Any]) -> Iterator[str]:
    """A lone message as text, and anything more as the JSON that `snaketune predict` takes."""
    messages, tools = conversation["messages"], conversation.get("tools")
    for at, message in enumerate(messages):
        if at and message["role"] == "assistant" and message.get("weight") != 0:
            whole = {"messages": messages[:at], "tools": tools} if tools else messages[:at]
            yield messages[0]["content"] if at == 1 and not tools else json.dumps(whole, ensure_ascii=False)
