"""Unused columns beside text that hold more of it: further text, parts of the prompt, or other answers."""

import json
import re
from collections.abc import Iterator

from snaketune.config.data import DataSettings
from snaketune.data.prepare.checks import Evidence
from snaketune.data.prepare.checks.answer_flags import loss_flags, opinions
from snaketune.data.prepare.checks.columns import (
    columns_line,
    distinct_problems,
    free_for,
    named_any_of,
    names_a_correction,
    names_a_dialogue,
    names_a_speaker,
    names_a_subject,
    names_no_part,
    or_ignore,
    unused_problem,
)
from snaketune.data.prepare.checks.token_marks import unused_marks
from snaketune.data.readers import values
from snaketune.data.readers.columns import WAYS_OUT, ColumnFinder
from snaketune.data.readers.headerless import prose_amount
from snaketune.data.readers.layout import Column, Layout
from snaketune.data.readers.leftovers import is_named_answers
from snaketune.data.readers.times import words_in
from snaketune.store.problems import DataProblem

_names_an_answer = named_any_of("response answer completion output reply chosen target solution label gold truth")


def unused_beside_text(evidence: Evidence) -> Iterator[DataProblem]:
    def checks(layout: Layout) -> Iterator[DataProblem | None]:
        if "label" in layout.roles:
            return
        if "input_ids" in layout.roles:
            yield unused_marks(layout, evidence.data)
        elif "role" in layout.roles:
            yield loss_flags(layout, evidence.data) or opinions(layout, evidence.data)
        elif layout.roles.keys().isdisjoint({"messages", "completion", "answers"}):
            yield _conversations(layout, evidence.reading.finder) or _more_text(layout, evidence.reading.finder)
        else:
            yield (
                _last_answer(layout, evidence)
                or _more_answers(layout, evidence.data)
                or _more_prompt(layout, evidence.reading.finder)
            )
            yield loss_flags(layout, evidence.data)
            yield from (
                check(layout, evidence.data)
                for check in (opinions, _corrected_answers, _lists_of_answers, _repeated_prompt)
            )

    return distinct_problems(problem for layout in evidence.reading.layouts.values() for problem in checks(layout))


def _more_text(layout: Layout, finder: ColumnFinder) -> DataProblem | None:
    data, text = finder.data, layout.column("text")
    unused = [] if "text" in data.columns else [each for each in layout.unused() if each.cells]
    if finder.template:
        answers = [each for each in unused if names_a_dialogue(each) and "completion" not in data.columns]
        what = f", so all of data.prompt is trained on as text. {or_ignore(data, 'completion')}"
        return (
            unused_problem(layout, answers, what, columns_line(data, completion=answers[0].name)) if answers else None
        )
    are_questions = 2 * sum(cell.endswith(("?", "？", "؟")) for cell in text.cells) > len(text.cells)
    found = [
        column
        for column in unused
        if (not values.are_nested(column.cells) or (column.longest_list and not column.has_lists_of_numbers))
        and not _repeats(column.cells, text.cells)
        and (_is_of_a_dialogue(column) or _is_much_text(column, text) or (are_questions and _are_words(column)))
    ]
    if not found:
        return None
    what = (
        f". Only {text.name} would be trained on and scored. To keep it so, write {columns_line(data, text=text.name)}."
    )
    as_answers = columns_line(data, prompt=text.name, completion=found[0].name)
    if found[0].longest_list:
        return unused_problem(layout, found, what, as_answers)
    joined = " + ".join(column.name for column in layout.columns if column is text or column in found)
    return unused_problem(
        layout, found, f"{what} To score answers alone: {as_answers}.", columns_line(data, text=joined)
    )


def _is_much_text(column: Column, text: Column) -> bool:
    is_text = not (column.longest_list and names_a_subject(column)) and not values.are_groups(column.cells)
    return (
        is_text
        and not values.are_dates(column.cells)
        and prose_amount(column.cells) > 0.5 * max(prose_amount(text.cells), 1)
    )


def _are_words(column: Column) -> bool:
    """Tells whether the cells are words that differ from row to row, and are no ids."""
    are_words = 2 * sum(bool(re.fullmatch(r"[^\d_/@]+", cell)) for cell in column.cells) > len(column.cells)
    is_excused = names_a_subject(column) or names_no_part(column) or names_a_speaker(column)
    return are_words and not values.are_groups(column.cells) and not is_excused


def _is_of_a_dialogue(column: Column) -> bool:
    """`target` and `answer_type` may as well hold classes, so they count only with sentences."""
    words = words_in(column.name)
    if names_a_dialogue(column) and len(words) == 1:
        return True
    is_hinted = names_a_dialogue(column) or "target" in words
    return is_hinted and prose_amount(column.cells) > 0 and not values.are_groups(column.cells)


def _conversations(layout: Layout, finder: ColumnFinder) -> DataProblem | None:
    found = finder.conversation_columns(layout.names) if "text" in layout.roles else {}
    roles = ("messages", "prompt", "completion", "answers")
    columns = {role: layout.columns[found[role][0]] for role in roles if found.get(role)}
    if not columns or "text" in finder.data.columns or any(each not in layout.unused() for each in columns.values()):
        return None
    text = layout.column("text").name
    what = (
        f". All of {text} would be trained on and scored, and not the answers alone. "
        f"To keep it so, write {columns_line(finder.data, text=text)}."
    )
    setting = columns_line(finder.data, **{role: column.name for role, column in columns.items()})
    return unused_problem(layout, list(columns.values()), what, setting)


