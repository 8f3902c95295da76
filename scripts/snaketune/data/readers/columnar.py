"""Parquet, and the Arrow files of `save_to_disk`. Embedded audio is taken as bytes and not decoded."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from snaketune.config.data import TEXT_ROLES
from snaketune.data.readers.classes import class_names
from snaketune.data.readers.columns import WAYS_OUT, is_json_role
from snaketune.data.readers.conversations import as_cell
from snaketune.data.readers.layout import SAMPLE_ROWS, WHOLE_LISTS
from snaketune.data.readers.reading import Reading
from snaketune.data.readers.records import BATCH_ROWS, id_lists
from snaketune.data.readers.values import share_of_splits
from snaketune.utils.errors import UserError

Place = tuple[str, ...]
"""A column, and the fields that lead from it to a nested value."""
Batches = Callable[[int, list[str]], Iterable[pa.RecordBatch]]
"""Yields batches of so many rows each, with these columns."""

_BATCH_BYTES = 16 << 20
_SCALARS = (
    pa.types.is_string,
    pa.types.is_large_string,
    pa.types.is_integer,
    pa.types.is_floating,
    pa.types.is_boolean,
    pa.types.is_dictionary,
    pa.types.is_date,
)


def read_columnar(path: Path, reading: Reading) -> Iterator[pa.Table]:
    try:
        done = 0
        for columns in (_arrow if path.suffix.lower() == ".arrow" else _parquet)(path, reading):
            table = pa.table(_converted(columns, reading, path))
            yield table.append_column("line", pa.array(np.arange(len(table)) + done + 1))
            done += len(table)
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"{path} cannot be read: {error}. {WAYS_OUT}") from error


def _parquet(path: Path, reading: Reading) -> Iterator[dict[str, pa.Array]]:
    # With a buffer, a file that is one huge row group is still read piece by piece.
    file = pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False)
    metadata = file.metadata
    size = sum(metadata.row_group(group).total_byte_size for group in range(metadata.num_row_groups))
    rows = int(np.clip(_BATCH_BYTES * metadata.num_rows // max(size, 1), 1, BATCH_ROWS))
    return _by_role(file.schema_arrow, lambda most, names: file.iter_batches(most, columns=names), rows, path, reading)


def _arrow(path: Path, reading: Reading) -> Iterator[dict[str, pa.Array]]:
    mapped = pa.memory_map(str(path))
    table = (pa.ipc.open_file if mapped.read_at(6, 0) == b"ARROW1" else pa.ipc.open_stream)(mapped).read_all()
    rows = int(np.clip(_BATCH_BYTES * len(table) // max(table.nbytes, 1), 1, BATCH_ROWS))
    return _by_role(table.schema, lambda most, names: table.select(names).to_batches(most), rows, path, reading)


def _by_role(
    schema: pa.Schema, batches: Batches, rows: int, path: Path, reading: Reading
) -> Iterator[dict[str, pa.Array]]:
    def read(places: Iterable[Place], most: int) -> Iterable[pa.RecordBatch]:
        return batches(min(rows, most), sorted({place[0] for place in places}))

    nested = [place for each in schema if schema.names.count(each.name) == 1 for place in _nested_values(each)]
    if nested and reading.finder.modality == "text":  # Its objects are judged whole.
        named = [*reading.finder.data.columns.values(), *reading.finder.group_columns.values()]
        first = list(islice(read(nested, 100), 1))
        nested = [place for place in nested if ".".join(place) in named or _holds_splits(first, place)]
    places: list[Place] = [(name,) for name in schema.names]
    places += [place for place in nested if ".".join(place) not in schema.names]
    sampled = {(name,) for name in _sampled_columns(schema, reading)} | set(nested)
    roles = reading.roles(list(map(".".join, places)), path, lambda: _rows(read(sampled, SAMPLE_ROWS), places, sampled))
    for batch in read((places[at] for at in roles.values()), rows):
        columns = {role: _cells(batch, places[at]) for role, at in roles.items()}
        if "label" in roles:
            columns["label"] = class_names(schema, places[roles["label"]][0], columns["label"])
        yield columns


def _nested_values(field: pa.Field, above: Place = ()) -> Iterator[Place]:
    """The texts and numbers in an object that is no audio or image."""
    if pa.types.is_struct(field.type) and {"bytes", "array"}.isdisjoint(field.type.names):
        for inner in field.type:
            yield from _nested_values(inner, (*above, field.name))
    elif above and any(is_kind(field.type) for is_kind in _SCALARS):
        yield (*above, field.name)


def _cells(batch: pa.RecordBatch, place: Place) -> pa.Array:
    return pc.struct_field(batch[place[0]], list(place[1:])) if place[1:] else batch[place[0]]


def _holds_splits(batches: list[pa.RecordBatch], place: Place) -> bool:
    return share_of_splits([str(cell) for batch in batches for cell in _cells(batch, place).to_pylist() if cell]) > 0.5


def _sampled_columns(schema: pa.Schema, reading: Reading) -> list[str]:
    """Names those of text and numbers, and beside text those of lists and objects. Audio and images are too large."""

    def is_sampled(kind: pa.DataType) -> bool:
        if any(is_kind(kind) for is_kind in _SCALARS):
            return True
        return reading.finder.modality == "text" and pa.types.is_nested(kind) and "binary" not in str(kind)

    return [each.name for each in schema if is_sampled(each.type) and schema.names.count(each.name) == 1]


def _rows(batches: Iterable[pa.RecordBatch], places: list[Place], sampled: set[Place]) -> Iterator[list[Any]]:
    done = 0
    for batch in batches:
        columns = {}
        for place in sampled:
            cells = _cells(batch, place)
            are_numbers = pa.types.is_nested(cells.type) and "string" not in str(cells.type)  # These are slow.
            columns[place] = iter((cells[: max(WHOLE_LISTS - done, 0)] if are_numbers else cells).to_pylist())
        yield from ([next(columns[at], None) if at in columns else None for at in places] for _ in range(len(batch)))
        done += len(batch)


def _converted(columns: dict[str, pa.Array], reading: Reading, path: Path) -> dict[str, pa.Array]:
    converted = {}
    for role, cells in columns.items():
        if role == "audio" and pa.types.is_struct(cells.type):
            fields = cells.type.names
            if "bytes" not in fields:
                raise UserError(f"The audio in {path} is stored as {fields}, and not as `bytes` of files. {WAYS_OUT}")
            converted["audio_bytes"] = pc.struct_field(cells, "bytes")
            if "path" in fields:
                converted["audio"] = pc.struct_field(cells, "path").cast(pa.string())
        elif role == "audio" and cells.type in (pa.binary(), pa.large_binary()):
            converted["audio_bytes"] = cells
        elif role in TEXT_ROLES:
            converted[role] = _lists(cells)
        elif is_json_role(role):
            converted[role] = pa.array(map(as_cell, cells.to_pylist()), pa.string())
        elif pa.types.is_nested(cells.type):
            raise UserError(f"The {role} in {path} is {cells.type}. Name another column with data.columns. {WAYS_OUT}")
        elif pa.types.is_floating(cells.type):
            converted[role] = pc.if_else(pc.is_nan(cells), None, cells).cast(pa.string())
        else:
            converted[role] = cells.cast(pa.string())
    if "audio_bytes" in converted and not reading.finder.data.columns.get("start"):
        # Embedded clips are already cut; such times tell where they came from.
        return {role: cells for role, cells in converted.items() if not role.startswith(("start", "end"))}
    return converted


def _lists(cells: pa.Array) -> pa.Array:
    if not pa.types.is_nested(cells.type):
        return id_lists(cells.to_pylist())
    return cells if cells.type == pa.list_(pa.int32()) else cells.cast(pa.list_(pa.int64()))
