"""JSON Lines, NeMo manifests among them, and a JSON file that holds a list of rows, alone or under a key."""

import json
import re
from collections.abc import Callable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from snaketune.config.data import TEXT_ROLES
from snaketune.data.limits import MAX_JSON_OBJECT_BYTES, MAX_ROW_LENGTH
from snaketune.data.readers.classes import ClassFinder
from snaketune.data.readers.columns import (
    WAYS_OUT,
    ColumnFinder,
    UnknownTable,
    is_json_role,
    is_usual_name,
    split_in_cell,
)
from snaketune.data.readers.conversations import as_cell
from snaketune.data.readers.label_studio import class_rows, is_task, task_rows
from snaketune.data.readers.layout import SAMPLE_ROWS
from snaketune.data.readers.lines import lines, open_text, too_long
from snaketune.data.readers.listing import suffix_of
from snaketune.data.readers.reading import Reading
from snaketune.data.readers.records import Record, tabulate
from snaketune.data.readers.values import share_of_splits
from snaketune.utils.errors import UserError

Object = dict[str, Any]
Rows = Iterator[tuple[int, Any]]
"""Each comes with its number in the file."""

_DECODER = json.JSONDecoder(parse_constant=lambda _: None)  # pandas writes an empty cell as NaN.
_SURROGATE = re.compile("[\ud800-\udfff]")
_SEPARATORS = re.compile(r"[\s,]*")
_READ_AHEAD = 1 << 20
_DEEPEST = 8


def read_json_lines(path: Path, reading: Reading) -> Iterator[pa.Table]:
    def rows() -> Rows:
        has_classes = isinstance(reading.finder, ClassFinder)
        is_unlabelled = reading.finder.modality == "text" and not has_classes
        if is_unlabelled or any("." in name for name in reading.finder.data.columns.values()):
            return _rows(path, reading)
        return (
            (number, each)
            for number, row in _rows(path, reading)
            for each in ((class_rows if has_classes else task_rows)(row, path, reading) if is_task(row) else [row])
        )

    return read_objects(rows(), rows, path, reading)


def read_objects(rows: Rows, again: Callable[[], Rows], path: Path, reading: Reading) -> Iterator[pa.Table]:
    """`again` gives the first rows once more, for a sample of their cells."""
    head = list(islice(rows, 100))
    first = [row for _, row in head if isinstance(row, dict)]
    if not first:
        raise UnknownTable(f"{path} is not JSON Lines: each line must be one object. {WAYS_OUT}")
    flat = _flattener(first, reading.finder, path)
    if not any(reading.finder.is_header(list(flat(row))) for row in first):
        raise _unknown(_flattened(first[0]), reading.finder, path)

    def sample() -> Iterator[Object]:
        return (flat(row) for _, row in islice(again(), SAMPLE_ROWS) if isinstance(row, dict))

    objects = ((number, flat(row) if isinstance(row, dict) else None) for number, row in chain(head, rows))
    return tabulate(_records(objects, sample, path, reading))


def _rows(path: Path, reading: Reading) -> Rows:
    with open_text(path) as file:
        start = file.read(_READ_AHEAD).lstrip()
    if re.match(r"\[\s*\{", start):
        yield from enumerate(_list_items(path), 1)
    elif rows := _rows_of_one_object(start, path, reading):
        yield from enumerate(rows, 1)
    else:
        yield from ((number, _parse(line)) for number, line in enumerate(lines(path), 1) if line.strip())


