"""`reader: file.py:function`: the rows of a layout that only the user knows."""

import runpy
from collections.abc import Iterator, Mapping
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from snaketune.config.messages import did_you_mean
from snaketune.data.readers.json_lines import read_objects
from snaketune.data.readers.layout import SAMPLE_ROWS
from snaketune.data.readers.reading import Reading
from snaketune.utils.errors import UserError
from snaketune.utils.user_code import as_users_code


def read_custom(reader: str, path: Path, reading: Reading) -> Iterator[pa.Table]:
    """Its rows are read as those of a JSON file are, and face the same checks."""
    rows = enumerate(_rows(reader, path), 1)
    head = list(islice(rows, SAMPLE_ROWS))
    if not head:
        raise UserError(f"The reader {reader} yields no rows for {path}.")
    return read_objects(chain(head, rows), lambda: iter(head), Path(reader), reading)


def _rows(reader: str, path: Path) -> Iterator[dict[str, Any]]:
    name, _, function = reader.rpartition(":")
    file = Path(name).expanduser()
    if not file.is_file():
        raise UserError(f"The reader's file {name} does not exist. Paths start at the working directory.")
    with as_users_code(file, f"The reader {file}"):
        defined = runpy.run_path(str(file))
        if not callable(defined.get(function)):
            raise UserError(f"{name} has no function {function}.{did_you_mean(function, defined)}")
        rows = defined[function](path)
        if rows is None:
            raise UserError(f"The reader {reader} returns nothing. It must yield a dict for each row.")
        for number, row in enumerate(rows, 1):
            if not isinstance(row, Mapping):
                raise UserError(
                    f"The reader {reader} must yield dicts keyed by role, such as {{'text': ...}}, but its row "
                    f"{number:,} is a {type(row).__name__}."
                )
            yield {str(key): _plain(value) for key, value in row.items()}


def _plain(value: Any) -> Any:
    """Gives paths, tuples, and the values of NumPy and pandas as JSON would hold them."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Path):
        return str(value)
    return None if value != value else list(value) if isinstance(value, tuple) else value
