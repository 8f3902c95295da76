"""JSON Lines, NeMo manifests among them, and a JSON file that holds one list of rows."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from snaketune.config.data import TEXT_ROLES
from snaketune.data.readers.columns import UnknownTable
from snaketune.data.readers.lines import blocks, lines
from snaketune.data.readers.records import Reading, Record, tabulate

_SURROGATE = re.compile("[\ud800-\udfff]")


def read_json_lines(path: Path, reading: Reading) -> Iterator[pa.Table]:
    first = [list(row) for _, row in islice(_rows(path), 100) if isinstance(row, dict)]
    if not first:
        raise UnknownTable(f"{path} is not JSON Lines: each line must be one object.")
    if not any(map(reading.finder.is_header, first)):
        raise reading.finder.unknown(first[0], path)
    return tabulate(_records(path, reading))


def _rows(path: Path) -> Iterator[tuple[int, Any]]:
    if next(blocks(path), "").lstrip().startswith("["):
        yield from enumerate(_parse("".join(blocks(path))) or [], 1)
    else:
        yield from ((number, _parse(line)) for number, line in enumerate(lines(path), 1) if line.strip())


def _parse(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _records(path: Path, reading: Reading) -> Iterator[Record]:
    # Rows need not share their keys: NeMo gives `offset` only where it is needed.
    keys_by_role: dict[tuple[str, ...], dict[str, str]] = {}
    for number, row in _rows(path):
        if not isinstance(row, dict):
            yield {"line": number, "problem": "not a JSON object"}
            continue
        if (keys := tuple(row)) not in keys_by_role:
            roles = reading.roles(list(keys), path) if reading.finder.is_header(keys) else {}
            keys_by_role[keys] = {role: keys[position] for role, position in roles.items()}
        record: Record = {"line": number} if keys_by_role[keys] else {"line": number, "problem": "missing keys"}
        for role, key in keys_by_role[keys].items():
            value = row[key].get("path") if role == "audio" and isinstance(row[key], dict) else row[key]
            if role in TEXT_ROLES or value is None:
                record[role] = value
            elif isinstance(value, dict | list) or _SURROGATE.search(str(value)):
                record["problem"] = f"{role} is not text"
            else:
                record[role] = str(value)
        yield record
