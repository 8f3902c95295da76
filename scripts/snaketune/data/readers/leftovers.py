"""Roles for the columns that no usual name claims, where their cells leave no doubt.

What stays unused after this is judged by `prepare/checks/*columns.py`.
"""

import re
from collections import defaultdict
from collections.abc import Callable
from itertools import product

from snaketune.config.data import DataSettings
from snaketune.config.tasks import Modality
from snaketune.data.readers import values
from snaketune.data.readers.columns import GROUP_ROLES, is_same_name, is_usual_name
from snaketune.data.readers.layout import Column, Layout
from snaketune.data.readers.listing import DELIMITED_SUFFIXES, suffix_of
from snaketune.data.readers.threads import are_roles, thread_column, turn_column
from snaketune.data.readers.times import is_in_milliseconds, is_plain_time, time_role, words_in

ENOUGH_SPEAKERS = 10
"""To split by."""
_TIME_ROLES = ("start", "end", "duration")
_SPEAKER = re.compile(
    r"(speaker|spkr?|talker|reader|narrator|actor|participant|sprecher(in)?|spreker|locut(eur|rice|or|ore)|hablante"
    r"|falante|parlante|диктор|说话人|說話人|話者|화자)(id|name)?"
)
_ID = {"id", "name", "no", "nr", "number", "code", "label"}
_LANGUAGE = re.compile(r"lang(uage)?(code|id|name)?|locale|sprache|langue|idioma|lingua|taal|язык|语言|言語|언어")
_OPINION = re.compile(r"liked?|good|desirable|correct|accepted|approved|helpful|useful|thumbs?|feedback|vote")
_GRADE = re.compile(r"label|rating|verdict|reward")
"""These may as well name a class, or a score."""
_AUTHORSHIP = re.compile(r"label|class|category|source|origin|generator")
"""Under such a name, `human` and `ai` say who wrote a text, and not whose turn it is."""
_ANSWERS = re.compile(r"answers?|aliases|references?|targets?|gold")


def use_leftovers(layout: Layout, modality: Modality, data: DataSettings, finds_splits: bool) -> None:
    def use_only(role: str, fits: Callable[[Column], object]) -> None:
        if (
            role not in layout.roles
            and role not in data.columns
            and len(found := [*filter(fits, layout.unused())]) == 1
        ):
            layout.use(role, found[0])

    # A column that rows are grouped by may be the speaker too, and the splits must not depend on `sample_by`.
    groups = {role: layout.roles.pop(role) for role in GROUP_ROLES if role in layout.roles}
    if finds_splits:
        use_only("split", lambda column: values.share_of_splits(column.cells) == 1)
    if modality == "speech":
        _use_times(layout, data)
        use_only("speaker", lambda column: _is_speaker(column, layout))
        use_only("language", lambda column: is_named_a_language(column) and values.languages_in(column.cells))
    elif "label" in layout.roles:
        pass  # Rows with classes are no messages, and none is left out for its class.
    elif "text" in layout.roles:
        use_only("role", lambda column: are_roles(column.cells) and not _is_named(column, _AUTHORSHIP))
        if "role" in layout.roles:
            _use_thread(layout, data)
    elif "input_ids" not in layout.roles:
        use_only("liked", lambda column: _tells_good_from_bad(column, layout))
        if _are_accepted_answers(layout.column("completion"), layout):
            layout.roles["answers"] = layout.roles.pop("completion")
    layout.roles |= groups


def _is_named(column: Column, pattern: re.Pattern[str], *fillers: str) -> bool:
    """`speaker_id` is the speaker, and `speaker_age` is not."""
    words = words_in(column.name)
    words = [word for word in words if word not in _ID and word not in fillers] or words
    return len(words) == 1 and bool(pattern.fullmatch(words[0]))


def _is_speaker(column: Column, layout: Layout) -> bool:
    if not layout.has_header:  # As in `id|speaker|text`. Fewer voices would not decide a split.
        cells = column.cells
        is_many = len(set(cells)) >= ENOUGH_SPEAKERS and values.are_groups(cells) and not values.are_dates(cells)
        are_names = all(map(str.isdecimal, cells)) or not values.are_numbers(cells)
        return len(layout.columns) <= 4 and is_many and are_names and not spells_the_text(column, layout)
    stems = values.numbered_names(column.cells)
    return bool(column.cells) and (_is_named(column, _SPEAKER) or any(map(_SPEAKER.fullmatch, stems)))


def is_a_speakers_number(name: str) -> bool:
    """Recognises `speaker3` and `spk_01`."""
    return any(map(_SPEAKER.fullmatch, values.numbered_names([name])))


