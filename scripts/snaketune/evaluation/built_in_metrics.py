"""The metrics that `evaluate.metrics` knows by name. Each scores one answer from 0 to 1."""

import json
import string
import unicodedata
from collections import Counter
from collections.abc import Iterator
from functools import cache
from types import SimpleNamespace
from typing import Any

import regex

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_WORD = regex.compile(rf"[{_UNSPACED}]|(?:(?![{_UNSPACED}])[\p{{L}}\p{{M}}\p{{N}}])+")
_NUMBER = regex.compile(r"((?<![\w,])(?:-\d+(?:\.\d+)?|\d+\.\d+))")
_ARTICLES = {"a", "an", "the"}
_PUNCTUATION = regex.compile(rf"[\p{{P}}{regex.escape(string.punctuation)}]")


def chrf(reference: str, hypothesis: str) -> float:
    from sacrebleu import sentence_chrf

    return min(sentence_chrf(hypothesis, [reference]).score / 100, 1.0)


def rouge_l(reference: str, hypothesis: str) -> float:
    return _rouge().score(reference, hypothesis)["rougeL"].fmeasure


def token_f1(reference: str, hypothesis: str) -> float:
    """Scores as SQuAD does (Rajpurkar et al. 2016), without case, punctuation and English articles.

    But a number keeps its sign and point, and an answer such as "A" counts as a word.
    """
    wanted, given = (
        [word for part in _NUMBER.split(text) for word in ([part] if _NUMBER.fullmatch(part) else _plain_words(part))]
        for text in (reference, hypothesis)
    )
    ignored = _ARTICLES if set(wanted) - _ARTICLES else set()
    right, found = (Counter(word for word in words if word not in ignored) for words in (wanted, given))
    if not right:
        return float(reference.strip() == hypothesis.strip())
    return 2 * (right & found).total() / (right + found).total()


def _plain_words(text: str) -> list[str]:
    return _words(_PUNCTUATION.sub("", text))


def json_fields(reference: str, hypothesis: str) -> float:
    """Gives the share of the reference's fields that the answer has right. A list is one field."""
    try:
        wanted = dict(_fields(json.loads(reference)))
    except ValueError:
        raise ValueError(f"the reference is not JSON: {reference[:60]}") from None
    try:
        given = dict(_fields(json.loads(hypothesis)))
    except (ValueError, RecursionError):
        return 0.0
    return sum(path in given and _are_equal(given[path], value) for path, value in wanted.items()) / len(wanted)


@cache
def _rouge() -> Any:
    from rouge_score.rouge_scorer import RougeScorer

    # Its own tokenizer drops all but ASCII, which scores Russian 0. On ASCII the two agree.
    return RougeScorer(["rougeL"], tokenizer=SimpleNamespace(tokenize=_words))


def _words(text: str) -> list[str]:
    return _WORD.findall(unicodedata.normalize("NFC", text.lower()))


def _fields(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    if isinstance(value, dict) and value:
        for key, inner in value.items():
            yield from _fields(inner, (*path, key))
    else:
        yield path, value


def _are_equal(one: Any, other: Any) -> bool:
    return one == other and isinstance(one, bool) == isinstance(other, bool)  # Python has True == 1.
