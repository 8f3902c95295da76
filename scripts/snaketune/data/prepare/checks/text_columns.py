"""Unused columns beside text that hold more of it, opinions of its answers or marks on its ids."""

import json
import re
from collections.abc import Iterator

from snaketune.config.data import DataSettings
from snaketune.data.prepare.checks import Evidence
from snaketune.data.prepare.checks.columns import (
    columns_line,
    distinct_problems,
    free_for,
    named_any_of,
    names_a_correction,
    names_a_measure,
    names_a_speaker,
    names_a_subject,
    names_no_part,
    or_ignore,
    unused_problem,
)
from snaketune.data.readers import values
from snaketune.data.readers.columns import WAYS_OUT, ColumnFinder
from snaketune.data.readers.headerless import prose_amount
from snaketune.data.readers.layout import WHOLE_LISTS, Column, Layout
from snaketune.data.readers.leftovers import (
    contested_share,
    is_named_a_grade,
    is_named_an_opinion,
    is_named_answers,
    is_the_answer,
)
from snaketune.data.readers.records import id_lists
from snaketune.data.readers.times import words_in
from snaketune.store.problems import DataProblem

_names_a_dialogue = named_any_of(
    "prompt question instruction input context passage response answer completion output reply"
)
_names_an_answer = named_any_of("response answer completion output reply chosen target solution label gold truth")
_names_the_loss = named_any_of("loss weight train(ing|able)?")
_names_a_mask = named_any_of("mask(ed)? ignored? skip(ped)? excluded?")
_HARMLESS_MARKS = {"special_tokens_mask", "word_ids"}


def unused_beside_text(evidence: Evidence) -> Iterator[DataProblem]:
    def checks(layout: Layout) -> Iterator[DataProblem | None]:
        if "label" in layout.roles:
            return
        if "input_ids" in layout.roles:
            yield _token_marks(layout, evidence.data)
        elif "role" in layout.roles:
            yield _loss_flags(layout, evidence.data) or _opinions(layout, evidence.data)
        elif layout.roles.keys().isdisjoint({"messages", "completion", "answers"}):
            yield _conversations(layout, evidence.reading.finder) or _more_text(layout, evidence.reading.finder)
        else:
            yield (
                _last_answer(layout, evidence)
                or _more_answers(layout, evidence.data)
                or _more_prompt(layout, evidence.reading.finder)
            )
            yield _loss_flags(layout, evidence.data)
            yield from (
                check(layout, evidence.data)
                for check in (_opinions, _corrected_answers, _lists_of_answers, _repeated_prompt)
            )

    return distinct_problems(problem for layout in evidence.reading.layouts.values() for problem in checks(layout))


def _more_text(layout: Layout, finder: ColumnFinder) -> DataProblem | None:
    data, text = finder.data, layout.column("text")
    unused = [] if "text" in data.columns else [each for each in layout.unused() if each.cells]
    if finder.template:
        answers = [each for each in unused if _names_a_dialogue(each) and "completion" not in data.columns]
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
    if _names_a_dialogue(column) and len(words) == 1:
        return True
    is_hinted = _names_a_dialogue(column) or "target" in words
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


def _loss_flags(layout: Layout, data: DataSettings) -> DataProblem | None:
    """Flags for single messages: a column of a log, or a list beside the messages."""
    is_log = "role" in layout.roles
    for column in [] if data.columns.get("liked") == "" else layout.unused():
        are_flags = values.are_flags(column.cells) and column.may_vary if is_log else column.has_lists_of_numbers
        if are_flags and (_names_the_loss(column) or _names_a_mask(column)):
            what = f", but may say which answers are to be trained on. {or_ignore(data, 'liked')} {WAYS_OUT}"
            is_usable = is_log and not _names_a_mask(column) and "liked" not in layout.roles
            return unused_problem(layout, [column], what, columns_line(data, liked=column.name if is_usable else ""))
    return None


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


def _opinions(layout: Layout, data: DataSettings) -> DataProblem | None:
    """A flag that is named so, or that parts the answers to one prompt, may say which answers are bad."""
    named = layout.column("liked")
    if named.cells and not any(values.verdict_in(cell) is not None for cell in set(named.cells)):
        message = f"In {layout.path.name}, the cells of {named.name} do not tell good from bad. Write true or false."
        return DataProblem(f"{message} {WAYS_OUT}", list(dict.fromkeys(named.cells)))
    for column in free_for("liked", layout, data):
        if _may_be_opinions(column, layout) and not is_the_answer(column, layout):
            what = (
                ", but may mark bad answers, which would be trained on. As liked, it leaves out the rows with a cell "
                f"such as false, no or bad. {or_ignore(data, 'liked')}"
            )
            return unused_problem(layout, [column], what, columns_line(data, liked=column.name))
    return None


def _may_be_opinions(column: Column, layout: Layout) -> bool:
    cells = column.cells
    if values.are_opinions(cells):
        return column.may_vary or not values.verdict_in(cells[0])
    if values.are_flags(cells):
        return column.may_vary and (is_named_a_grade(column) or contested_share(column, layout) > 0.5)
    # As with a neutral beside them, or in another language.
    are_few_words = 1 < len(set(cells)) <= 3 and values.are_groups(cells) and not values.are_numbers(cells)
    is_about_it = names_a_measure(column) or names_a_subject(column) or _names_a_dialogue(column)
    return are_few_words and is_named_an_opinion(column) and not is_about_it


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


def _token_marks(layout: Layout, data: DataSettings) -> DataProblem | None:
    """Finds lists beside the ids that say more than they do: where packed sequences meet, or which are targets."""
    marked = [
        column
        for column in layout.unused()
        if column.name not in _HARMLESS_MARKS
        and data.columns.get(column.name) != ""
        and not all(map(_says_nothing, _lists(column)))
    ]
    mask = layout.column("attention_mask")
    marked += [mask] * any(max(marks) > 1 for marks in _lists(mask))
    if not marked:
        return None
    return DataProblem(
        f"In {layout.path.name}, the boundaries or marks in {' and '.join(each.name for each in marked)} are not used. "
        "If rows are packed, each sequence sees those before it, which changes the perplexity: give each a row of its "
        "own. Only a label of -100 keeps an id from being scored.",
        [f"{column.name}: {column.cells[0]}" for column in marked],
    )


def _lists(column: Column) -> list[list[int]]:
    lists = id_lists(list(column.cells[:WHOLE_LISTS])).to_pylist()
    return [marks for marks in lists if marks and len(marks) > 1]


def _says_nothing(marks: list[int]) -> bool:
    """All 0 or all 1, or positions that count up once, with any padding around them."""
    later = [mark for mark in marks if mark > 1]
    return later == list(range(2, len(later) + 2)) and (bool(later) or len(set(marks)) == 1 or marks == [0, 1])


def _repeats(cells: list[str], text: list[str]) -> bool:
    """Tells whether the text was made from these cells, or they from it, as tables of instructions often hold both."""
    whole = _letters(" ".join(text[:100]))
    return 2 * sum(len(cell) > 8 and _letters(cell)[:30] in whole for cell in cells[:20]) > len(cells[:20])


def _letters(text: str) -> str:
    return re.sub(r"\\n|[\W_]+", "", text.casefold())