def _rows_of_one_object(start: str, path: Path, reading: Reading) -> list[Any]:
    """Reads a file such as `{"version": 2, "data": [...]}`, which is parsed whole."""
    finder = reading.finder
    first, _, rest = start.partition("\n")
    is_lines = rest.strip() and any(isinstance(_parse(line), dict) for line in (first, rest.partition("\n")[0]))
    if is_lines or not first.startswith("{") or path.stat().st_size > MAX_JSON_OBJECT_BYTES:
        return []
    with open_text(path) as file:
        # Lines that are longer than `start` are JSON Lines, unless there is but one.
        whole = None if suffix_of(path) != ".json" and len(start) > _READ_AHEAD // 2 else _parse(file.read())
    if not isinstance(whole, dict):
        return []
    if is_task(whole) or finder.conversation_columns(list(whole)):
        return [whole]
    shared = {key: value for key, value in whole.items() if isinstance(value, str) and not is_usual_name(key, "id")}
    lists = {key: rows for key, rows in whole.items() if _holds_rows(rows, shared, finder)}
    if finder.is_header(list(whole)) or not (lists or rest.strip()):
        return []
    if not lists:
        raise _unknown(whole, finder, path)
    if len(lists) > 1 and not all(map(split_in_cell, lists)):
        raise UserError(f"{path} has rows under each of {', '.join(lists)}. Give each list a file. {WAYS_OUT}")
    others = {
        key: value for key, value in whole.items() if key not in lists and isinstance(value, dict | list) and value
    }
    if others:
        reading.note(f"Beside the rows of {path.name}, these keys were not used: {', '.join(others)}.")
    may_split = len(lists) == 1 and reading.finds_splits and reading.checks("unused_columns")
    if may_split and (key := next((key for key, value in others.items() if _assigns_splits(key, value)), None)):
        raise UserError(
            f"In {path}, the key {key} seems to say which rows are held out, but is not used. Give each row a key "
            f"split. To split anew, write data.skip_checks: [unused_columns]. {WAYS_OUT}"
        )
    # What stands beside the list, such as a system prompt or the recording, holds for each of its rows.
    return [
        shared | row | ({"split": key} if len(lists) > 1 else {}) if isinstance(row, dict) else row
        for key, rows in lists.items()
        for row in rows
    ]


def _assigns_splits(key: str, value: Object | list) -> bool:
    """Recognises `test_ids: [...]`, `splits: {test: [...]}` and `splits: {id: test}`."""
    if isinstance(value, list):
        return split_in_cell(key) is not None
    by_split = any(isinstance(each, list) and split_in_cell(name) for name, each in value.items())
    return by_split or (len(value) > 3 and share_of_splits(list(map(str, value.values()))) == 1)


def _holds_rows(value: Any, shared: Object, finder: ColumnFinder) -> bool:
    if not (isinstance(value, list) and value and isinstance(value[0], dict)):
        return False
    # The segments in a transcriber's output have an id and a text too, but name no audio.
    names = [name for name in shared | value[0] if finder.modality == "text" or not is_usual_name(name, "id")]
    return is_task(value[0]) or finder.is_header(names)


def _parse(text: str) -> Any:
    try:
        return _DECODER.decode(text)
    except (ValueError, RecursionError):
        return None


def _list_items(path: Path) -> Iterator[Any]:
    """Yields one at a time, so that neither the file's size nor its lack of line breaks matters."""
    decode, count = _DECODER.raw_decode, 0
    with open_text(path) as file:
        text = file.read(_READ_AHEAD)
        at = text.index("[") + 1
        while True:
            at = _SEPARATORS.match(text, at).end()  # type: ignore[union-attr]
            if text.startswith("]", at):
                if (text[at + 1 :] + file.read(_READ_AHEAD)).strip():
                    raise UserError(f"{path} goes on after its list has ended. Make it one list, or JSON Lines.")
                return
            try:
                item, at = decode(text, at)
            except (ValueError, RecursionError) as error:
                rest = text[at:]
                is_unfinished = "Unterminated" in str(error) or getattr(error, "pos", 0) + 100 > len(text)
                if len(rest) > MAX_ROW_LENGTH and is_unfinished:
                    raise too_long(path) from error
                if len(rest) > MAX_ROW_LENGTH or not (more := file.read(max(_READ_AHEAD, len(rest)))):
                    raise UserError(
                        f"{path} is cut off or damaged after row {count:,}: it is not valid JSON from there. "
                        "Export or download it again."
                    ) from error
                text, at = rest + more, 0
            else:
                count += 1
                yield item