def _last_answer(layout: Layout, evidence: Evidence) -> DataProblem | None:
    data, seen = evidence.data, evidence.reading.messages
    if "messages" not in layout.roles or 2 * seen.left_open <= seen.conversations:
        return None
    free = free_for("completion", layout, data)
    if not (found := [*filter(_names_an_answer, free), *filter(_are_words, free)][:1]):
        return None
    what = f", but most conversations end with a question, which it may answer. {or_ignore(data, 'completion')}"
    setting = columns_line(data, prompt=layout.column("messages").name, completion=found[0].name)
    return unused_problem(layout, found, what, setting)


def _more_answers(layout: Layout, data: DataSettings) -> DataProblem | None:
    answer = layout.column("completion")
    for column in free_for("answers", layout, data):
        if column.longest_list > 1 and is_named_answers(column) and _holds_the_answer(column, answer):
            what = f", but may list the answers that are accepted. {or_ignore(data, 'answers')}"
            return unused_problem(layout, [column], what, columns_line(data, answers=column.name))
    return None


def _holds_the_answer(column: Column, answer: Column) -> bool:
    pairs = list(zip(answer.rows, column.rows, strict=False))
    return sum(len(own) > 2 and own in cell for own, cell in pairs) > 0.15 * len(pairs) > 0


def _more_prompt(layout: Layout, finder: ColumnFinder) -> DataProblem | None:
    """A passage or choices, without which nothing explains the answer."""
    data, answer = finder.data, layout.column("completion", "answers")
    if finder.template or "input" in data.columns:
        return None
    asked = [layout.column(role) for role in ("prompt", "input", "messages") if role in layout.roles]
    said = [cell for column in (*asked, answer) for cell in column.cells[:50]]
    is_choice = bool(answer.cells) and all(re.fullmatch(r"\(?([A-Za-z]|\d)[.)]?", cell) for cell in answer.cells)
    unused = [each for each in layout.unused() if each.cells and not names_no_part(each)]

    lettered = [each for each in unused if re.search(r"(?i)^[a-h1-9]$|option|choice|ending", each.name)]
    is_settled = bool(data.columns.keys() & {"prompt", "messages"})

    def is_part(column: Column) -> bool:
        if _repeats(column.cells, said) or _repeats(said[:20], column.cells) or values.are_dates(column.cells):
            return False
        holds_answer = _holds_the_answer(column, answer) and not (
            "answers" in data.columns and is_named_answers(column)
        )
        is_option = column.longest_list > 1 or (column in lettered and (len(lettered) > 1 or len(column.name) > 1))
        count = len(set(column.cells))
        letters = 100 if names_a_subject(column) and 10 * count <= len(column.cells) else 25  # A topic may be wordy.
        is_passage = prose_amount(column.cells) > letters * count and not values.are_nested(column.cells)
        if names_a_subject(column) and not is_passage:
            return False
        return (
            (is_choice and is_option)
            or (holds_answer and column.rows != answer.rows)
            or (is_passage and count > 1 and not is_settled)
        )

    if not (found := list(filter(is_part, unused))):
        return None
    if "messages" in layout.roles:
        what = f", but may belong to the conversation. {WAYS_OUT}"
        return unused_problem(layout, found, what, columns_line(data, input=""))
    fields = [f"{each.name}. " * (len(each.name) == 1) + f"{{{each.name}}}" for each in (*asked, *found)]
    what = (
        f", but may be part of the question, as a passage or choices are. If not, write {columns_line(data, input='')}."
    )
    return unused_problem(layout, found, what, f"data.prompt: {json.dumps(chr(10).join(fields), ensure_ascii=False)}")


def _corrected_answers(layout: Layout, data: DataSettings) -> DataProblem | None:
    answer = layout.column("completion")
    found = [each for each in layout.unused() if names_a_correction(each) and prose_amount(each.cells)]
    found = [each for each in found if not _repeats(each.cells, answer.cells)]
    if not found or not answer.name or "completion" in data.columns:
        return None
    what = f", but may hold better answers than {answer.name}. Name the column that counts. {WAYS_OUT}"
    return unused_problem(layout, found, what, columns_line(data, completion=answer.name))


def _lists_of_answers(layout: Layout, data: DataSettings) -> DataProblem | None:
    column = layout.column("completion")
    if column.longest_list < 2 or "completion" in data.columns:
        return None
    return DataProblem(
        f"In {layout.path.name}, the column {column.name} holds lists. Each may be several accepted answers, or one "
        f"answer that is to be written as JSON. For the latter, write {columns_line(data, completion=column.name)}.",
        column.cells,
        columns_line(data, answers=column.name),
    )


def _repeated_prompt(layout: Layout, data: DataSettings) -> DataProblem | None:
    pairs = list(zip(layout.column("prompt").rows, layout.column("completion").rows, strict=False))
    repeating = [
        answer for prompt, answer in pairs if len(prompt) > 10 and prompt != answer and answer.startswith(prompt)
    ]
    if len(repeating) <= 0.9 * len(pairs):
        return None
    message = f"In {layout.path.name}, the answers start with their prompts, which would be scored too. {WAYS_OUT}"
    return DataProblem(message, repeating)


def _repeats(cells: list[str], text: list[str]) -> bool:
    """Tells whether the text was made from these cells, or they from it, as tables of instructions often hold both."""
    whole = _letters(" ".join(text[:100]))
    return 2 * sum(len(cell) > 8 and _letters(cell)[:30] in whole for cell in cells[:20]) > len(cells[:20])


def _letters(text: str) -> str:
    return re.sub(r"\\n|[\W_]+", "", text.casefold())
