"""The figures that the audit gives about a corpus and its parts."""

from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snaketune.data.prepare.corpus import CorpusRows, Positions
from snaketune.data.prepare.splits import Index, Wording
from snaketune.utils.arrays import is_among

RARE_BELOW = 5
_RARE_LISTED = 100
_CHARACTERS_COUNTED = 200_000_000


def lengths(values: NDArray, unit: str) -> dict[str, Any]:
    figures = np.percentile(values, [0, 50, 95, 100]).round(2).tolist() if len(values) else [0.0] * 4
    return {"unit": unit, **dict(zip(("min", "median", "p95", "max"), figures, strict=True))}


def speakers(index: Index, rows: Positions) -> dict[str, Any]:
    known = index.groups["speaker"][rows] if "speaker" in index.groups else np.zeros(0)
    counts = np.unique(known[known != 0], return_counts=True)[1]
    if not len(counts):
        return {"speakers": None, "top_speaker_share": None}
    return {"speakers": len(counts), "top_speaker_share": round(float(counts.max() / len(rows)), 4)}


def overlap(index: Index, parts: dict[str, Positions], wording: Wording | None) -> dict[str, int | None]:
    """How many of test's speakers and sentences training has too."""

    def shared(name: str) -> int:
        trained = index.groups[name][parts["train"]]
        common = trained[is_among(trained, index.groups[name][parts["test"]])]
        return len(np.unique(common[common != 0]))

    sentences = shared(kind := "prompt" if "prompt" in index.groups else "text")
    if sentences and wording:
        hashes, train, test = index.groups[kind], parts["train"], parts["test"]
        suspects = (own[is_among(hashes[own], hashes[other])] for own, other in ((train, test), (test, train)))
        sentences = len(set.intersection(*(set(wording(rows)) for rows in suspects)))
    return {"speakers": shared("speaker") if "speaker" in index.groups else None, "sentences": sentences}


def rare_characters(corpus: CorpusRows, train: Positions) -> dict[str, int]:
    """Counts them in the training text, or if that is huge in the start of its order."""
    sizes = np.cumsum(corpus.rows.column("size")[train], dtype=np.int64)
    counts: Counter[str] = Counter()
    for positions in corpus.batches(np.sort(train[: np.searchsorted(sizes, _CHARACTERS_COUNTED) + 1])):
        text = "".join(corpus.take(positions, ["text"])["text"].to_pylist())
        found = np.bincount(np.frombuffer(text.encode("utf-32-le"), np.uint32))
        counts.update({chr(code): int(found[code]) for code in np.flatnonzero(found)})
    rare = sorted((count, character) for character, count in counts.items() if count < RARE_BELOW)
    return {character: count for count, character in rare[:_RARE_LISTED]}
