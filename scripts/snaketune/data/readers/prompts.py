"""`data.prompt`: a row's prompt, or its text, made from several columns."""

import re
from typing import Any

import pyarrow as pa

from snaketune.config.data import TEMPLATE_PART
from snaketune.data.readers.columns import FIELD
from snaketune.data.readers.conversations import as_cell, has_conversations, parsed
from snaketune.utils.errors import UserError

_NOWHERE = object()


def with_prompt(table: pa.Table, template: str, dead_ends: dict[str, str | None]) -> pa.Table:
    """Puts the prompt in place of the fields' columns. A field that is empty in a row stays empty."""
    roles = [name for name in table.column_names if name.startswith(FIELD)]
    if not roles:
        return table
    fields = {}
    for role in roles:
        field, _, path = role.removeprefix(FIELD).partition("\0")
        cells = table[role].to_pylist()
        found = [_value(cell, path) for cell in cells]
        fields[field] = list(map(_text, found))
        if any(value is not _NOWHERE for value in found):
            dead_ends[field] = None
        elif any(cells):
            dead_ends.setdefault(field, next(filter(None, cells)))

    def filled(row: int) -> str:
        return TEMPLATE_PART.sub(lambda part: fields[part[1]][row] if part[1] else part[0][0], template).strip()

    prompts = pa.array(map(filled, range(len(table))), pa.string())
    return table.drop_columns(roles).append_column("prompt" if has_conversations(table) else "text", prompts)


def refuse_dead_ends(dead_ends: dict[str, str | None]) -> None:
    """It must wait until all rows are read, since a key may be rare."""
    for field, cell in dead_ends.items():
        if cell:
            raise UserError(f"data.prompt has {{{field}}}, but no row has such a value. One cell is: {cell[:200]}")


def _value(cell: str | None, path: str) -> Any:
    """`path` leads into a nested value, as in `.text[0]`."""
    if not path:
        items = parsed(cell) if cell and cell.startswith(('["', "['")) else None
        return items if isinstance(items, list) else cell
    value = parsed(cell) if cell else None
    for step in re.findall(r"[^.\[\]]+", path):
        if isinstance(value, list) and step.isdecimal():
            value = value[int(step)] if int(step) < len(value) else _NOWHERE
        elif isinstance(value, list):
            value = [item[step] for item in value if isinstance(item, dict) and step in item] or _NOWHERE
        else:
            value = value.get(step, _NOWHERE) if isinstance(value, dict) else _NOWHERE
    return value


def _text(value: Any) -> str:
    """A list has an item on each line."""
    if isinstance(value, list):
        return "\n".join(as_cell(item) or "" for item in value)
    return "" if value is _NOWHERE else as_cell(value) or ""
