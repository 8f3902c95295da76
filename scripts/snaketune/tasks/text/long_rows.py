"""Tokenizes a long row in overlapping pieces, since `tokenizers` takes about 250 bytes for each character of a text.

Two pieces are joined only where they agree on a run of tokens, so the ids are those of the whole row.
"""

import re
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from tokenizers import Tokenizer

PIECE = 100_000
"""In characters."""
_OVERLAP_SHARE, _AGREEING_TOKENS = 50, 16
_BETWEEN_WORDS = re.compile(r"(?<=\S) (?=\S)")


class Tokens(NamedTuple):
    ids: list[int]
    ends: ArrayLike
    """Of each token, in characters."""


def cut_at_spaces(texts: list[str], piece: int = PIECE) -> list[str]:
    """Cuts texts for learning a byte-level BPE, which sees the same words in the pieces."""
    pieces = []
    for text in texts:
        start = 0
        while space := _BETWEEN_WORDS.search(text, start + piece):
            pieces.append(text[start : space.start()])
            start = space.start()
        pieces.append(text[start:])
    return pieces


def in_pieces(tokenizer: Tokenizer, text: str, piece: int = PIECE) -> Tokens:
    def tokens_of(start: int, end: int) -> NDArray:
        """Gives a row of id, start and end for each token."""
        encoding = tokenizer.encode(text[start:end], add_special_tokens=False)
        spans = np.array(encoding.offsets, np.int32).reshape(-1, 2) + start
        return np.column_stack([np.array(encoding.ids, np.int32), spans])

    settled, start, end, overlap = [], 0, piece, piece // _OVERLAP_SHARE
    current, first = tokens_of(start, end), 0
    while end < len(text):
        # From the start of a token, so that a run of one letter is cut into the same tokens.
        tail = first + int(np.searchsorted(current[first:, 1], end - overlap))
        restart = int(current[tail, 1]) if tail < len(current) else end - overlap
        following = tokens_of(restart, restart + piece)
        if joint := _agreement(current[tail:], following, before=end - overlap // 2):
            settled.append(current[first : tail + joint[0], ::2].copy())
            current, first, start, end = following, joint[1], restart, restart + piece
        else:
            end += end - start
            current = tokens_of(start, end)
    tokens = np.concatenate([*settled, current[first:, ::2]])
    # One object for each id of the vocabulary, and not for each token.
    return Tokens(np.arange(tokens[:, 0].max(initial=0) + 1).astype(object)[tokens[:, 0]].tolist(), tokens[:, 1])


def _agreement(earlier: NDArray, later: NDArray, before: int) -> tuple[int, int] | None:
    """Finds a place in each after which both have the same tokens. `before` keeps it clear of the earlier one's cut."""
    for place in range(1, len(earlier) - _AGREEING_TOKENS):
        run = earlier[place : place + _AGREEING_TOKENS]
        if run[-1, 2] > before:
            break
        other = int(np.searchsorted(later[:, 1], run[0, 1]))
        if np.array_equal(run, later[other : other + _AGREEING_TOKENS]):
            return place + _AGREEING_TOKENS, other + _AGREEING_TOKENS
    return None
