"""Unused columns that may say which answers are not to be trained on."""

from snaketune.config.data import DataSettings
from snaketune.data.prepare.checks.columns import (
    columns_line,
    free_for,
    named_any_of,
    names_a_dialogue,
    names_a_measure,
    names_a_subject,
    or_ignore,
    unused_problem,
)
from snaketune.data.readers import values
from snaketune.data.readers.columns import WAYS_OUT
from snaketune.data.readers.layout import Column, Layout
from snaketune.data.readers.leftovers import (
    contested_share,
    is_named_a_grade,
    is_named_an_opinion,
    is_the_answer,
)
from snaketune.store.problems import DataProblem

_names_the_loss = named_any_of("loss weight train(ing|able)?")
_names_a_mask = named_any_of("mask(ed)? ignored? skip(ped)? excluded?")


def loss_flags(layout: Layout, data: DataSettings) -> DataProblem | None:
    """Flags for single messages: a column of a log, or a list beside the messages."""
    is_log = "role" in layout.roles
    for column in [] if data.columns.get("liked") == "" else layout.unused():
        are_flags = values.are_flags(column.cells) and column.may_vary if is_log else column.has_lists_of_numbers
        if are_flags and (_names_the_loss(column) or _names_a_mask(column)):
            what = f", but may say which answers are to be trained on. {or_ignore(data, 'liked')} {WAYS_OUT}"
            is_usable = is_log and not _names_a_mask(column) and "liked" not in layout.roles
            return unused_problem(layout, [column], what, columns_line(data, liked=column.name if is_usable else ""))
    return None


def opinions(layout: Layout, data: DataSettings) -> DataProblem | None:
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
    is_about_it = names_a_measure(column) or names_a_subject(column) or names_a_dialogue(column)
    return are_few_words and is_named_an_opinion(column) and not is_about_it
