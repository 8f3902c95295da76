"""Further columns of the manifest for the test rows. They are read on demand, so naming one prepares nothing again."""

from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from snaketune.config.messages import did_you_mean
from snaketune.data.prepare.dropped_rows import DroppedRows
from snaketune.data.prepare.speech_rows import SpeechRows
from snaketune.data.prepare.text_rows import TextRows
from snaketune.data.readers.classes import ClassFinder
from snaketune.data.readers.columns import ColumnFinder
from snaketune.data.readers.reading import Reading
from snaketune.data.readers.sources import read_sources
from snaketune.data.source_state import SourceSnapshot
from snaketune.utils.errors import UserError
from snaketune.workflow.params import PreprocessParams

IDENTIFYING = ["key", "recording"]


@dataclass(frozen=True)
class _FinderOfGroup(ColumnFinder):
    column: str = ""

    @property
    def group_columns(self) -> dict[str, str]:
        return {"group": self.column}


class _ClassFinderOfGroup(_FinderOfGroup, ClassFinder):
    pass


def groups_of(rows: pa.Table, column: str, corpus: PreprocessParams, facts: dict[str, Any]) -> list[str]:
    """Each row's cell, or "". Cells that differ only in case or outer spaces get one spelling."""
    cells = rows["speaker"].to_pylist() if column == "speaker" else _read(rows, column, corpus, facts)
    spellings: dict[str, str] = {}
    groups = [spellings.setdefault(name.casefold(), name) for name in ((cell or "").strip() for cell in cells)]
    if not any(groups):
        noun = "clip" if corpus.modality == "speech" else "row"
        raise UserError(f"evaluate.by has {column}, but no test {noun} has a value for it.")
    return groups


def _read(rows: pa.Table, column: str, corpus: PreprocessParams, facts: dict[str, Any]) -> list[str | None]:
    finder = _ClassFinderOfGroup if corpus.has_classes else _FinderOfGroup
    reading, watched = Reading(finder(corpus.modality, corpus.data, column=column)), SourceSnapshot(corpus.data)
    is_text, is_carved = corpus.modality == "text", "test" in facts["carved"]
    converter = TextRows(DroppedRows(), reading) if is_text else SpeechRows(DroppedRows(), watched, corpus.data)
    wanted = _identities(rows, ["id"] if is_text else IDENTIFYING)
    cells: dict[tuple, str | None] = dict.fromkeys(wanted)
    for piece in read_sources(corpus, reading, watched, []):
        names = piece.table.column_names
        if "group" in names and (is_carved or piece.part != "train" or "split" in names):
            read = converter.convert(piece)
            identities = _identities(read, [facts["id_column"]] if is_text else IDENTIFYING)
            for identity, cell in zip(identities, read["group"].to_pylist(), strict=True):
                if identity in cells:
                    cells[identity] = cells[identity] or cell
    if not any("group" in layout.roles for layout in reading.layouts.values()):
        names = list(dict.fromkeys(name for layout in reading.layouts.values() for name in layout.names))
        raise UserError(
            f"evaluate.by has {column}, but the columns are: {', '.join(names) or 'none'}.{did_you_mean(column, names)}"
        )
    return [cells[identity] for identity in wanted]


def _identities(rows: pa.Table, columns: list[str]) -> list[tuple]:
    return list(zip(*(rows[name].to_pylist() for name in columns), strict=True))
