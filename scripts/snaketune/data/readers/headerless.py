"""Which cell is the clip and which the transcript, in a speech table without a header."""

import re
from collections.abc import Sequence
from pathlib import Path
from statistics import mode

from snaketune.data.readers.listing import is_audio, walk

Column = Sequence[str]

_IDENTIFIER = re.compile(r"[0-9a-fA-F-]{16,}|\S*://\S*|[\d.:,-]+|\S+_\S+")
_UNSPACED_SCRIPT = re.compile("[\u0e00-\u109f\u1780-\u17ff\u2e80-\ud7af]")


def usual_roles(rows: list[list[str]], delimiter: str) -> dict[str, int] | None:
    """Recognises `id|text` and `clip.wav,text`, which are taken on sight."""
    first = rows[0]
    if len(first) < 2 or (any(map(is_audio, first[1:])) and not is_audio(first[0])):
        return None
    if all(row[0].count(" ") > 2 and " " not in row[-1] and not is_audio(row[0]) for row in rows):  # `text|id`
        return None
    if delimiter == "|" and len(first) <= 3 and not re.search(r"[,;\t]", first[0]):
        # The text comes last both in LJ Speech's `id|raw|normalized` and in `id|speaker|text`.
        return {"audio": 0, "text": 1 if len(first) == 2 or _ends_with_speaker(*_columns(rows, 3)[1:]) else 2}
    is_pair = len(first) == 2 and is_audio(first[0]) and not re.fullmatch(r"[\d.]+", first[1])
    return {"audio": 0, "text": 1} if is_pair else None


def guessed_roles(rows: list[list[str]], delimiter: str, audio_home: Path) -> dict[str, int] | None:
    """Guesses for any other shape, if one column names clips and another holds sentences."""
    columns = _columns(rows, usual_width(rows))
    amounts = list(map(prose_amount, columns))
    if len(columns) < 2 or not max(amounts):
        return None
    # Of a transcript in several spellings, the first is the one that was written down.
    text = next(at for at, amount in enumerate(amounts) if amount > 0.7 * max(amounts))
    audio = _clip_column(columns, text, audio_home)
    if audio is None:
        return None
    # Cells that vary in number, or that hold words beside the text, are a sentence cut up by its own commas.
    others = [column for at, column in enumerate(columns) if at not in (audio, text) and at > min(audio, text)]
    if delimiter in ",;" and (max(map(len, rows)) > len(columns) or not all(map(_is_label, others))):
        return None
    return {"audio": audio, "text": text}


def usual_width(rows: list[list[str]]) -> int:
    return mode(map(len, rows))


def _columns(rows: list[list[str]], width: int) -> list[Column]:
    return list(zip(*(row for row in rows if len(row) == width), strict=True))


def _clip_column(columns: list[Column], text: int, home: Path) -> int | None:
    others = {at: column for at, column in enumerate(columns) if at != text}
    for at, column in others.items():
        if is_audio(column[0]) and not re.search(r"[|\t]", column[0]):
            return at
    # A first line without a sentence is a header of unknown names, unless it names a clip.
    rows = None if prose_amount(columns[text][:1]) else 1
    ids = {
        cell.rpartition("/")[2]: at
        for at, column in reversed(others.items())
        if len(set(column)) > len(column) / 2
        for cell in column[:rows]
    }
    stems = (name.rpartition(".")[0] for _, names in walk(home) for name in names if is_audio(name))
    return next((ids[stem] for stem in stems if stem in ids), None) if ids else None


def _is_label(column: Column) -> bool:
    return all(map(_IDENTIFIER.fullmatch, column)) or 2 * len(set(column)) <= len(column)


def prose_amount(column: Column) -> int:
    """The letters in a column's distinct sentences. Names, ids and spelt-out letters have few or none."""
    sentences = (cell for cell in set(column) if not is_audio(cell) and (" " in cell or _UNSPACED_SCRIPT.search(cell)))
    words = (word for sentence in sentences for word in sentence.split())
    return sum(sum(map(str.isalpha, word)) for word in words if len(word) > 1 or _UNSPACED_SCRIPT.match(word))


def _ends_with_speaker(middle: Column, last: Column) -> bool:
    """Tells `id|text|speaker`: its last cells are no more varied than the middle ones, and say much less."""
    if prose_amount(middle) and all(map(_IDENTIFIER.fullmatch, last)) and len(set(middle)) > len(middle) / 2:
        return True
    is_shorter = 2 * sum(map(len, last)) < sum(map(len, middle))
    repeats = 2 * len(set(last)) <= len(set(middle))
    return (is_shorter and len(set(last)) <= len(set(middle))) or (
        repeats and prose_amount(middle) > prose_amount(last)
    )
