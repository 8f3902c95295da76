"""Columns that play no role, but look like a split, a time, a speaker, more of the text or marks on its ids."""

import json
import re
from collections.abc import Iterator

from snaketune.config.data import DataSettings
from snaketune.data.readers.columns import ColumnFinder, unusual_split_in_name
from snaketune.data.readers.headerless import prose_amount
from snaketune.data.readers.records import SAMPLE_ROWS, WHOLE_LISTS, Layout, Reading, id_lists
from snaketune.data.readers.times import time_role, words_in
from snaketune.doubts import Doubt

_SPEAKER = re.compile(r"(speaker|spkr?|talker|reader|narrator|voice|actor|participant|user|client|author)(id|name)?")
_OF_A_SPEAKER = {"gender", "sex", "age", "accent", "count", "num", "n", "overlap", "activity"}
_SPLIT = {"split", "partition", "fold", "holdout", "heldout", "train", "test", "val", "dev", "eval"}
_HARMLESS_MARKS = {"special_tokens_mask", "word_ids"}
_DIALOGUE = re.compile(r"prompt|question|instruction|input|context|response|answer|completion|output|reply", re.I)


def ignored_columns(reading: Reading, has_test: bool) -> Iterator[Doubt]:
    data, is_speech = reading.finder.data, reading.finder.modality == "speech"
    found: dict[str | None, Doubt] = {}
    for layout in reading.layouts.values():
        for doubt in (
            None if has_test else _split(layout, data),
            _times(layout, data) if is_speech else None,
            _speaker(layout, data) if is_speech else None,
            _other_transcript(layout, data) if is_speech else _more_text(layout, data),
            None if is_speech else _conversations(layout, reading.finder),
            _token_marks(layout, data) if "input_ids" in layout.roles else None,
        ):
            if doubt:
                found.setdefault(doubt.setting, doubt)
    return iter(found.values())


def columns_line(data: DataSettings, **more: str) -> str:
    """The line of config with these columns beside those that it has."""
    names = {
        role: name if re.fullmatch(r"\w[\w .+-]*", name) else json.dumps(name)
        for role, name in (data.columns | more).items()
    }
    return f"data.columns: {{{', '.join(f'{role}: {name}' for role, name in names.items())}}}"


def unused_times(layout: Layout) -> dict[str, str]:
    """The names by role, for the roles that the table's segments lack."""
    used = {role.removesuffix("_ms") for role in layout.roles}
    lacking = ({"start"} - used) | (set() if {"start", "duration"} <= used else {"end"} - used)
    found = {time_role(name, cells): name for name, cells in reversed(layout.unused().items())}
    return {role: found[role] for role in ("start", "end") if role in lacking and role in found}


