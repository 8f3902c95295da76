"""What `collate` hands to `forward`, and its way to the device."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import masking_utils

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
    """Rounds to a multiple of 8, and from 32 on to one of four sizes in each doubling: at most a quarter more."""
    step = max(8, 1 << max(0, int(length).bit_length() - 3))
    return -(-int(length) // step) * step


def power_of_two(length: int) -> int:
    """Rounds up to a power of two, from 8 on."""
    return max(8, 1 << (int(length) - 1).bit_length())


def padded_targets(targets: NDArray, count: Callable[[int], int]) -> Inputs:
    """Gives the `places` [count] of the targets in the flattened [rows, positions], and the `targets` there.

    Places without a target follow, up to `count` of the number of targets, so that the head sees few shapes.
    """
    is_ignored = targets.ravel() == IGNORED_LABEL
    places = np.argsort(is_ignored, kind="stable")[: count(int((~is_ignored).sum()))]
    return tensors(places=places, targets=targets.ravel()[places])


@contextmanager
def without_mask_inspection() -> Iterator[None]:
    """Each forward pass would make the host wait for the GPU, to learn what `collate` already knows.

    transformers asks whether a mask hides anything, and whether the positions start again within a row. `collate`
    gives a mask only where there is padding, and puts one example into each row.
    """
    before = masking_utils.is_tracing, masking_utils.find_packed_sequence_indices
    masking_utils.is_tracing = lambda tensor=None: True
    masking_utils.find_packed_sequence_indices = lambda position_ids: None
    try:
        yield
    finally:
        masking_utils.is_tracing, masking_utils.find_packed_sequence_indices = before
