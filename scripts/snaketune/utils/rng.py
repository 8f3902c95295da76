"""Randomness as a function of keys, so that it depends on no order, batch, rank or library version."""

import numpy as np
from numpy.typing import ArrayLike, NDArray


def keyed_bits(*keys: ArrayLike) -> NDArray[np.uint64]:
    """Gives 64 random bits for each combination of the non-negative integer keys, which broadcast."""
    state = np.zeros(1, dtype=np.uint64)
    for key in keys:
        # The SplitMix64 finalizer (Steele, Lea and Flood, 2014).
        state = (state ^ np.asarray(key, dtype=np.uint64)) + np.uint64(0x9E3779B97F4A7C15)
        state ^= state >> np.uint64(30)
        state *= np.uint64(0xBF58476D1CE4E5B9)
        state ^= state >> np.uint64(27)
        state *= np.uint64(0x94D049BB133111EB)
        state ^= state >> np.uint64(31)
    return state


def keyed_uniform(*keys: ArrayLike) -> NDArray[np.float64]:
    """Gives `keyed_bits` as numbers in [0, 1)."""
    return (keyed_bits(*keys) >> np.uint64(11)) * 2.0**-53
