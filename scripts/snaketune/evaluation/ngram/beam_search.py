"""CTC prefix beam search with an n-gram model. MLflow stores this file with a champion, so it imports no snaketune.

KenLM holds the model and answers the queries. A transcript's score is the log of its probability summed over all
alignments, plus what `Weights` adds for each word.
"""

import json
import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import dropwhile, takewhile
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

FOLDER = "ngram"
"""It lies within a `model/`."""
ARPA_FILE, SETTINGS_FILE = "model.arpa", "search.json"
FORMAT_VERSION = 1
SPACE_TOKEN = "|"
"""What a model of characters calls the space."""
MARKERS = ("<unk>", "<s>", "</s>")
SYMBOLS_PER_FRAME = 16

_LN_10 = math.log(10)
_LEAST_UNKNOWN = -9 * _LN_10  # A closed vocabulary gives <unk> 1e-100, which would leave no way to write a name.
_CACHED_PREFIXES = 1 << 18


class Weights(NamedTuple):
    language_model: float
    """Multiplies the natural logarithm of each word's probability."""
    word_bonus: float
    """Added for each word."""
    unknown_penalty: float
    """Taken off for each character of a word that the model lacks. Without it, words would run together."""


class Pruning(NamedTuple):
    beams: int = 48
    least_symbol: float = 1e-3
    """A symbol is not tried in a frame where it is less likely than this, relative to the likeliest."""
    least_beam: float = 1e-5
    """A beam is dropped likewise."""


class Hypothesis(NamedTuple):
    text: str
    score: float
    symbols: list[tuple[str, int]]
    """Each symbol comes with its frame, if the search was timed."""


def likeliest_symbols(log_probs: NDArray) -> tuple[NDArray, NDArray]:
    """Gives the ids and log-probabilities of each frame's best symbols, best first, as (frames, symbols) arrays."""
    ids = np.argsort(-log_probs, axis=1, kind="stable")[:, :SYMBOLS_PER_FRAME]
    return ids.astype(np.int32), np.take_along_axis(log_probs, ids, axis=1).astype(np.float32)


def read_unigrams(arpa: Path) -> Iterator[tuple[str, float]]:
    """Gives the words of a model, with the natural logarithms of their probabilities."""
    with arpa.open("rb") as file:
        section = dropwhile(lambda line: line.strip() != b"\\1-grams:", file)
        next(section, None)
        for line in takewhile(lambda line: not line.startswith(b"\\"), section):
            if (cells := line.split()) and (word := cells[1].decode()) not in MARKERS:
                yield word, float(cells[0]) * _LN_10


def load_kenlm(arpa: Path) -> Any:
    import kenlm

    config = kenlm.Config()
    config.show_progress, config.arpa_complain = False, kenlm.ARPALoadComplain.NONE
    return kenlm.Model(str(arpa), config)


def in_case_of(symbols: Sequence[str]) -> Callable[[str], str]:
    """Writes a word in capitals, or without any, if the symbols are."""
    letters = "".join(symbols)
    return str.upper if letters.isupper() else str.lower if letters.islower() else str


class NgramModel:
    """An ARPA file, asked by the spellings that a CTC head can write."""

    def __init__(self, arpa: Path, symbols: Sequence[str], by_character: bool) -> None:
        """`symbols` has the text of each row of the head: " " between words, and "" for the blank and any marker."""
        import kenlm

        self.symbols, self.by_character = list(symbols), by_character
        self._kenlm, self._new_state = load_kenlm(arpa), kenlm.State
        self.start = kenlm.State()
        self._kenlm.BeginSentenceWrite(self.start)
        self._words: dict[str, list[str]] = {}
        unigrams: dict[str, float] = {}
        spell = in_case_of(symbols)
        for word, score in read_unigrams(arpa):
            spelling = " " if by_character and word == SPACE_TOKEN else spell(word)
            self._words.setdefault(spelling, []).append(word)
            unigrams[spelling] = max(score, unigrams.get(spelling, -math.inf))
        self._spellings = sorted(unigrams)
        self._unigrams = np.array([unigrams[spelling] for spelling in self._spellings])
        self.unknown = max(self._kenlm.score(MARKERS[0], bos=False, eos=False) * _LN_10, _LEAST_UNKNOWN)
        self.best_completion = lru_cache(_CACHED_PREFIXES)(self._best_completion)

    def knows(self, spelling: str) -> bool:
        return spelling in self._words

    def advance(self, state: Any, spelling: str) -> tuple[float, Any]:
        """Gives a word's log-probability, and the state after it. Of "Die" and "die" the likelier counts."""
        if spelling in self._words:
            return max((self._score(state, word) for word in self._words[spelling]), key=itemgetter(0))
        score, after = self._score(state, MARKERS[0])
        return max(score, _LEAST_UNKNOWN), after

    def end(self, state: Any) -> float:
        return self._score(state, MARKERS[2])[0]

    def _score(self, state: Any, word: str) -> tuple[float, Any]:
        after = self._new_state()
        return self._kenlm.BaseScore(state, word, after) * _LN_10, after

    def _best_completion(self, prefix: str) -> float | None:
        """Gives the unigram score of the likeliest word that starts so."""
        first, last = (bisect_left(self._spellings, bound) for bound in (prefix, prefix + "\U0010ffff"))
        return float(self._unigrams[first:last].max()) if first < last else None


