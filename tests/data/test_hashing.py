"""Keys and digests are stored, so a faster way to hash or take rows must give what the plain way gives."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from xxhash import xxh3_64_intdigest

from snaketune.data.prepare.hashing import hash_cells
from snaketune.store.rows import Rows, row_writer


@pytest.mark.parametrize("start", [0, 1, 3, 5])
def test_a_cell_is_hashed_by_its_bytes_wherever_it_lies(start, monkeypatch):
    monkeypatch.setattr("snaketune.data.prepare.hashing._CELLS_AT_ONCE", 2)
    texts, ids = ["één", None, "a\0b", "long " * 100, ""], [[7, 300], None, [0], list(range(500)), []]
    of_texts = [0 if text is None else xxh3_64_intdigest(text.encode()) for text in texts]
    of_ids = [0 if row is None else xxh3_64_intdigest(np.array(row, "<i4").tobytes()) for row in ids]
    assert hash_cells(pa.array(texts)[start:]).tolist() == of_texts[start:]
    assert hash_cells(pa.array(ids, pa.list_(pa.int32()))[start:]).tolist() == of_ids[start:]


@pytest.mark.parametrize("wanted", [[0, 1, 1, 4, 5], [4, 0, 5, 0], [3]])
def test_rows_come_in_the_order_asked_for_and_in_one_piece(wanted):
    table = pa.table({"id": list("abcdef")})
    with row_writer(Path("rows.arrow"), table.schema) as writer:
        writer.write_table(table, max_chunksize=2)
    [taken] = Rows(Path("rows.arrow")).take(wanted)["id"].chunks
    assert taken.to_pylist() == ["abcdef"[at] for at in wanted]
