"""The cues of SRT and WebVTT files."""

import html
import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from snaketune.data.readers.plain import paragraphs
from snaketune.data.readers.records import Reading, Record

_TIMES = re.compile(r"\s*(\S+?)\s*-->\s*(\S+)")
_VOICE = re.compile(r"<v(?:\.[\w.]+)? ([^<>]+)>")
_MARKUP = re.compile(r"</?[a-zA-Z\d][^<>]*>|\{\\[^{}]*\}")


def read_cues(path: Path, reading: Reading) -> Iterator[Record]:
    cues = list(_cues(path))
    texts = [cue.pop("lines", []) for cue in cues]
    repeats = [0, *(_repeated_lines(*pair) for pair in pairwise(texts))]
    is_rolling = _is_rolling(texts, repeats) and reading.checks("repeated_cues")
    if is_rolling:
        reading.notes.append("Some subtitles are rolling captions. Each line was read once, where it first appears.")
    for cue, lines, repeated in zip(cues, texts, repeats, strict=False):
        if not is_rolling:
            yield cue | {"text": " ".join(lines)}
        elif lines[repeated:] or "problem" in cue:
            yield cue | {"text": " ".join(lines[repeated:])}


def _repeated_lines(before: list[str], lines: list[str]) -> int:
    """How many of a cue's first lines are the last of the cue before."""
    most = min(len(before), len(lines), 5)
    return next((count for count in range(most, 0, -1) if before[-count:] == lines[:count]), 0)


def _is_rolling(texts: list[list[str]], repeats: list[int]) -> bool:
    """Automatic captions keep a line on the screen while the next is spoken. A chorus repeats whole cues instead."""
    carried_over = sum(0 < repeated < len(lines) for lines, repeated in zip(texts, repeats, strict=False))
    return carried_over > 0 and 4 * carried_over >= len(texts)


def _cues(path: Path) -> Iterator[Record]:
    for number, block in _blocks(path):
        timed = [(at, times) for at, line in enumerate(block) if (times := _TIMES.match(line))]
        if not timed:
            yield {"line": number, "problem": "subtitle without times"}
        # Cues that lack the blank line between them share a block.
        for (at, times), end in zip(timed, [*(at for at, _ in timed[1:]), len(block)], strict=False):
            has_counter = end < len(block) and block[end - 1].strip().isdecimal()
            text = "\n".join(block[at + 1 : end - has_counter])
            voice = _VOICE.search(text)
            lines = (" ".join(line.split()) for line in html.unescape(_MARKUP.sub("", text)).split("\n"))
            yield {
                "line": number + at,
                "start": times[1],
                "end": times[2],
                "speaker": voice[1] if voice else None,
                "lines": list(filter(None, lines)),
            }


def _blocks(path: Path) -> list[tuple[int, list[str]]]:
    blocks: list[tuple[int, list[str]]] = []
    for number, block in paragraphs(path):
        if block[0].startswith(("WEBVTT", "NOTE", "STYLE", "REGION")):
            continue
        # A cue's first line may be blank, as in the first of rolling captions.
        if blocks and _TIMES.match(blocks[-1][1][-1]) and not any(map(_TIMES.match, block)):
            blocks[-1][1].extend(block)
        else:
            blocks.append((number, block))
    return blocks
