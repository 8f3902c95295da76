"""The columns of a corpus for classification: a text or two, and a class."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from snaketune.config.data import CLASS_ROLES, COMMON_ROLES
from snaketune.data.readers.columns import GROUP_ROLES, WAYS_OUT, ColumnFinder, UnknownTable, is_same_name

_USUAL_PAIRS = [
    ("premise", "hypothesis"),
    ("question", "sentence"),
    *((f"{word}{one}", f"{word}{other}") for word in ("text", "sentence", "question") for one, other in ("12", "ab")),
]


@dataclass(frozen=True)
class ClassFinder(ColumnFinder):
    def is_header(self, names: Sequence[str]) -> bool:
        return super().is_header(names) and bool(self._candidates("label", names))

    def conversation_columns(self, names: Sequence[str]) -> dict[str, list[int]]:
        return {}

    def unknown(self, names: Sequence[str], path: Path) -> UnknownTable:
        if self.template and not super().is_header(names):
            return super().unknown(names, path)
        lacking = ["text"] * (not super().is_header(names)) + ["label"] * (not self._candidates("label", names))
        wanted = " or ".join(self.data.columns.get(role) or role for role in lacking)
        return UnknownTable(
            f"{path} has no column for {wanted}. Its columns are: {', '.join(name[:60] for name in names[:40])}. "
            f"Name them with data.columns: {{text: NAME, label: NAME}}, and a second text as text_pair. {WAYS_OUT}"
        )

    def _possible_roles(self) -> tuple[str, ...]:
        return (*COMMON_ROLES, *CLASS_ROLES, *GROUP_ROLES)

    def _candidates(self, role: str, names: Sequence[str]) -> list[int]:
        if role in ("text", "text_pair") and not self.template and {"text", "text_pair"}.isdisjoint(self.data.columns):
            for pair in _USUAL_PAIRS:
                first, second = ([at for at, name in enumerate(names) if is_same_name(name, own)] for own in pair)
                if first and second:
                    return first if role == "text" else second
        return [] if role == "input_ids" else super()._candidates(role, names)


def class_names(schema: pa.Schema, column: str, cells: pa.Array) -> pa.Array:
    """The Hub stores a class as its number, and -1 where it keeps the class secret. Other cells stay as they are."""
    try:
        names = json.loads(schema.metadata[b"huggingface"])["info"]["features"][column]["names"]
    except (TypeError, KeyError, ValueError):
        return cells
    return pa.array(map(dict(enumerate(names)).get, cells.to_pylist()), pa.string())
