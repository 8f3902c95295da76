"""`splits.csv`: the part that each row of a prepared corpus is in. `data.splits` holds a study to such a file."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import csv

from snaketune.store.rows import Rows, without_formulas
from snaketune.utils.errors import UserError
from snaketune.utils.files import atomically, read_json
from snaketune.workflow.paths import ExperimentPaths

UNUSED = "unused"
"""The split of a held-out group's rows that were beyond `test_size` or `validation_size`."""
_SCHEMA = pa.schema({"id": "string", "split": "string", "order": "int64", "batch": "int64", "key": "string"})
_ROWS_AT_ONCE = 1 << 16


def write_splits(paths: ExperimentPaths, target: Path) -> None:
    """Writes each part in the corpus's own order, which is quick to read. The last batch ends the file."""
    facts, rows = read_json(paths.corpus_facts), Rows(paths.corpus / "rows.arrow")
    keys = rows.column("key")
    with atomically(target) as draft, draft.open("wb") as file:
        file.write(",".join(_SCHEMA.names).encode() + b"\n")
        with csv.CSVWriter(file, _SCHEMA, write_options=csv.WriteOptions(include_header=False)) as writer:
            for split, positions, before, batch in _runs(paths, facts):
                ascending = np.argsort(positions)
                for start in range(0, len(positions), _ROWS_AT_ONCE):
                    at = ascending[start : start + _ROWS_AT_ONCE]
                    ids = without_formulas(rows.take(positions[at], [facts["id_column"]]).column(0))
                    places = [before + at + 1, np.full(len(at), batch)] if batch else [pa.nulls(len(at), "int64")] * 2
                    cells = [ids, pa.repeat(split, len(at)), *places, _in_hex(keys[positions[at]])]
                    writer.write_table(pa.table(cells, schema=_SCHEMA))


def _runs(paths: ExperimentPaths, facts: dict) -> Iterator[tuple[str, NDArray, int, int]]:
    """Yields a split, positions in the corpus, and for training rows how many come before them and their batch."""
    for name in facts["splits"]:
        if name.startswith(("test", "validation")):
            yield name, np.load(paths.corpus / f"{name}.npy"), 0, 0
    dropped = Rows(paths.corpus / "dropped.arrow")
    surplus = pa.array([f"beyond {name}_size" for name in facts["carved"]], pa.string())
    for batch in dropped.batches:
        yield UNUSED, batch.filter(pc.is_in(batch["reason"], surplus))["position"].to_numpy(), 0, 0
    train = np.load(paths.corpus / "train.npy")
    ends = facts.get("batches", [len(train)])
    for number, (start, end) in enumerate(zip([0, *ends], ends, strict=False), 1):
        yield "train", train[start:end], start, number


def read_splits(path: Path) -> pa.Table:
    """Gives all five columns, though a file needs only `id` and `split`. A key that cannot be read is 0."""
    options = csv.ConvertOptions(column_types=_SCHEMA, include_columns=_SCHEMA.names, include_missing_columns=True)
    try:
        table = csv.read_csv(path, parse_options=csv.ParseOptions(newlines_in_values=True), convert_options=options)
    except (pa.ArrowInvalid, OSError) as error:
        raise UserError(f"{path} cannot be read as a table of splits: {str(error)[:200]}") from None
    if not len(table) or table["id"].null_count or table["split"].null_count:
        raise UserError(f"{path} needs rows, and the columns id and split, as data/splits.csv has them.")
    digits = pc.if_else(pc.match_substring_regex(table["key"], "^[0-9a-f]{16}$").fill_null(False), table["key"], "0")
    keys = pc.binary_join_element_wise("0x", digits, "").cast(pa.uint64())
    return table.drop_columns("key").append_column("key", keys)


def _in_hex(keys: NDArray) -> pa.Array:
    """A spreadsheet would round them as decimal numbers."""
    digits, offsets = keys.astype(">u8").tobytes().hex().encode(), np.arange(len(keys) + 1, dtype=np.int32) * 16
    return pa.StringArray.from_buffers(len(keys), pa.py_buffer(offsets), pa.py_buffer(digits))
