"""Which clips of a sample follow each other in a recording."""

from dataclasses import dataclass

import numpy as np
import xxhash
from numpy.typing import NDArray

from snaketune.store.rows import SAMPLE_RATE, Rows

NONE = -1
_LONGEST_GAP = 5 * SAMPLE_RATE
_ROUNDING = SAMPLE_RATE // 50


@dataclass(frozen=True)
class Neighbours:
    """Its arrays are parallel to the sample. A clip is named by its place in that."""

    is_segment: NDArray
    following: NDArray
    preceding: NDArray
    gap: NDArray
    """Samples between a clip and the one that precedes it."""

    @classmethod
    def of(cls, pool: Rows, sample: NDArray) -> "Neighbours":
        clips = pool.take(sample, ["recording", "start", "length"])
        is_segment = clips["recording"].is_valid().to_numpy()
        recording, start, length = (column.fill_null(0).to_numpy() for column in clips.columns)
        # A small sample is repeated beside further rows, and each repetition has chains of its own.
        by_row, copy = np.argsort(sample, kind="stable"), np.empty(len(sample), np.int64)
        copy[by_row] = np.arange(len(sample)) - np.searchsorted(sample[by_row], sample[by_row])
        order = np.lexsort((start, recording, copy))
        order = order[is_segment[order]]
        first, second = order[:-1], order[1:]
        between = np.rint((start[second] - start[first]) * SAMPLE_RATE).astype(np.int64) - length[first]
        # Segments that overlap would repeat audio if one were put after the other.
        are_next = (recording[first] == recording[second]) & (between >= -_ROUNDING) & (between <= _LONGEST_GAP)
        are_next &= copy[first] == copy[second]
        first, second = first[are_next], second[are_next]
        following, preceding, gap = (np.full(len(sample), value, np.int64) for value in (NONE, NONE, 0))
        following[first], preceding[second], gap[second] = second, first, between[are_next].clip(min=0)
        return cls(is_segment, following, preceding, gap)

    @property
    def digest(self) -> str:
        return xxhash.xxh3_64_hexdigest(np.stack([self.is_segment, self.following, self.gap]).tobytes())
