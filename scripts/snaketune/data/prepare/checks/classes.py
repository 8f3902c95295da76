"""Do the labels of a corpus for classification make classes, and is all of its text used?"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from snaketune.config.data import ALWAYS
from snaketune.data.prepare.checks import Evidence
from snaketune.data.prepare.checks.columns import columns_line, names_no_part
from snaketune.data.prepare.text_rows import class_counts
from snaketune.data.readers import values
from snaketune.data.readers.headerless import prose_amount
from snaketune.store.problems import DataProblem, DataWarning
from snaketune.utils.wording import counted

_ENOUGH_ROWS = 20


def second_text(evidence: Evidence) -> Iterator[DataProblem]:
    data = evidence.data
    is_settled = data.prompt or not {"text", "text_pair"}.isdisjoint(data.columns)
    for layout in () if is_settled else evidence.reading.layouts.values():
        for column in layout.unused() if "label" in layout.roles else ():
            cells, text = column.cells, layout.column("text")
            is_text = not (names_no_part(column) or values.are_dates(cells) or values.are_nested(cells))
            # Many rows may share a question, but a column that only spells out the class is no text.
            follows_class = len(set(zip(column.rows, layout.column("label").rows, strict=False))) == len(set(cells))
            is_name = follows_class and values.are_groups(cells)
            if is_text and not is_name and prose_amount(cells) > 0.2 * max(prose_amount(text.cells), 1):
                yield DataProblem(
                    f"In {layout.path.name}, the column {column.name} is not used, but holds text that may decide the "
                    f"class. To leave it out, write {columns_line(data, text=text.name)}.",
                    [f"{column.name}: {cell}" for cell in cells],
                    columns_line(data, text=text.name, text_pair=column.name),
                )
                return


def malformed_classes(evidence: Evidence) -> Iterator[DataWarning]:
    corpus, parts = evidence.corpus, evidence.splits.parts
    if "label" not in corpus.rows.schema.names:
        return
    counts, spellings = class_counts(corpus, np.arange(len(corpus.rows))), defaultdict(list)
    for name in counts:
        spellings[_plain(name)].append(name)
    if twins := [names for names in spellings.values() if len(names) > 1]:
        yield DataProblem(
            "Some classes differ only in case, spaces or the way that a number is written. Each would count as a class "
            "of its own, and a right answer as wrong. Spell each one way.",
            [" and ".join(f'"{name}" ({counted(counts[name], "row")})' for name in names) for names in twins],
        )
    elif len(corpus.rows) >= _ENOUGH_ROWS and 2 * len(counts) > len(corpus.rows):
        yield DataProblem(
            f"{len(corpus.rows):,} rows have {len(counts):,} classes, so the label may be a score, an id or a text. "
            "Name the column of the classes, as in data.columns: {label: NAME}.",
            list(counts),
        )
    elif known := class_counts(corpus, parts["train"]):
        for name, rows in parts.items():
            unseen = {each: count for each, count in class_counts(corpus, rows).items() if each not in known}
            if unseen and name == ALWAYS:
                yield DataProblem(
                    "data.always has classes that the study's own training rows lack. Give it the study's classes.",
                    [f"{each}: {counted(count, 'row')}" for each, count in unseen.items()],
                )
            elif unseen:
                is_all = sum(unseen.values()) == len(rows)
                yield (DataProblem if is_all else DataWarning)(
                    f"{sum(unseen.values()):,} of the {len(rows):,} rows of {name} have a class that training lacks, "
                    "and count as errors." + " Their labels may be hidden, or written in another way." * is_all,
                    [f"{each}: {counted(count, 'row')}" for each, count in unseen.items()],
                )


def _plain(name: str) -> str:
    joined = "".join(unicodedata.normalize("NFKC", name).casefold().split())
    return re.sub(r"^(-?\d+)\.0+$", r"\1", joined)
