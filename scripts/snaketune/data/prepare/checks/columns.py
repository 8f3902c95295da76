"""Columns that play no role: what their names suggest, how one is reported, and those that hold splits.

Cells accuse a column. Its name may confirm that, or excuse it: ten labels that repeat may be voices, unless they are
called a topic. `speech_columns.py` and `text_columns.py` judge by the same rule.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator

from snaketune.config.data import DataSettings
from snaketune.data.prepare.checks import Evidence
from snaketune.data.readers import values
from snaketune.data.readers.columns import WAYS_OUT
from snaketune.data.readers.layout import Column, Layout
from snaketune.data.readers.times import words_in
from snaketune.store.problems import DataProblem
from snaketune.utils.wording import listed


def named_any_of(words: str) -> Callable[[Column], bool]:
    pattern = re.compile(f"({'|'.join(words.split())})s?")
    return lambda column: any(map(pattern.fullmatch, words_in(column.name)))


_names_a_split = named_any_of("split partition fold holdout heldout train test val dev eval")
_SHORT_SPLITS = {"tr", "va", "vl", "dv", "dt", "cv", "te", "ts", "tt"}
names_a_speaker = named_any_of(
    "(speaker|spkr?|talker|reader|narrator|voice|actor|participant|user|client|author|sprecher|locuteur)(id|name)?"
)
names_a_measure = named_any_of(
    "count num n nb size byte frame sample rate sr vote score confidence prob(ability)? snr wer cer mos rating level "
    "db pitch loudness energy quality word char(acter)? token len(gth)? dur(ation)? index idx number no nr year price"
)
names_a_subject = named_any_of(
    "topic categor(y|ie) class label tag genre domain subject theme intent action object location emotion sentiment "
    "style type kind source origin corpus dataset licen[cs]e version date time created updated url status format "
    "codec sentence text prompt variant title book chapter"
)
names_no_part = named_any_of(
    "rejected url licen[cs]e citation source author date explanation rationale comment note title"
)
names_a_dialogue = named_any_of(
    "prompt question instruction input context passage response answer completion output reply"
)
names_a_correction = named_any_of("correct(ed|ion)? final fixed verified gold human reviewed edited")


def unused_splits(evidence: Evidence) -> Iterator[DataProblem]:
    return distinct_problems(_split(layout, evidence) for layout in evidence.reading.layouts.values())


def columns_line(data: DataSettings, **more: str) -> str:
    """The line of config with these columns beside those that it has."""
    names = {
        role: name if re.fullmatch(r"\w[\w .+-]*", name) else json.dumps(name, ensure_ascii=False)
        for role, name in (data.columns | more).items()
    }
    return f"data.columns: {{{', '.join(f'{role}: {name}' for role, name in names.items())}}}"


def distinct_problems(problems: Iterable[DataProblem | None]) -> Iterator[DataProblem]:
    return iter({problem.setting: problem for problem in reversed(list(problems)) if problem}.values())


def unused_problem(layout: Layout, columns: list[Column], what: str, setting: str | None) -> DataProblem:
    examples = [
        f"{each.name}: {cell}" for each in columns for cell in [*dict.fromkeys(each.cells)][: 3 // len(columns) or 1]
    ]
    names = listed([column.name for column in columns])
    subject = f"the column {names} is" if len(columns) == 1 else f"the columns {names} are"
    return DataProblem(f"In {layout.path.name}, {subject} not used{what}", examples, setting)


def or_ignore(data: DataSettings, *roles: str) -> str:
    return f"To ignore it, write {columns_line(data, **dict.fromkeys(roles, ''))}."


def free_for(role: str, layout: Layout, data: DataSettings) -> list[Column]:
    """The columns that could still take this role."""
    return [] if role in layout.roles or role in data.columns else [each for each in layout.unused() if each.cells]


def _split(layout: Layout, evidence: Evidence) -> DataProblem | None:
    is_settled = evidence.has_test or "split" in layout.roles or "split" in evidence.data.columns
    for column in [] if is_settled else layout.unused():
        share, cells = values.share_of_splits(column.cells), {cell.lower() for cell in column.cells}
        # Only the held-out rows may be marked, and those may come last.
        is_named = _names_a_split(column) or (not cells and words_in(column.name) in (["set"], ["subset"]))
        is_hinted = is_named and column.may_vary and len(cells) <= 10
        if share > 0.5 or is_hinted or {"tr"} < cells <= _SHORT_SPLITS:
            what = (
                ", but looks like a split, so rows that it holds out would be trained on. To be used, its cells must "
                f"be train, validation or test. {or_ignore(evidence.data, 'split')}"
            )
            setting = columns_line(evidence.data, split=column.name if share else "")
            return unused_problem(layout, [column], what if share else f"{what} {WAYS_OUT}", setting)
    return None
