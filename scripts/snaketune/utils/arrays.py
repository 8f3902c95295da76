"""Set operations by sorting. numpy's own hash instead, which on millions of values takes fifty times as long."""

import numpy as np
from numpy.typing import NDArray


def distinct(values: NDArray) -> NDArray:
    return np.unique(values, return_counts=True)[0]


def is_among(values: NDArray, others: NDArray) -> NDArray[np.bool_]:
    """Works like `np.isin`, and does not sort the first."""
    if not len(others) or not len(values):
        return np.zeros(len(values), bool)
    known = np.sort(others)
    return known[np.minimum(np.searchsorted(known, values), len(known) - 1)] == values
