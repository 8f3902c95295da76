"""What the sampled cells of a column hold, whatever the column is called. Cells are text, and none is empty."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import groupby

from snaketune.config.languages import language_code
from snaketune.data.readers.columns import split_in_cell
from snaketune.data.readers.times import TIME

Cells = Sequence[str]

_MOST_SPLITS = 10
_DATE = re.compile(r"\d{4}[-/.]\d\d?([-/.]\d\d?.*)?|\d\d?[-/.]\d\d?[-/.]\d{2,4}.*|(19|20)\d\d([01]\d[0-3]\d)?")
_NUMBER = re.compile(r"[-+]?\d*[.,]?\d+(e[-+]?\d+)?", re.I)
_NUMBERED_NAME = re.compile(r"([^\W\d_]{1,15})[ _-]?\d{1,8}")
_HASH = re.compile(r"[0-9a-fA-F-]{16,}")
_VERDICTS = {
    **dict.fromkeys(("true", "t", "1", "1.0", "+1", "yes", "y", "ja", "oui", "sí", "si", "да", "是", "wahr"), True),
    **dict.fromkeys(("false", "f", "0", "0.0", "-1", "-1.0", "no", "n", "nein", "non", "нет", "否", "falsch"), False),
    **dict.fromkeys(("positive", "pos", "correct", "pass", "passed", "approved"), True),
    **dict.fromkeys(("negative", "neg", "incorrect", "wrong", "fail", "failed"), False),
}
_OPINIONS = {
    **dict.fromkeys(("good", "like", "liked", "up", "thumbs_up", "chosen", "accepted", "desirable", "👍"), True),
    **dict.fromkeys(("bad", "dislike", "disliked", "down", "thumbs_down", "rejected", "undesirable", "👎"), False),
    "helpful": True,
    "unhelpful": False,
    "not_helpful": False,
    "upvote": True,
    "downvote": False,
}


def share_of_splits(cells: Cells) -> float:
    """Gives it among the distinct values, and 0 where they are too many, as in ids that start with `train`."""
    values = set(cells)
    if not 0 < len(values) <= _MOST_SPLITS or are_nested(cells):
        return 0
    return sum(len(value) < 20 and bool(split_in_cell(value)) for value in values) / len(values)


def languages_in(cells: Cells) -> set[str]:
    """Finds none unless nearly every cell names a language."""
    counts = Counter(cells)
    if not counts or not all(value[:2].isalpha() and " " not in value for value, _ in counts.most_common(3)):
        return set()
    codes = {value: code for value in counts if (code := language_code(value))}
    return set(codes.values()) if sum(map(counts.__getitem__, codes)) >= 0.9 * len(cells) else set()


def verdict_in(cell: str | None) -> bool | None:
    """Reads a cell such as `true`, `0` or `disliked`."""
    name = (cell or "").strip().lower().replace(" ", "_")
    return _VERDICTS.get(name, _OPINIONS.get(name))


def are_flags(cells: Cells) -> bool:
    return bool(cells) and all(verdict_in(value) is not None for value in set(cells))


def are_opinions(cells: Cells) -> bool:
    """Opinions are flags that say by themselves which of them is the good one."""
    return are_flags(cells) and not any(value.lower() in _VERDICTS for value in set(cells))


def are_numbers(cells: Cells) -> bool:
    return _mostly(_NUMBER, cells)


def are_times(cells: Cells) -> bool:
    return _mostly(TIME, cells)


def are_dates(cells: Cells) -> bool:
    return _mostly(_DATE, cells)


def are_hashes(cells: Cells) -> bool:
    return _mostly(_HASH, cells)


def are_nested(cells: Cells) -> bool:
    return 2 * sum(cell.startswith(("{", "[")) for cell in cells) > len(cells)


def numbered_names(cells: Cells) -> set[str]:
    """Finds `spk` in `spk1` and `spk2`, and `f` and `m` in `F01` and `M01`."""
    if not _mostly(_NUMBERED_NAME, cells):
        return set()
    stems = {found[1].lower() for cell in set(cells) if (found := _NUMBERED_NAME.fullmatch(cell))}
    return stems if len(stems) <= 4 else set()


def are_groups(cells: Cells) -> bool:
    """Tells whether rows share their values."""
    return bool(cells) and 2 * len(set(cells)) <= len(cells)


def are_dealt_out(cells: Cells) -> bool:
    """Tells whether values come in runs or in equal numbers, as ids are and counts are not."""
    counts = Counter(cells).values()
    return sum(1 for _ in groupby(cells)) <= 1.5 * len(counts) or max(counts) <= min(counts) + 1


def _mostly(pattern: re.Pattern[str], cells: Cells) -> bool:
    return bool(cells) and sum(bool(pattern.fullmatch(cell)) for cell in cells) >= 0.9 * len(cells)
