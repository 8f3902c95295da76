"""Several clips in one window. Whisper's encoder costs the same for 3 s of speech as for 30."""

import numpy as np
from numpy.typing import NDArray

LONE_SHARE = 1 / 8
"""Of a step's clips, how many keep a window to themselves, as every clip does when the model is used."""
PACKED_UNTIL = 0.9
"""Share of the run after which nothing is packed."""


def pack(samples: NDArray, tokens: list[int], languages: list[str | None], window: int, room: int) -> NDArray:
    """A window's number for each clip: first fit, in the step's own order, which is random."""
    lone = int(np.ceil(LONE_SHARE * len(samples)))
    groups = np.arange(len(samples))
    used: dict[int, tuple[int, int]] = {}
    for clip in range(lone, len(samples)):
        for group, (used_samples, used_tokens) in used.items():
            fits = used_samples + samples[clip] <= window and used_tokens + tokens[clip] <= room
            if fits and languages[group] == languages[clip]:
                groups[clip] = group
                break
        used_samples, used_tokens = used.get(int(groups[clip]), (0, 0))
        used[int(groups[clip])] = (used_samples + int(samples[clip]), used_tokens + tokens[clip])
    return groups
