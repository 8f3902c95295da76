"""Which cell is the clip and which the transcript, in a speech table without a header."""

import re
from collections.abc import Sequence
from pathlib import Path

from snaketune.data.readers.listing import is_audio, walk

Column = Sequence[str]

_IDENTIFIER = re.compile(r"[0-9a-fA-F-]{16,}|\S*://\S*|[\d.:,-]+|\S+_\S+")
_UNSPACED_SCRIPT = re.compile("[\u0e00-\u109f\u1780-\u17ff\u2e80-\ud7af]")


def guess_roles(rows: list[list[str]], delimiter: str, audio_home: Path | None) -> dict[str, int] | None:
    """The two commonest shapes are taken on sight. Others only with an `audio_home`, where their clips must be."""
    first = rows[0]
    columns = list(zip(*(row for row in rows if len(row) == len(first)), strict=True))
    if delimiter == "|" and len(first) in (2, 3) and not re.search(r"[,;\t]", first[0]):
        # The text comes last both in LJ Speech's `id|raw|normalized` and in `id|speaker|text`.
        return {"audio": 0, "text": 1 if len(first) == 2 or _ends_with_speaker(*columns[1:]) else 2}
    if len(first) == 2 and is_audio(first[0]) and not re.fullmatch(r"[\d.]+", first[1]):
        return {"audio": 0, "text": 1}
    if audio_home is None or len(first) < 2 or 2 * len(columns[0]) < len(rows):
        return None
    audio = next((at for at, cell in enumerate(first) if is_audio(cell) and not re.search(r"[|\t]", cell)), None)
    amounts = [0 if at == (audio or 0) else prose_amount(column) for at, column in enumerate(columns)]
    if not max(amounts):
        return None
    # Of a transcript in several spellings, the first is the one that was written down.
    text = next(at for at, amount in enumerate(amounts) if amount > 0.7 * max(amounts))
    if delimiter in ",;":
        # Cells that vary in number, or that hold words beside the text, are a sentence cut up by its own commas.
        is_whole = len(columns[0]) == len(rows) and all(
            map(_is_label, [*columns[(audio or 0) + 1 : text], *columns[text + 1 :]])
        )
        return {"audio": audio, "text": text} if audio is not None and is_whole else None
    # A first line without a sentence is a header of unknown names, unless it names a clip.
    ids = columns[0] if prose_amount([first[text]]) else first[:1]
    return {"audio": audio or 0, "text": text} if audio is not None or _name_clips(ids, audio_home) else None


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


def _name_clips(ids: Column, home: Path) -> bool:
    wanted = {name.rpartition("/")[2] for name in ids}
    return any(is_audio(name) and name.rpartition(".")[0] in wanted for _, names in walk(home) for name in names)
