"""Unused lists beside token ids."""

from snaketune.config.data import DataSettings
from snaketune.data.readers.layout import WHOLE_LISTS, Column, Layout
from snaketune.data.readers.records import id_lists
from snaketune.store.problems import DataProblem

_HARMLESS_MARKS = {"special_tokens_mask", "word_ids"}


def unused_marks(layout: Layout, data: DataSettings) -> DataProblem | None:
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