def _doubt(layout: Layout, names: list[str], what: str, setting: str) -> Doubt:
    examples = [
        f"{name}: {cell}"
        for name in names
        for cell in list(dict.fromkeys(layout.unused()[name]))[: 3 // len(names) or 1]
    ]
    subject = f"the column {names[0]} is" if len(names) == 1 else f"the columns {' and '.join(names)} are"
    return Doubt(f"In {layout.path.name}, {subject} not used{what}", examples, setting)


def _is_free(role: str, layout: Layout, data: DataSettings) -> bool:
    return role not in layout.roles and role not in data.columns


def _split(layout: Layout, data: DataSettings) -> Doubt | None:
    for name, cells in layout.unused().items() if _is_free("split", layout, data) else ():
        values = set(cells)
        may_vary = len(values) > 1 or len(cells) == SAMPLE_ROWS  # A sorted table starts with one value.
        are_splits = 2 * sum(len(cell) < 20 and bool(unusual_split_in_name(cell)) for cell in values) > len(values)
        if 0 < len(values) <= 10 and (are_splits or (may_vary and _SPLIT & set(words_in(name)))):
            what = (
                ", but looks like a split, so rows that it holds out may be trained on. "
                "To be used, its cells must be train, validation or test."
            )
            return _doubt(layout, [name], what, columns_line(data, split=name))
    return None


def _times(layout: Layout, data: DataSettings) -> Doubt | None:
    times = {role: name for role, name in unused_times(layout).items() if role not in data.columns}
    # Embedded audio has no sample, and is already cut.
    if not times or not layout.samples[layout.roles.get("audio", layout.roles.get("id", 0))]:
        return None
    what = " to cut the audio. Such times must be in seconds, or in milliseconds under a name with ms."
    return _doubt(layout, list(times.values()), what, columns_line(data, **times))


def _speaker(layout: Layout, data: DataSettings) -> Doubt | None:
    for name, cells in layout.unused().items() if _is_free("speaker", layout, data) and not data.split_by else ():
        words, distinct = set(words_in(name)), len(set(cells))
        if layout.has_header:
            is_speaker = any(map(_SPEAKER.fullmatch, words)) and not words & _OF_A_SPEAKER
            is_speaker &= distinct > 1 or len(cells) == SAMPLE_ROWS
        else:
            is_speaker = len(layout.names) <= 4 and 1 < distinct <= len(cells) / 2
        if is_speaker:
            what = ", but looks like the speaker. Test clips may be in voices that were trained on."
            return _doubt(layout, [name], what, columns_line(data, speaker=name))
    return None


def _other_transcript(layout: Layout, data: DataSettings) -> Doubt | None:
    """Without a header, the choice between two columns of different sentences was a guess."""
    if layout.has_header or "text" in data.columns:
        return None
    chosen = layout.samples[layout.roles["text"]]
    known = set(words_in(" ".join(chosen)))
    for name, cells in layout.unused().items():
        words = words_in(" ".join(cells))
        if prose_amount(cells) > 0.5 * prose_amount(chosen) and 2 * sum(word in known for word in words) < len(words):
            what = f", but holds other sentences than column {layout.roles['text'] + 1}, which was read as the text."
            return _doubt(layout, [name], what, columns_line(data, text=name))
    return None


def _more_text(layout: Layout, data: DataSettings) -> Doubt | None:
    if "text" not in layout.roles or "text" in data.columns:
        return None
    text = layout.samples[layout.roles["text"]]
    names = [
        name
        for name, cells in layout.unused().items()
        if cells
        and not cells[0].startswith(("{", "["))
        and (_is_of_a_dialogue(name, cells) or prose_amount(cells) > 0.5 * max(prose_amount(text), 1))
        and not _repeats(cells, text)
    ]
    if not names:
        return None
    used = layout.names[layout.roles["text"]]
    joined = " + ".join(name for name in layout.names if name in (used, *names))
    what = f". Only {used} is trained on and scored."
    return _doubt(layout, names, what, columns_line(data, text=joined))


def _is_of_a_dialogue(name: str, cells: list[str]) -> bool:
    """`target` and `answer_type` may as well hold classes, so they count only with sentences."""
    is_hinted = any(word == "target" or _DIALOGUE.fullmatch(word) for word in words_in(name))
    return bool(_DIALOGUE.fullmatch(name)) or (
        is_hinted and prose_amount(cells) > 0 and 2 * len(set(cells)) > len(cells)
    )


def _conversations(layout: Layout, finder: ColumnFinder) -> Doubt | None:
    found = finder.conversation_columns(layout.names) if "text" in layout.roles else {}
    names = {role: layout.names[found[role][0]] for role in ("messages", "prompt", "completion") if found.get(role)}
    if not names or "text" in finder.data.columns or not set(names.values()) <= layout.unused().keys():
        return None
    what = f". All of {layout.names[layout.roles['text']]} is trained on and scored, and not the answers alone."
    return _doubt(layout, list(names.values()), what, columns_line(finder.data, **names))


def _token_marks(layout: Layout, data: DataSettings) -> Doubt | None:
    """Lists beside the ids that say more than the ids do: where packed sequences meet, or which ids are targets."""
    marked = [
        name
        for name, cells in layout.unused().items()
        if name not in _HARMLESS_MARKS and data.columns.get(name) != "" and not all(map(_says_nothing, _lists(cells)))
    ]
    if (mask := layout.roles.get("attention_mask")) is not None:
        marked += [layout.names[mask]] * any(max(values, default=0) > 1 for values in _lists(layout.samples[mask]))
    if not marked:
        return None
    return Doubt(
        f"In {layout.path.name}, the boundaries or marks in {' and '.join(marked)} are not used. If rows are packed, "
        "each sequence sees those before it, which changes the perplexity: give each a row of its own. Only a "
        "label of -100 keeps an id from being scored.",
        [f"{name}: {layout.samples[layout.names.index(name)][0]}" for name in marked],
    )


def _lists(cells: list[str]) -> list[list[int]]:
    lists = id_lists(list(cells[:WHOLE_LISTS])).to_pylist()
    return [values for values in lists if values and len(values) > 1]


def _says_nothing(values: list[int]) -> bool:
    """All 0 or all 1, or positions that count up once, with any padding around them."""
    later = [value for value in values if value > 1]
    return later == list(range(2, len(later) + 2)) and (bool(later) or len(set(values)) == 1 or values == [0, 1])


def _repeats(cells: list[str], text: list[str]) -> bool:
    """Whether the text was made from this column, as tables of instructions often hold both."""
    whole = "\n".join(text[:50])
    return 2 * sum(len(cell) > 8 and cell[:40] in whole for cell in cells[:20]) > len(cells[:20])
