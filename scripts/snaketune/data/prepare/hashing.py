"""A 64-bit hash for each row of an Arrow column."""

from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

Hashes = NDArray[np.uint64]
_CELLS_AT_ONCE = 1024


def one_array(cells: pa.Array | pa.ChunkedArray) -> pa.Array:
    if isinstance(cells, pa.ChunkedArray):
        return cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()
    return cells


def hash_cells(cells: pa.Array | pa.ChunkedArray) -> Hashes:
    """Hashes strings, or lists of int32. A null is 0."""
    cells = one_array(cells)
    if cells.null_count == len(cells):
        return np.zeros(len(cells), np.uint64)
    offsets = np.frombuffer(cells.buffers()[1], np.int32, len(cells) + 1, 4 * cells.offset).astype(np.int64)
    if pa.types.is_list(cells.type):
        buffer, offsets = cells.values.buffers()[1], 4 * (offsets + cells.values.offset)
    else:
        buffer = cells.buffers()[2]
    # Arrow cuts the bytes apart in half the time that Python takes, if so few at once that their memory is reused.
    raw = pa.Array.from_buffers(pa.large_binary(), len(cells), [None, *map(pa.py_buffer, (offsets, buffer or b""))])
    runs = (raw[at : at + _CELLS_AT_ONCE].to_numpy(zero_copy_only=False) for at in range(0, len(raw), _CELLS_AT_ONCE))
    hashes = np.fromiter(map(xxh3_64_intdigest, chain.from_iterable(runs)), np.uint64, len(cells))
    hashes[cells.is_null().to_numpy(zero_copy_only=False)] = 0
    return hashes


def hash_names(cells: pa.Array | pa.ChunkedArray) -> Hashes:
    """Hashes them without the spaces around them. A blank or a null is 0."""
    cells = pc.utf8_trim_whitespace(cells)
    return np.where(pc.equal(cells, "").fill_null(True), np.uint64(0), hash_cells(cells))


def hash_texts(texts: pa.Array) -> tuple[Hashes, Hashes]:
    """Hashes each text whatever its Unicode form, and again without case, spaces and punctuation."""
    canonical = pc.utf8_normalize(texts, "NFD")
    letters = pc.replace_substring_regex(pc.utf8_lower(canonical), r"[\pP\pZ\s]+", "")
    return hash_cells(canonical), hash_cells(letters)
