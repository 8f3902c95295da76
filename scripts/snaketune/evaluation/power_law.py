"""Least squares for error = floor + scale * size ** -exponent, for many curves at once."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_EXPONENTS = np.geomspace(0.01, 2, 96)


class PowerLaws(NamedTuple):
    """An entry a curve."""

    floor: NDArray
    scale: NDArray
    exponent: NDArray

    def at(self, sizes: NDArray) -> NDArray:
        """A row a curve and a column a size."""
        return self.floor[:, None] + self.scale[:, None] * sizes ** -self.exponent[:, None]


def fit_power_laws(sizes: NDArray, errors: NDArray, weights: NDArray) -> PowerLaws:
    """`errors` has a row a curve. Neither floor nor scale is negative.

    For a given exponent the problem is linear, so every exponent of a grid is solved exactly. That has no
    starting point to depend on, and cannot fail to converge.
    """
    weights = weights / weights.sum()
    basis = sizes ** -_EXPONENTS[:, None]
    basis_mean, basis_square = basis @ weights, basis**2 @ weights
    error_mean, product = (errors @ weights)[:, None], (errors * weights) @ basis.T
    scale = np.maximum((product - error_mean * basis_mean) / (basis_square - basis_mean**2), 0)
    floor = error_mean - scale * basis_mean
    scale = np.where(floor < 0, product / basis_square, scale)
    floor = np.maximum(floor, 0)
    explained = floor * error_mean + scale * product
    best = np.arange(len(errors)), explained.argmax(axis=1)
    return PowerLaws(floor[best], scale[best], _EXPONENTS[best[1]])
