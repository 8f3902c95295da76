"""What `collate` hands to `forward`, and its way to the device."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from snaketune.store.rows import IGNORED_LABEL

Inputs = dict[str, Any]
"""Tensors go to the device. Numbers and lists stay on the host."""


def tensors(**arrays: NDArray | None) -> Inputs:
    return {name: torch.from_numpy(np.ascontiguousarray(array)) for name, array in arrays.items() if array is not None}


def to_device(inputs: Inputs, device: torch.device) -> Inputs:
    if device.type == "cpu":
        return inputs
    # A copy from pageable memory would wait for the GPU.
    return {
        name: value.pin_memory().to(device, non_blocking=True) if isinstance(value, torch.Tensor) else value
        for name, value in inputs.items()
    }


def padded(sequences: list[NDArray], filler: float, dtype: type = np.int64, length: int | None = None) -> NDArray:
    matrix: NDArray = np.full((len(sequences), length or max(map(len, sequences))), filler, dtype=dtype)
    for row, sequence in zip(matrix, sequences, strict=True):
        row[: len(sequence)] = sequence
    return matrix


def round_up(length: int) -> int:
    """To a multiple of 8, and from 32 on to one of four sizes in each doubling: at most a quarter more."""
    step = max(8, 1 << max(0, int(length).bit_length() - 3))
    return -(-int(length) // step) * step


def power_of_two(length: int) -> int:
    """The next one, from 8 on."""
    return max(8, 1 << (int(length) - 1).bit_length())


def padded_targets(targets: NDArray, count: Callable[[int], int]) -> Inputs:
    """Gives the `places` of the targets in the flattened matrix, and the `targets` there.

    Places without a target follow, up to `count` of the number of targets, so that the head sees few shapes.
    """
    is_ignored = targets.ravel() == IGNORED_LABEL
    places = np.argsort(is_ignored, kind="stable")[: count(int((~is_ignored).sum()))]
    return tensors(places=places, targets=targets.ravel()[places])