class _Prefix:
    """The start of a transcript. It holds no parent, so what has left the beam is freed."""

    __slots__ = ("children", "estimate", "last", "state", "symbols", "word")

    def __init__(self, symbols: tuple, state: Any, word: str, estimate: float) -> None:
        self.symbols = symbols
        """Nested: those before, the last, and its frame."""
        self.last: str = symbols[1]
        self.state = state
        """KenLM's state after the finished words."""
        self.word = word
        """The unfinished word."""
        self.estimate = estimate
        """What that word is expected to score, so that a prefix which leads to no word leaves the beam early."""
        self.children: dict[str, tuple[_Prefix, float]] = {}

    def spelled(self) -> list[tuple[str, int]]:
        """Gives each symbol with its frame, less a space at the end."""
        found, nested = [], self.symbols
        while nested[0]:
            nested, symbol, frame = nested
            found.append((symbol, frame))
        return found[self.last == " " :][::-1]


Beams = dict[_Prefix, tuple[float, float]]
"""The weight of each prefix's alignments that end in a blank, and of those that end in its last symbol."""


def _note_frame(beams: Beams, symbols: dict[str, float], frame: int) -> None:
    """A symbol dates from the last frame at which its new alignments outweighed all earlier ones."""
    for prefix, (after_blank, after_symbol) in beams.items():
        for symbol in symbols.keys() & prefix.children.keys():
            child, gain = prefix.children[symbol]
            before = after_blank if symbol == prefix.last else after_blank + after_symbol
            if before * symbols[symbol] * gain > sum(beams.get(child, ())):
                child.symbols = (prefix.symbols, symbol, frame)


