"""Interpolated modified Kneser-Ney, as KenLM's `lmplz` estimates it. No wheel holds that program."""

from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from snaketune.evaluation.ngram.beam_search import MARKERS
from snaketune.utils.errors import UserError

MAX_TOKENS = 50_000_000
"""Counting is done in memory."""
_START, _END = 1, 2
_FIXED_DISCOUNTS = np.array([0, 0.5, 1, 1.5])
_LINES_AT_ONCE = 1 << 18


@dataclass
class _Ngrams:
    """The n-grams of one length. Each is known by its place in these arrays, and a unigram's place is its word."""

    word: NDArray
    context: NDArray
    """The n-gram without its last word, among the next shorter ones."""
    suffix: NDArray
    """The same without its first word."""
    count: NDArray


def write_arpa(sentences: Iterable[Sequence[str]], order: int, path: Path) -> int:
    """Returns the number of tokens that it learnt from, and writes nothing if there are none."""
    vocabulary, tokens = _numbered(sentences)
    learnt = int(np.count_nonzero(tokens > _END))
    if not learnt:
        return 0
    levels = _count(tokens, len(vocabulary), order)
    probabilities, backoffs = _interpolate(levels)
    words = pa.array(vocabulary)
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.write("\\data\\\n" + "".join(f"ngram {n}={len(level.word)}\n" for n, level in enumerate(levels, 1)))
        for n, level in enumerate(levels, 1):
            file.write(f"\n\\{n}-grams:\n")
            for start in range(0, len(level.word), _LINES_AT_ONCE):
                places = np.arange(start, min(start + _LINES_AT_ONCE, len(level.word)))
                cells = [_log10(probabilities[n - 1][places]), _spelled(levels[:n], places, words)]
                cells += [_log10(backoffs[n][places])] if n < len(levels) else []
                file.write("\n".join(pc.binary_join_element_wise(*cells, "\t").to_pylist()) + "\n")
        file.write("\n\\end\\\n")
    return learnt


def _numbered(sentences: Iterable[Sequence[str]]) -> tuple[list[str], NDArray]:
    numbers = {marker: number for number, marker in enumerate(MARKERS)}
    tokens = array("i")
    for sentence in sentences:
        if words := [numbers.setdefault(word, len(numbers)) for word in sentence if word not in MARKERS]:
            tokens.extend([_START, *words, _END])
        if len(tokens) > MAX_TOKENS:
            raise UserError(
                f"The language model's text has over {MAX_TOKENS:,} tokens. Set evaluate.language_model.max_rows, "
                "or build the model with KenLM's lmplz and give it as `arpa`."
            )
    return list(numbers), np.array(tokens, np.int32)


def _count(tokens: NDArray, words: int, order: int) -> list[_Ngrams]:
    """Below the highest order, an n-gram counts the distinct words before it, unless it starts a sentence."""
    nothing = np.zeros(words, np.int32)
    levels = [_Ngrams(np.arange(words), nothing, nothing, np.zeros(words, np.int64))]
    ending_here = tokens  # The n-gram that ends at each position, or -1 where the sentence is too young.
    for _ in range(order - 1):
        ends = np.flatnonzero((ending_here[:-1] >= 0) & (tokens[1:] != _START)) + 1
        if not len(ends):
            break
        keys = ending_here[ends - 1].astype(np.int64) * words + tokens[ends]
        distinct, places, counts = np.unique(keys, return_inverse=True, return_counts=True)
        suffix = np.empty(len(distinct), np.int32)
        suffix[places] = ending_here[ends]
        shorter = levels[-1]
        preceded = np.bincount(suffix, minlength=len(shorter.count))
        shorter.count = np.where(preceded > 0, preceded, shorter.count)
        levels.append(
            _Ngrams((distinct % words).astype(np.int32), (distinct // words).astype(np.int32), suffix, counts)
        )
        ending_here = np.full(len(tokens), -1, np.int32)
        ending_here[ends] = places
    return levels


def _interpolate(levels: list[_Ngrams]) -> tuple[list[NDArray], list[NDArray]]:
    """Gives each level's probabilities, and the weight that each of its contexts leaves to the level below."""
    below = np.array([1 / (len(levels[0].word) - 1)])  # Even, over all but <s>.
    probabilities, backoffs = [], []
    for level in levels:
        discount = _discounts(level.count)[np.minimum(level.count, 3)]
        total, spared = (np.bincount(level.context, amounts, len(below)) for amounts in (level.count, discount))
        backoff = np.divide(spared, total, out=np.ones(len(below)), where=total > 0)
        below = (level.count - discount) / total[level.context] + backoff[level.context] * below[level.suffix]
        probabilities.append(below)
        backoffs.append(backoff)
    probabilities[0][_START] = 1  # It is never predicted.
    return probabilities, backoffs


def _discounts(counts: NDArray) -> NDArray:
    """Gives Chen and Goodman's discounts for counts of 0, 1, 2 and more. Small or repetitive text has no valid ones."""
    seen = np.bincount(np.minimum(counts, 5), minlength=6)[1:5]
    if not seen[:3].all():
        return _FIXED_DISCOUNTS
    times = np.arange(1, 4)
    discounts = times - (times + 1) * seen[0] / (seen[0] + 2 * seen[1]) * seen[1:] / seen[:3]
    return np.array([0, *discounts]) if (discounts > 0).all() else _FIXED_DISCOUNTS


def _spelled(levels: list[_Ngrams], places: NDArray, words: pa.Array) -> pa.Array:
    columns = []
    for level in reversed(levels):
        columns.append(words.take(level.word[places]))
        places = level.context[places]
    return pc.binary_join_element_wise(*reversed(columns), " ")


def _log10(values: NDArray) -> pa.Array:
    return pa.array(np.minimum(np.log10(values), 0).round(5)).cast(pa.string())
