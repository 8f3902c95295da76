"""Telling whether a sentence of the language model's text gives away a validation or test transcript."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

Tokens = tuple[str, ...]


@dataclass
class _Sentence:
    tokens: list[str]
    end: int
    """Its place in the whole text."""
    matches: bool


class HeldOut:
    """A sentence matches if it is a transcript, holds all of one of `shortest` tokens, or twice as many in a row.

    So a transcript is also found where it was cut from a book at a pause, or edited a little. Such a run may
    cross the ends of sentences, since books wrap their lines and transcripts lack punctuation.
    """

    def __init__(self, transcripts: Iterable[Sequence[str]], shortest: int) -> None:
        self._shortest = shortest
        self._whole = set(map(tuple, transcripts))
        self._runs: dict[Tokens, set[Tokens]] = defaultdict(set)
        """The runs stand under their first tokens."""
        for tokens in self._whole:
            for start in range(max(len(tokens) - 2 * shortest, 0) + 1):
                self._runs[tokens[start : start + shortest]].add(tokens[start : start + 2 * shortest])

    def marked(
        self, sentences: Iterable[list[str]], plain: Callable[[list[str]], list[str]]
    ) -> Iterator[tuple[list[str], bool]]:
        """Gives each sentence, and whether it matches. `plain` gives the tokens that are compared."""
        reach = 2 * self._shortest - 1
        waiting: deque[_Sentence] = deque()
        recent: Tokens = ()
        place = 0
        for tokens in sentences:
            own = tuple(plain(tokens))
            text, before = recent + own, len(recent)
            waiting.append(_Sentence(tokens, place + len(own), own in self._whole))
            for start, end in self._found(text):
                if end > before:  # The others were seen with the sentence before.
                    for sentence in waiting:
                        sentence.matches |= sentence.end > place - before + start
            recent, place = text[-reach:], place + len(own)
            while waiting and waiting[0].end <= place - reach:
                done = waiting.popleft()
                yield done.tokens, done.matches
        yield from ((sentence.tokens, sentence.matches) for sentence in waiting)

    def _found(self, tokens: Tokens) -> Iterator[tuple[int, int]]:
        openings = zip(*(tokens[shift:] for shift in range(self._shortest)), strict=False)
        for start, opening in enumerate(openings):
            for run in self._runs.get(opening, ()):
                if tokens[start : start + len(run)] == run:
                    yield start, start + len(run)
