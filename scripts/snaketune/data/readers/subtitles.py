"""The cues of SRT and WebVTT files, with the words that are spoken in each and the time that they take."""

import html
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import regex

from snaketune.config.languages import SCRIPTS, language_code, script_of
from snaketune.data.readers.plain import paragraphs
from snaketune.data.readers.reading import Reading
from snaketune.data.readers.records import Cue
from snaketune.data.readers.times import seconds_in
from snaketune.utils.errors import UserError

RUBY_READING = re.compile(r"<(rt|rp)\b[^<>]*>[^<>]*(</\1>)?")
_TIMES = re.compile(r"\s*(\S+?)\s*-->\s*(\S+)")
_VOICE = re.compile(r"<v(?:\.[\w.]+)? ([^<>]+)>")
_MARKUP = re.compile(r"</?[a-zA-Z\d][^<>]*>|\{\\[^{}]*\}")
_LETTERS = regex.compile(
    "|".join(rf"(?P<{name}>\p{{{name}}}+)" for name in SCRIPTS).replace(r"\p{Han}", r"[\p{Han}\p{Hira}\p{Kana}]")
)
_CUES_FOR_WORDS = 20


def read_subtitles(path: Path, reading: Reading) -> list[Cue]:
    cues = list(_cues(path, reading))
    if reading.checks("repeated_cues"):
        cues = _without_overlap(_without_rolling(cues, reading), reading)
    return _without_translation(cues, path, reading) if reading.checks("annotations") else cues


def _without_rolling(cues: list[Cue], reading: Reading) -> list[Cue]:
    """Automatic captions keep a line on the screen while the next is spoken. A chorus repeats whole cues instead."""
    repeats = [0, *(_repeated_lines(before.lines, cue.lines) for before, cue in pairwise(cues))]
    carried_over = sum(0 < repeated < len(cue.lines) for cue, repeated in zip(cues, repeats, strict=False))
    if not carried_over or 4 * carried_over < len(cues):
        return cues
    reading.note("Some subtitles are rolling captions. Each line was read once, where it first appears.")
    shortened = (replace(cue, lines=cue.lines[repeated:]) for cue, repeated in zip(cues, repeats, strict=True))
    return [cue for cue in shortened if cue.lines or cue.problem]


def _repeated_lines(before: list[str], lines: list[str]) -> int:
    """How many of a cue's first lines are the last of the cue before."""
    most = min(len(before), len(lines), 5)
    return next((count for count in range(most, 0, -1) if before[-count:] == lines[:count]), 0)


def _without_overlap(cues: list[Cue], reading: Reading) -> list[Cue]:
    """Other automatic captions stay on the screen beside the next cue. People talk at once only now and then."""
    overlaps = [
        cue.start < after.start < cue.end - 0.1 and cue.speaker == after.speaker for cue, after in pairwise(cues)
    ]
    if 2 * sum(overlaps) <= len(overlaps):
        return cues
    reading.note("Some subtitles stay on the screen while the next are spoken. Each was ended where the next starts.")
    pairs = zip(pairwise(cues), overlaps, strict=True)
    return [*(replace(cue, end=after.start) if overlap else cue for (cue, after), overlap in pairs), cues[-1]]


def _without_translation(cues: list[Cue], path: Path, reading: Reading) -> list[Cue]:
    scripts = [list(map(_script, cue.lines)) for cue in cues]
    bilingual = [pair for own in scripts if len(pair := set(own) - {None}) > 1]
    skip = "If all of it is spoken, set data.skip_checks: [annotations]."
    if 2 * len(bilingual) <= len(cues):
        if _lines_share_no_words(cues):
            raise UserError(
                f"In {path}, the first and the second lines of the cues seem to be in different languages. Remove "
                f"the translation, or write a reader (docs/data.md). {skip}"
            )
        return cues
    language = reading.finder.data.language or language_code(Path(path.stem).suffix[1:])
    if not language or not any(script_of(language) in pair for pair in bilingual):
        raise UserError(
            f"Most cues of {path} have lines in two scripts, {' and '.join(sorted(map(str, bilingual[0])))}, of which "
            f"one is a translation. Name the spoken language, as in data.language: en. {skip}"
        )
    reading.note("Some subtitles are bilingual. Only the lines in the script of the spoken language were read.")
    spoken = (script_of(language), None)
    return [replace(cue, lines=[line for line in cue.lines if _script(line) in spoken]) for cue in cues]


def _script(line: str) -> str | None:
    """A Chinese line may well quote a Latin name that is longer than its other words."""
    scripts = Counter(found.lastgroup for found in _LETTERS.finditer(line))
    return max(scripts, key=lambda name: scripts[name] * (1 if name == "Latin" else 3), default=None)


def _lines_share_no_words(cues: list[Cue]) -> bool:
    """In one language, the commonest words of the first lines stand in the second lines too."""
    pairs = [cue.lines for cue in cues if len(cue.lines) == 2]
    if len(pairs) < max(_CUES_FOR_WORDS, 0.8 * len(cues)):
        return False
    first, second = (Counter(re.findall(r"\w+", " ".join(lines).lower())) for lines in zip(*pairs, strict=True))
    commonest = [[word for word, count in own.most_common(10) if count > 2] for own in (first, second)]
    shared = sum(word in second for word in commonest[0]) + sum(word in first for word in commonest[1])
    return min(map(len, commonest)) >= 5 and 4 * shared <= sum(map(len, commonest))


def _cues(path: Path, reading: Reading) -> Iterator[Cue]:
    for block in _blocks(path):
        timed = [(at, times) for at, line in enumerate(block) if (times := _TIMES.match(line))]
        if not timed:
            yield Cue(0, 0, [], problem="subtitle without times")
        # Cues that lack the blank line between them share a block.
        for (at, times), last in zip(timed, [*(at for at, _ in timed[1:]), len(block)], strict=False):
            has_counter = last < len(block) and block[last - 1].strip().isdecimal()
            text = "\n".join(block[at + 1 : last - has_counter])
            voice = _VOICE.search(text)
            if RUBY_READING.search(text):
                reading.note("The readings of ruby text were left out of the subtitles.")
            lines = html.unescape(_MARKUP.sub("", RUBY_READING.sub("", text))).split("\n")
            start, end = seconds_in(times[1]), seconds_in(times[2])
            if start is None or end is None:
                yield Cue(0, 0, [], problem="not a time in seconds or h:mm:ss")
            else:
                yield Cue(start, end, [" ".join(line.split()) for line in lines if line.strip()], voice and voice[1])


def _blocks(path: Path) -> list[list[str]]:
    blocks: list[list[str]] = []
    for _, block in paragraphs(path):
        if block[0].startswith(("WEBVTT", "NOTE", "STYLE", "REGION")):
            continue
        # A cue's first line may be blank, as in the first of rolling captions.
        if blocks and _TIMES.match(blocks[-1][-1]) and not any(map(_TIMES.match, block)):
            blocks[-1].extend(block)
        else:
            blocks.append(block)
    return blocks
