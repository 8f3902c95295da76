"""Errors that are a convention of spelling, not a mishearing."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import regex

from snaketune.report.analysis.transcripts import Stretch

_MANY = 0.1
_EXAMPLES = 3
_MARK = regex.compile(r"\p{Mn}")
# In the scripts of India and Southeast Asia, marks are the vowels themselves.
_OPTIONAL_MARKS = regex.compile(r"[\p{Latin}\p{Greek}\p{Cyrillic}\p{Arabic}\p{Hebrew}\p{Syriac}]")
_SPELLED_OUT = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue", "ß": "ss", "æ": "ae", "œ": "oe", "ø": "oe", "å": "aa"})


@dataclass(frozen=True)
class Convention:
    name: str
    share: float
    """Its share of all errors."""
    examples: list[tuple[str, str]]
    """The commonest pairs of reference and hypothesis."""


def conventions(wrong: Iterable[Stretch], by_word: bool) -> list[Convention]:
    """Finds the conventions that cause many of the errors, the largest first."""
    found: dict[str, Counter[tuple[str, str]]] = {name: Counter() for name in _KINDS}
    total = 0
    for stretch in wrong:
        total += stretch.errors
        for said, heard, errors in _pairs(stretch, by_word):
            if name := next((name for name, explains in _KINDS.items() if explains(said, heard)), None):
                found[name][said, heard] += errors
    return [
        Convention(name, pairs.total() / total, [pair for pair, _ in pairs.most_common(_EXAMPLES)])
        for name, pairs in sorted(found.items(), key=lambda item: -item[1].total())
        if pairs.total() >= max(_MANY * total, 2)
    ]


def _pairs(stretch: Stretch, by_word: bool) -> Iterator[tuple[str, str, int]]:
    said, heard = (text.split() if by_word else text for text in (stretch.said, stretch.heard))
    if len(said) == len(heard):
        yield from ((left, right, 1) for left, right in zip(said, heard, strict=True))
    else:
        yield stretch.said, stretch.heard, stretch.errors


def _equal_after(change: Callable[[str], str]) -> Callable[[str, str], bool]:
    return lambda said, heard: change(said) == change(heard)


def _without_marks(text: str) -> str:
    return _MARK.sub("", unicodedata.normalize("NFD", text)) if _OPTIONAL_MARKS.search(text) else text


def _simplified_and_traditional(said: str, heard: str) -> bool:
    """Each has a national character set, so no table of pairs is needed."""

    def sets(text: str) -> tuple[bool, ...]:
        return tuple(text.encode(name, "ignore").decode(name) == text for name in ("gb2312", "big5"))

    return _script(said) == _script(heard) == "CJK" and {sets(said), sets(heard)} == {(True, False), (False, True)}


def _script(text: str) -> str:
    return next((unicodedata.name(char, "").partition(" ")[0] for char in text if char.isalpha()), "")


_KINDS: dict[str, Callable[[str, str], bool]] = {
    "spaces, hyphens and apostrophes": _equal_after(lambda text: text.replace(" ", "").replace("'", "")),
    "letters such as ß or ä spelled out": _equal_after(lambda text: text.translate(_SPELLED_OUT)),
    "diacritics and vowel marks": _equal_after(_without_marks),
    "simplified against traditional characters": _simplified_and_traditional,
    "one script against another": lambda said, heard: len({_script(said), _script(heard)} - {""}) == 2,
}
