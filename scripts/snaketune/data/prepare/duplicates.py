"""Finding held-out rows in another guise: clips under another name, and texts in other case and punctuation."""

import json
import unicodedata
from pathlib import Path

import numpy as np
import regex
from xxhash import xxh3_64_intdigest

from snaketune.config.data import ALWAYS
from snaketune.data.prepare.corpus import CorpusRows, Positions, PreparedCorpus
from snaketune.data.prepare.encoding import decoded_clips
from snaketune.data.prepare.hashing import Hashes, hash_texts, one_array
from snaketune.data.prepare.splits import Index
from snaketune.data.readers.conversations import context_of, first_prompt
from snaketune.utils.arrays import is_among

# Signs of arithmetic stay, and so does whatever stands between two digits.
_MERE_PUNCTUATION = regex.compile(
    r"(?<=\d)[\s.,:]+(?=\d)(*SKIP)(*FAIL)|\s|(?![-*/%#&@_\\()\[\]{}])\p{P}|(?<=\p{L}{2})-(?=\p{L})"
)
_COMMAND_CHARACTERS = 20


def wording(corpus: CorpusRows, index: Index, rows: Positions) -> list[str]:
    """Each row's text, or the prompt that it is grouped by, without case and the punctuation of sentences."""
    if "prompt" in index.groups:
        conversations = (json.loads(cell) for cell in corpus.take(rows, ["conversation"])["conversation"].to_pylist())
        is_by_opening = index.groups["prompt"][rows] == index.groups["text"][rows]
        pairs = zip(conversations, is_by_opening, strict=True)
        texts = [(first_prompt if by_opening else context_of)(each["messages"]) for each, by_opening in pairs]
    else:
        texts = [text for batch in corpus.batches(rows) for text in corpus.take(batch, ["text"])["text"].to_pylist()]
    return [_MERE_PUNCTUATION.sub("", unicodedata.normalize("NFC", text.lower())) for text in texts]


def are_commands(corpus: CorpusRows, index: Index) -> bool:
    """Tells whether the clips are many takes of a few transcripts of a word or two, such as digits."""
    own = len(index.key) - len(index.given.get(ALWAYS, ()))  # The fixed corpus is read last.
    _, first = np.unique(index.groups["text"][:own], return_index=True)
    if own < max(6, len(first) ** 2 / 2):
        return False
    texts = corpus.take(np.sort(first), ["text"])["text"].to_pylist()
    return all(len(text.split()) <= 2 and len(text) <= _COMMAND_CHARACTERS for text in texts)


def suspect_sounds(corpus: PreparedCorpus, validation: Positions, test: Positions) -> Hashes:
    """Hashes the audio of the test clips that share a transcript or a file size with validation, as a copy would.

    Validation is encoded beside the test sets, and decoding all of those again would cost many times its own work.
    """
    if not len(validation):
        return np.zeros(0, np.uint64)
    (sentences, sizes), (known_sentences, known_sizes) = _traits(corpus, test), _traits(corpus, validation)
    is_suspect = is_among(sentences, known_sentences) | is_among(sizes, known_sizes[known_sizes > 0])
    decoded = (audio for _, audio in decoded_clips(corpus, test[is_suspect]) if not isinstance(audio, Exception))
    return np.array([xxh3_64_intdigest(audio.tobytes()) for audio in decoded], np.uint64)


def _traits(corpus: PreparedCorpus, positions: Positions) -> tuple[Hashes, Hashes]:
    clips = corpus.take(positions, ["text", "audio"])
    sizes = np.array(list(map(_file_size, clips["audio"].to_pylist())), np.uint64)
    return hash_texts(one_array(clips["text"]))[1], sizes


def _file_size(path: str | None) -> int:
    """Gives 0 for embedded audio, whose exact copies `preprocess` has found already."""
    try:
        return Path(path).stat().st_size if path else 0
    except OSError:
        return 0