class BeamSearch:
    def __init__(self, model: NgramModel, weights: Weights, pruning: Pruning | None = None) -> None:
        self.model, self.weights, self.pruning = model, weights, pruning or Pruning()

    @classmethod
    def load(cls, folder: Path) -> "BeamSearch":
        settings = json.loads((folder / SETTINGS_FILE).read_text(encoding="utf-8"))
        if settings["format"] > FORMAT_VERSION:
            raise ValueError(f"{folder} was written by a newer snaketune. Upgrade to read it.")
        model = NgramModel(folder / ARPA_FILE, settings["symbols"], settings["by_character"])
        return cls(model, Weights(**settings["weights"]), Pruning(**settings["pruning"]))

    def settings(self) -> dict[str, Any]:
        """Gives what `load` reads."""
        return {
            "format": FORMAT_VERSION,
            "weights": self.weights._asdict(),
            "pruning": self.pruning._asdict(),
            "by_character": self.model.by_character,
            "symbols": self.model.symbols,
        }

    def __call__(self, log_probs: NDArray) -> list[tuple[int, int]]:
        """Decodes (frames, symbols) log-probabilities to labels, each with its frame, for the transcriber."""
        ids = {symbol: id_ for id_, symbol in enumerate(self.model.symbols)}
        best = self.hypotheses(*likeliest_symbols(log_probs), timed=True)[0]
        return [(ids[symbol], frame) for symbol, frame in best.symbols]

    def hypotheses(self, ids: NDArray, log_probs: NDArray, timed: bool = False) -> list[Hypothesis]:
        """Gives all that are left in the beam, best first, from the `likeliest_symbols` of a clip."""
        # Plain probabilities are quicker to add than logarithms. Each frame rescales them, and `scale` keeps count.
        beams: Beams = {_Prefix(((), " ", 0), self.model.start, "", 0.0): (1.0, 0.0)}
        scale = float(log_probs[:, 0].sum(dtype=np.float64))
        for frame, (blank, symbols) in enumerate(self._frames(ids, log_probs)):
            in_blank, in_symbol = self._step(beams, blank, symbols)
            if timed:
                _note_frame(beams, symbols, frame)
            beams, best = self._pruned(in_blank, in_symbol)
            scale += math.log(best)
        return self._finished(beams, scale)

    def _finished(self, beams: Beams, scale: float) -> list[Hypothesis]:
        found: dict[str, Hypothesis] = {}
        for prefix, weights in beams.items():
            finished, gain = self._child(prefix, " ") if prefix.word else (prefix, 1.0)
            score = scale + math.log(sum(weights) * gain) + self.weights.language_model * self.model.end(finished.state)
            text = "".join(symbol for symbol, _ in prefix.spelled())
            same = found.get(text, Hypothesis(text, -math.inf, prefix.spelled()))
            found[text] = same._replace(score=float(np.logaddexp(same.score, score)))
        return sorted(found.values(), key=lambda hypothesis: -hypothesis.score)

    def _frames(self, ids: NDArray, log_probs: NDArray) -> Iterator[tuple[float, dict[str, float]]]:
        """Gives the blank's weight and the other symbols', best first, relative to the frame's likeliest."""
        relative = np.exp(log_probs.astype(np.float64) - log_probs[:, :1])
        counts = (relative >= self.pruning.least_symbol).sum(axis=1)
        for row, weights, count in zip(ids.tolist(), relative.tolist(), counts.tolist(), strict=True):
            symbols: dict[str, float] = defaultdict(float)
            for id_, weight in zip(row[:count], weights, strict=False):
                symbols[self.model.symbols[id_]] += weight
            yield symbols.pop("", 0.0), symbols

    def _step(
        self, beams: Beams, blank: float, symbols: dict[str, float]
    ) -> tuple[dict[_Prefix, float], dict[_Prefix, float]]:
        in_blank: dict[_Prefix, float] = {}
        in_symbol: dict[_Prefix, float] = defaultdict(float)
        least = self.pruning.least_beam
        for prefix, (after_blank, after_symbol) in beams.items():
            total, last, children = after_blank + after_symbol, prefix.last, prefix.children
            in_blank[prefix] = total * blank
            # A second space changes nothing, even after a blank.
            in_symbol[prefix] += (total if last == " " else after_symbol) * symbols.get(last, 0.0)
            for symbol, weight in symbols.items():
                if total * weight < least:
                    break
                if symbol != last or (after_blank and last != " "):
                    child, gain = children.get(symbol) or self._child(prefix, symbol)
                    in_symbol[child] += (after_blank if symbol == last else total) * weight * gain
        return in_blank, in_symbol

    def _pruned(self, in_blank: dict[_Prefix, float], in_symbol: dict[_Prefix, float]) -> tuple[Beams, float]:
        totals = [(weight + in_blank.get(prefix, 0.0), prefix) for prefix, weight in in_symbol.items()]
        totals.sort(key=itemgetter(0), reverse=True)
        best, is_full = totals[0][0], len(totals) > self.pruning.beams
        beams: Beams = {}
        futures = set()
        for total, prefix in totals:
            if total <= best * self.pruning.least_beam or len(beams) == self.pruning.beams:
                break
            # Prefixes that differ only in words which the model no longer sees would crowd out all others.
            if is_full:
                if (future := (prefix.state, prefix.word, prefix.last)) in futures:
                    continue
                futures.add(future)
            beams[prefix] = in_blank.get(prefix, 0.0) / best, in_symbol[prefix] / best
        return beams, best

    def _child(self, prefix: _Prefix, symbol: str) -> tuple[_Prefix, float]:
        """Gives the prefix with one more symbol, and the factor by which the model changes its weight."""
        symbols, model = (prefix.symbols, symbol, 0), self.model
        if not model.by_character and symbol != " ":
            child = _Prefix(symbols, prefix.state, prefix.word + symbol, self._estimate(prefix.word + symbol))
            score = child.estimate
        elif model.by_character and symbol == " " and not model.knows(" "):
            child, score = _Prefix(symbols, prefix.state, "", 0.0), 0.0
        else:
            word = prefix.word or symbol
            log_prob, state = model.advance(prefix.state, word)
            child, score = _Prefix(symbols, state, "", 0.0), self._weighted(log_prob, "" if model.knows(word) else word)
        prefix.children[symbol] = found = child, math.exp(score - prefix.estimate)
        return found

    def _estimate(self, start: str) -> float:
        as_unknown, known = self._weighted(self.model.unknown, start), self.model.best_completion(start)
        return as_unknown if known is None else max(as_unknown, self._weighted(known, ""))

    def _weighted(self, log_prob: float, unknown: str) -> float:
        weights = self.weights
        return weights.language_model * log_prob + weights.word_bonus - weights.unknown_penalty * len(unknown)
