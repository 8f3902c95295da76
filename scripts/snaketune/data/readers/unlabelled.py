"""`data.unlabelled`: recordings, or texts, that have no label yet."""

import csv
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from snaketune.config.data import DataSettings
from snaketune.data.readers.columns import ColumnFinder, is_same_name, is_usual_name
from snaketune.data.readers.discovery import discover
from snaketune.data.readers.lines import open_text
from snaketune.data.readers.listing import is_audio, matches, walk
from snaketune.data.readers.reading import Reading
from snaketune.data.source_state import SourceSnapshot
from snaketune.utils.errors import UserError


class Unlabelled(NamedTuple):
    id: str
    """A recording's id is its path from the working directory."""
    text: str = ""
    speaker: str | None = None


def read_recordings(data: DataSettings, snapshot: SourceSnapshot) -> list[Unlabelled]:
    """Reads audio files, whose first folder names the speaker, or a CSV or TSV file that lists them."""
    root, found = matches(str(data.unlabelled))
    clips: list[Unlabelled] = []
    for match in found:
        if match.suffix.lower() in (".csv", ".tsv") and len(found) == 1:
            clips += _listed(match, data)
            continue
        below = [folder / name for folder, names in walk(match) for name in names] if match.is_dir() else [match]
        for path in (each for each in below if is_audio(each.name)):
            folders = path.relative_to(root).parts[:-1]
            clips.append(Unlabelled(_shown(path), speaker=folders[0] if folders else None))
    if not (clips := [clip for clip in dict.fromkeys(clips) if snapshot.audio_exists(clip.id)]):
        raise UserError(f"data.unlabelled: {data.unlabelled} neither holds audio files nor lists any that are there.")
    return clips


def _listed(table: Path, data: DataSettings) -> Iterator[Unlabelled]:
    with open_text(table) as file:
        rows = csv.DictReader(file, delimiter="\t" if table.suffix.lower() == ".tsv" else ",")
        try:
            audio, speaker = (_column(list(rows.fieldnames or []), role, data) for role in ("audio", "speaker"))
            if not audio:
                raise UserError(f"data.unlabelled: {table} needs a column named audio, with each recording's path.")
            for row in filter(lambda row: row[audio], rows):
                path = table.parent / row[audio].strip()
                yield Unlabelled(_shown(path), speaker=((speaker and row[speaker]) or "").strip() or None)
        except csv.Error as error:
            raise UserError(f"{table} cannot be read as a table: {error}.") from None


def _column(names: list[str], role: str, data: DataSettings) -> str | None:
    named = [name for name in names if data.columns.get(role) and is_same_name(name, data.columns[role])]
    return next(iter(named or [name for name in names if is_usual_name(name, role)]), None)


def _shown(path: Path) -> str:
    whole = Path(os.path.abspath(path))  # noqa: PTH100 (links stay as they are written)
    return (whole.relative_to(Path.cwd()) if whole.is_relative_to(Path.cwd()) else whole).as_posix()


def read_texts(data: DataSettings) -> list[Unlabelled]:
    """Reads any source of plain text, by the corpus's own names for the text and the speaker."""
    columns = {role: name for role, name in data.columns.items() if role in ("text", "speaker")}
    reading = Reading(ColumnFinder("text", data.unlabelled_corpus.model_copy(update={"columns": columns})))
    texts = [
        Unlabelled(f"{file.name.as_posix()}:{row['line']}", row["text"], (row.get("speaker") or "").strip() or None)
        for file in discover(str(data.unlabelled), "text").files
        for table in file.reader(file.path, reading)
        for row in table.to_pylist()
        if (row.get("text") or "").strip()
    ]
    if not texts:
        raise UserError(f"data.unlabelled: {data.unlabelled} holds no text.")
    return texts
