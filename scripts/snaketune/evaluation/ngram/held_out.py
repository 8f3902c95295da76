"""Telling whether a sentence of the language model's text gives away a validation or test transcript."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

Tokens = tuple[str, ...]


class HeldOut:
    """A sentence matches if it is a transcript, holds all of one of `shortest` tokens, or twice as many in a row.

    So a transcript is also found where it was cut from a book at a pause, or edited a little.
    """

    def __init__(self, transcripts: Iterable[Sequence[str]], shortest: int) -> None:
        self._shortest = shortest
        self._whole = set(map(tuple, transcripts))
        self._runs: dict[Tokens, set[Tokens]] = defaultdict(set)
        """By their first tokens."""
        for tokens in self._whole:
            for start in range(max(len(tokens) - 2 * shortest, 0) + 1):
                self._runs[tokens[start : start + shortest]].add(tokens[start : start + 2 * shortest])

    def matches(self, sentence: Sequence[str]) -> bool:
        tokens = tuple(sentence)
        openings = zip(*(tokens[shift:] for shift in range(self._shortest)), strict=False)
        return tokens in self._whole or any(
            tokens[start : start + len(run)] == run
            for start, opening in enumerate(openings)
            for run in self._runs.get(opening, ())
        )