def _flattener(first: list[Object], finder: ColumnFinder, path: Path) -> Callable[[Object], Object]:
    """Flattening is slow, so it is done only for files in which a nested value may play a role."""
    is_nested = any(isinstance(value, dict | list) for row in first for value in row.values())
    if not is_nested:
        return lambda row: row
    if finder.modality == "text" and not any("." in name for name in finder.data.columns.values()):
        flat = [_flattened(row) for row in first]
        splits = [key for key in flat[0] if "." in key and share_of_splits([str(row.get(key)) for row in flat]) > 0.5]
        return (lambda row: row | {key: _flattened(row).get(key) for key in splits}) if splits else lambda row: row
    nested = finder.nested_roles(list(dict.fromkeys(key for row in first for key in _flattened(row))), path)
    return lambda row: {nested.get(key, key): value for key, value in _flattened(row).items()}


def _flattened(row: Object, prefix: str = "") -> Object:
    """`{"a": [{"b": 1}]}` becomes `{"a.b": 1}`. An object with a `path` also stands for that path."""
    flat = {}
    for key, value in row.items():
        if isinstance(value, list) and len(value) == 1 and isinstance(value[0], dict):
            value = value[0]
        if not isinstance(value, dict) or prefix.count(".") == _DEEPEST:
            flat[prefix + key] = value
        else:
            flat |= {prefix + key: value["path"]} if "path" in value else {}
            flat |= _flattened({name: each for name, each in value.items() if name != "path"}, f"{prefix}{key}.")
    return flat


def _unknown(row: Object, finder: ColumnFinder, path: Path) -> UnknownTable:
    error = finder.unknown(list(row), path)
    for key, value in row.items():
        if isinstance(value, list) and value and isinstance(value[0], dict):
            return UnknownTable(f"{error} The list in {key} needs one, which yields each of its objects as a row.")
    return error


def _records(
    objects: Iterator[tuple[int, Object | None]], sample: Callable[[], Iterator[Object]], path: Path, reading: Reading
) -> Iterator[Record]:
    def keys_of(first: Object, number: int) -> dict[str, str]:
        if not reading.finder.is_header(keys := tuple(first)):
            return {}
        late = [first] * (number > SAMPLE_ROWS)  # It may have a key that none of the sample has.
        roles = reading.roles(keys, path, lambda: ([row.get(key) for key in keys] for row in chain(late, sample())))
        return {role: keys[position] for role, position in roles.items()}

    # Rows need not share their keys: NeMo gives `offset` only where it is needed.
    keys_by_role: dict[tuple[str, ...], dict[str, str]] = {}
    for number, row in objects:
        if row is None:
            yield {"line": number, "problem": "not a JSON object"}
            continue
        if (keys := tuple(row)) not in keys_by_role:
            keys_by_role[keys] = keys_of(row, number)
        record: Object = {"line": number} if keys_by_role[keys] else {"line": number, "problem": "missing keys"}
        for role, key in keys_by_role[keys].items():
            value = row[key]
            if role == "audio" and isinstance(value, dict):
                value = value.get("path")
            elif role == "audio" and isinstance(value, bytes):
                record["audio_bytes"], value = value, None
            elif is_json_role(role):
                value = as_cell(value)
            elif isinstance(value, list) and len(value) == 1 and role not in TEXT_ROLES:
                value = value[0]
            if role in TEXT_ROLES or value is None:
                record[role] = value
            elif isinstance(value, dict | list):
                record["problem"] = f"{key} holds several values (give each its own row, or join them)"
            elif _SURROGATE.search(str(value)):
                record["problem"] = f"{role} is not text"
            else:
                record[role] = str(value)
        yield record  # type: ignore[misc]