def spells_the_text(column: Column, layout: Layout) -> bool:
    """A voice says several things, but in `id|raw|normalized` a raw text has one transcript."""
    pairs = set(zip(column.rows, layout.column("text").rows, strict=False))
    return 0 < len(pairs) <= 1.2 * len(set(column.rows))


def _use_times(layout: Layout, data: DataSettings) -> None:
    roles, clips = layout.roles, layout.column("audio").cells
    # Where each row has a file of its own, such times may only tell where the clip was cut from.
    share_recordings = len(set(clips)) < 0.98 * len(clips)
    for column in layout.unused():
        role = time_role(column.name, column.cells)
        is_needed = "start" in roles and not {"end", "duration"} & roles.keys()
        if role and role not in data.columns and is_plain_time(column.name) and (share_recordings or is_needed):
            if "onset" in column.name.lower() and "offset" in layout.column("start").name.lower():
                roles.setdefault("end", roles.pop("start"))
            if role not in roles:
                layout.use(role, column)
    for role in _TIME_ROLES:
        if is_in_milliseconds(layout.column(role).name):
            roles[f"{role}_ms"] = roles.pop(role)


def _use_thread(layout: Layout, data: DataSettings) -> None:
    speaking = layout.column("role")
    if "thread" not in data.columns and (thread := thread_column([*layout.unused(), layout.column("id")], speaking)):
        layout.use("thread", thread)
    if "thread" in layout.roles:
        candidates = [*layout.unused(), layout.column("id")]
        if turn := turn_column(candidates, layout.column("thread"), speaking):
            layout.use("turn", turn)
        for role, column in product(("system", "tools"), layout.unused()):
            given = data.columns.get(role)
            if is_usual_name(column.name, role) if given is None else is_same_name(column.name, given):
                layout.use(role, column)


def _tells_good_from_bad(column: Column, layout: Layout) -> bool:
    """Prompts must have answers of both kinds. Elsewhere a flag may be a class, whose rows are all wanted."""
    is_opinion = values.are_opinions(column.cells) or (values.are_flags(column.cells) and is_named_a_grade(column))
    return is_opinion and contested_share(column, layout) >= 0.1 and not is_the_answer(column, layout)


def is_named_a_language(column: Column) -> bool:
    return _is_named(column, _LANGUAGE, "spoken")


def is_named_answers(column: Column) -> bool:
    return any(map(_ANSWERS.fullmatch, words_in(column.name)))


def is_named_an_opinion(column: Column) -> bool:
    return any(map(_OPINION.fullmatch, words_in(column.name)))


def is_named_a_grade(column: Column) -> bool:
    return is_named_an_opinion(column) or _is_named(column, _GRADE, "is", "user", "human", "answer", "response")


def contested_share(column: Column, layout: Layout) -> float:
    """Gives the share of the rows whose prompt has one answer with each verdict."""
    by_prompt = defaultdict(list)
    for (prompt, answer), cell in zip(layout.exchanges, column.rows, strict=False):
        if cell:
            by_prompt[prompt].append((answer, cell.lower()))
    contested = (rows for rows in by_prompt.values() if all(len(set(each)) > 1 for each in zip(*rows, strict=True)))
    return sum(map(len, contested)) / max(len(column.cells), 1)


def is_the_answer(column: Column, layout: Layout) -> bool:
    """Tells whether the cells follow from answers that recur, as a `label` does from "spam", or from "No, because"."""
    by_cell = defaultdict(list)
    for (_, answer), cell in zip(layout.exchanges, column.rows, strict=False):
        opening = re.split(r"[.,:;!\n]| [-–—] ", answer)[0]
        if cell:
            by_cell[cell.lower()].append((answer if values.verdict_in(opening) is None else opening).casefold())
    every = [answer for answers in by_cell.values() for answer in set(answers)]
    recur = all(len(set(answers)) <= max(1, len(answers) / 2) for answers in by_cell.values())
    return bool(every) and recur and len(every) == len(set(every)) and contested_share(column, layout) < 0.5


def _are_accepted_answers(column: Column, layout: Layout) -> bool:
    """A list may as well be one answer that is to be written as JSON, so several items need a name that says so."""
    if column.longest_list == 1:
        return True
    is_written_list = suffix_of(layout.path) in DELIMITED_SUFFIXES and any(
        cell.startswith(('["', "['")) for cell in column.cells
    )
    is_squad = any(re.match(r"\[?\{.*['\"]answer_start['\"]", cell) for cell in column.cells)
    are_lists = is_written_list or (column.longest_list > 1 and not column.has_lists_of_numbers)
    return is_squad or (are_lists and is_named_answers(column))
