"""Keeping transformers from reading attention masks and positions back from the device."""

from collections.abc import Iterator
from contextlib import contextmanager

from transformers import masking_utils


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
