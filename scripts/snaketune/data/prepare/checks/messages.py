"""Roles and keys of messages that reading did not know, and messages that are in no conversation."""

import re
from collections.abc import Iterator

from snaketune.data.prepare.checks import Evidence
from snaketune.data.prepare.checks.columns import columns_line, names_a_subject, names_no_part
from snaketune.data.readers import values
from snaketune.data.readers.columns import WAYS_OUT
from snaketune.data.readers.headerless import prose_amount
from snaketune.data.readers.layout import Column, Layout
from snaketune.data.readers.threads import out_of_turn
from snaketune.data.readers.times import words_in
from snaketune.store.problems import DataProblem

_OF_THE_LOSS = re.compile(r"loss|mask(ed)?|ignored?|skip(ped)?|weight|train(ed)?|learn|target|label|exclude")
_OF_THE_PROMPT = re.compile(r"(context|passage|doc|document|attachment|image|choice|option|evidence|table)s?")
_ABOUT_A_MESSAGE = {"redacted", "toxic", "synthetic", "edited", "cached", "streamed", "pinned", "markdown", "end"}
_ABOUT_A_MESSAGE |= {"sentiment", "polarity", "emotion", "gender", "sex"}


def unknown_roles(evidence: Evidence) -> Iterator[DataProblem]:
    if roles := evidence.reading.messages.roles:
        yield DataProblem(
            f"Some messages have the role {' or '.join(list(roles)[:5])}, which may be the model's own turn or only "
            f"context. Rename it to system, user, assistant or tool. {WAYS_OUT}",
            [f"{role}: {text}" for role, text in roles.items()],
        )


def unused_keys(evidence: Evidence) -> Iterator[DataProblem]:
    leftovers = evidence.reading.messages
    for key, cells in sorted(leftovers.keys.items()):
        words = set(words_in(key))
        is_hinted = any(map(_OF_THE_LOSS.fullmatch, words))
        divides = len(set(cells)) > 1 or len(cells) < min(leftovers.answers, 1000)
        if cells and not words & _ABOUT_A_MESSAGE and divides and (values.are_flags(cells) or is_hinted):
            what = "may say which are to be trained on. Only weight: 0 and loss: false keep an answer out of the loss"
        elif _are_sentences(cells):
            what = "holds text that would not be trained on. Move it into content or reasoning_content"
        else:
            continue
        examples = [f"{key}: {cell}" for cell in dict.fromkeys(cells)]
        yield DataProblem(f"The key {key} of the answers is not used, but {what}. {WAYS_OUT}", examples)
    for key, cells in sorted(leftovers.prompt_keys.items()):
        if cells and not _are_sentences(leftovers.keys[key]) and _may_be_asked(Column(key, cells)):
            yield DataProblem(
                f"The key {key} of the prompts is not used, but may be part of the question, which the model would "
                f"not see. Move it into content. {WAYS_OUT}",
                [f"{key}: {cell}" for cell in dict.fromkeys(cells)],
            )


def _may_be_asked(key: Column) -> bool:
    cells, words = key.cells, words_in(key.name)
    if words and _OF_THE_PROMPT.fullmatch(words[-1]):
        return values.are_nested(cells) or prose_amount(cells) > 0 or words[-1].startswith("image")
    is_excused = names_no_part(key) or (names_a_subject(key) and words[-1] not in ("text", "prompt", "sentence"))
    if is_excused or "agent" in words or values.are_nested(cells) or values.are_dates(cells):
        return False
    # Many questions may share one passage.
    return len(set(cells)) > 1 and prose_amount(cells) > 25 * len(set(cells))


def _are_sentences(cells: list[str]) -> bool:
    is_text = not (values.are_nested(cells) or values.are_dates(cells) or values.are_groups(cells))
    return is_text and prose_amount(cells) > 10 * len(cells)


def loose_messages(evidence: Evidence) -> Iterator[DataProblem]:
    for layout in evidence.reading.layouts.values():
        if "role" not in layout.roles:
            continue
        speaking = layout.column("role")
        start = f"Each row of {layout.path.name} is a message, as its column {speaking.name} shows,"
        examples = [f"{role}: {text}" for role, text in zip(speaking.rows, layout.column("text").rows, strict=True)]
        if "thread" not in layout.roles:
            message = f"{start} but no column tells its conversation. Name one. {WAYS_OUT}"
            yield DataProblem(message, examples, columns_line(evidence.data, thread="NAME"))
        elif _has_branches(layout):
            yield DataProblem(f"{start} but the conversations branch or are out of order. {WAYS_OUT}", examples)


def _has_branches(layout: Layout) -> bool:
    threads: dict[str, list[str]] = {}
    for name, role in zip(layout.column("thread").rows, layout.column("role").rows, strict=True):
        threads.setdefault(name, []).append(role)
    # In a tree, several rows name one row of their conversation as their parent.
    ids = [set(column.cells) for column in layout.columns if len(set(column.cells)) == len(column.rows)]
    parents = (
        column.cells for column in layout.unused() if len(set(column.cells)) < len(column.cells) < len(column.rows)
    )
    is_tree = any(2 * len(set(cells) & own) > len(set(cells)) for cells in parents for own in ids)
    return is_tree or ("turn" not in layout.roles and out_of_turn(threads.values()) > 1.5 * len(threads))
