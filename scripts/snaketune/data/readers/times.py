"""Columns that give a segment's times under other names than the usual ones."""

import re
import unicodedata
from collections.abc import Sequence

TIME = re.compile(r"(?:(?:(\d+):)?(\d+):)?((?:\d+[.,]?\d*|[.,]\d+)(?:e[+-]?\d\d?)?)\s*s?", re.I)
_ROLE_WORDS = {
    "start": r"(start|begin|beginning|onset|offset)(time)?|[tx]min|stime|tstart",
    "end": r"(end|stop|finish)(time)?|[tx]max|etime|tend",
    "duration": r"dur|duration|len|length",
}
_MILLISECONDS = {"ms", "msec", "millis", "milliseconds"}
_FILLER = re.compile(r"time(stamp)?|t|at|in|s|secs?|seconds?|hh|mm|ss|ms|msec|milli(s|seconds)|audio|clip|seg(ment)?")


def seconds_in(cell: str, unit: float = 1) -> float | None:
    """`unit` is that of a bare number."""
    if not (time := TIME.fullmatch(unicodedata.normalize("NFKC", cell).strip())) or len(cell) > 40:
        return None
    seconds = float(time[3].replace(",", ".")) * (1 if time[2] else unit)
    return round(3600 * int(time[1] or 0) + 60 * int(time[2] or 0) + seconds, 6)


def words_in(name: str) -> list[str]:
    """Finds `start` and `time` in `startTime` or `Start time`."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def time_role(name: str, cells: Sequence[str]) -> str | None:
    """The role that a column's name suggests, if its cells are numbers or times."""
    words = [word for word in words_in(name) if not _FILLER.fullmatch(word)]
    words = {"from": ["start"], "to": ["end"]}.get(" ".join(words), words)
    roles = [role for role, pattern in _ROLE_WORDS.items() if any(re.fullmatch(pattern, word) for word in words)]
    are_times = 2 * sum(bool(TIME.fullmatch(cell)) for cell in cells) > len(cells)
    return roles[0] if roles and are_times else None


def is_plain_time(name: str) -> bool:
    """`start_sample` and `word_start` are not, since their unit or meaning is another."""
    return sum(not _FILLER.fullmatch(word) for word in words_in(name.rpartition("audio.")[2])) == 1


def is_in_milliseconds(name: str) -> bool:
    """ELAN's `Begin Time - ss.msec` is in seconds."""
    words = set(words_in(name))
    return bool(words & _MILLISECONDS) and "ss" not in words
