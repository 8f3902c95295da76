"""Least squares for error = floor + scale * size ** -exponent, the form in which papers quote a learning curve."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import nnls

_EXPONENTS = np.geomspace(0.01, 2, 96)


class PowerLaw(NamedTuple):
    floor: float
    scale: float
    exponent: float


def fit_power_law(sizes: NDArray, errors: NDArray) -> PowerLaw:
    """Neither floor nor scale is negative. Trainings are taken to scatter with their error, and more at small sizes.

    For a given exponent the problem is linear, so every exponent of a grid is solved exactly. That has no
    starting point to depend on, and cannot fail to converge.
    """
    shares = sizes / sizes.max()
    weights = shares**0.25 / np.maximum(errors, errors.max() / 100 or 1)
    fits = [nnls(np.stack([weights, weights * shares**-exponent], axis=1), weights * errors) for exponent in _EXPONENTS]
    best = np.argmin([misfit for _, misfit in fits])
    (floor, scale), exponent = fits[best][0], _EXPONENTS[best]
    return PowerLaw(float(floor), float(scale * sizes.max() ** exponent), float(exponent))
