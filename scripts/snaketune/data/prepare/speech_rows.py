"""From a reader's table of clips to rows of the corpus. The audio is found, but not opened."""

import os
import posixpath
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_64_intdigest

from snaketune.config.data import NOT_TO_SCORE, DataSettings
from snaketune.data.limits import MAX_CLIP_SECONDS, MAX_ROW_LENGTH
from snaketune.data.prepare.annotations import MAY_BE_ANNOTATED, spoken_text
from snaketune.data.prepare.corpus import SPEECH_ROWS
from snaketune.data.prepare.dropped_rows import NO_TRANSCRIPT, DroppedRows, Outcome
from snaketune.data.prepare.hashing import hash_texts, one_array
from snaketune.data.readers.lines import too_long
from snaketune.data.readers.locate import AudioLocator, BrokenRow
from snaketune.data.readers.sources import Piece
from snaketune.data.readers.times import seconds_in
from snaketune.data.source_state import SourceSnapshot
from snaketune.evaluation.tags import Tags

_Row = dict[str, Any]
"""A record, on its way to a row of the corpus."""
_ROWS_AHEAD, _BYTES_AHEAD = 3000, 32 << 20
_CHANNELS = {"a": 0, "b": 1, "left": 0, "right": 1, "l": 0, "r": 1}
_ONLY_ANNOTATIONS = "nothing but annotations"
_SEGMENT_ROLES = {"start", "start_ms", "end", "end_ms", "channel"}
_WORKING = pa.schema(
    [
        *SPEECH_ROWS,
        ("identity", pa.uint64()),
        *((name, pa.string()) for name in ("split", "group", "sample_group", "file")),
    ]
)


class _NotSpeech(BrokenRow):
    """A row that is left out on purpose."""


class SpeechRows:
    schema = SPEECH_ROWS

    def __init__(self, dropped: DroppedRows, snapshot: SourceSnapshot, data: DataSettings) -> None:
        self._dropped, self._snapshot, self._data = dropped, snapshot, data
        self._tags = Tags()
        self._uses_of_id: dict[int, int] = {}
        self._locators: dict[Path, AudioLocator] = {}
        self._project = f"{Path.cwd()}/"
        self.languages: set[str] = set()
        self.incomplete: set[int] = set()
        """The recordings that have a segment without a usable transcript."""
        self.cleaned = 0
        """How many transcripts lost annotations."""

    def with_tags_learnt(self, pieces: Iterator[Piece]) -> Iterator[Piece]:
        """Holds the first pieces back, so that a tag is known at its first use also where each clip has a file."""
        held, rows, size = [], 0, 0
        for piece in pieces:
            held.append(piece)
            if "text" in piece.table.column_names:
                texts = piece.table["text"]
                self._tags.learn(texts.filter(pc.match_substring(texts, "[")).to_pylist(), len(texts))
            rows, size = rows + len(piece.table), size + piece.table.nbytes
            if rows >= _ROWS_AHEAD or size >= _BYTES_AHEAD:
                yield from held
                held = []
        yield from held

    def convert(self, piece: Piece) -> pa.Table:
        """The valid rows, with the columns of the schema, and `identity`, `sentence` and `file`."""
        folder = piece.file.folder
        if folder not in self._locators:
            self._locators = {folder: AudioLocator(folder, self._data.audio_root, self._snapshot)}
        locator, prefix, rows = self._locators[folder], piece.file.name.parent.as_posix(), []
        has_segments = not _SEGMENT_ROLES.isdisjoint(piece.table.column_names)
        texts = piece.table["text"] if "text" in piece.table.column_names else pa.nulls(len(piece.table), pa.string())
        is_annotated = pc.match_substring_regex(texts, "" if self._data.strip else MAY_BE_ANNOTATED)
        for row in piece.table.append_column("is_annotated", is_annotated).to_pylist():
            written = (row.get("audio") or "").strip().replace("\\", "/")
            name = self._shown(written, prefix, folder)
            row["id"] = (row.get("id") or "").strip()
            written, has_id = written or row["id"], bool(row["id"])
            row["id"] = row["id"] or name or f"{piece.label}:{row['line']}"
            try:
                self._complete(row, written, name, has_id, has_segments, locator)
            except BrokenRow as broken:
                outcome: Outcome = "filtered" if isinstance(broken, _NotSpeech) else "rejected"
                self._dropped.add(outcome, broken.args[0], self._distinct(row["id"]), *broken.args[1:])
                if has_segments and written and broken.args[0] != _ONLY_ANNOTATIONS:
                    with suppress(BrokenRow):
                        self.incomplete.add(self._recording(posixpath.normpath(locator.find(written))))
            else:
                row["id"] = self._distinct(row["id"])
                rows.append(row)
        table = _table(rows)
        if rows and pc.max(table["size"]).as_py() > MAX_ROW_LENGTH:
            raise too_long(piece.file.path)
        self.languages.update(table["language"].drop_null().unique().to_pylist())
        sentences = hash_texts(one_array(table["text"]))[1]
        # Empty transcripts are not one sentence, which would have to stay on one side of a split.
        sentences = np.where(table["size"].to_numpy() > 0, sentences, table["key"].to_numpy())
        return table.append_column("sentence", pa.array(sentences))

    def _complete(
        self, row: _Row, written: str, name: str, has_id: bool, has_segments: bool, locator: AudioLocator
    ) -> None:
        if row.get("problem"):
            raise BrokenRow(row["problem"])
        span = _segment(row) if has_segments else ""
        row["id"] += "" if has_id else span
        row["text"] = self._transcript((row.get("text") or "").strip(), row["is_annotated"])
        if row.get("audio_bytes"):
            row["audio"], row["recording"] = None, xxh3_64_intdigest(row["audio_bytes"])
            name = str(row["recording"])
        elif written:
            row["audio"] = posixpath.normpath(locator.find(written))
            row["recording"] = self._recording(row["audio"])
        else:
            raise BrokenRow("no audio named")
        row["identity"] = _hash(f"{row['recording']}{span}") if span else row["recording"]
        # Some corpora repeat an id for each reading of a sentence, so the clip's name is part of the key.
        row["key"] = _hash(f"{row['id'] if has_id else ''}\0{name}{span}")
        row["file"] = name or written  # unlike `recording`, the same wherever the corpus lies
        row["size"] = len(row["text"])
        for role in ("speaker", "language"):
            if row.get(role) is not None:
                row[role] = row[role].strip() or None

    def _recording(self, path: str) -> int:
        return _hash(path.removeprefix(self._project))

    def _transcript(self, written: str, is_annotated: bool) -> str:
        if len(written) == len(NOT_TO_SCORE) and written.lower() == NOT_TO_SCORE:
            raise _NotSpeech("marked as not to be scored")
        is_checked = "annotations" not in self._data.skip_checks
        text = spoken_text(written, self._data.strip, is_checked, self._tags) if is_annotated else written
        self.cleaned += text != written
        if text or self._data.keep_empty_transcripts:
            return text
        raise _NotSpeech(_ONLY_ANNOTATIONS, written[:80]) if written else BrokenRow(NO_TRANSCRIPT)

    def _shown(self, written: str, prefix: str, folder: Path) -> str:
        """The clip's path from the top of its source."""
        if written.startswith("/"):
            home = f"{os.path.abspath(folder)}/"  # noqa: PTH100 (links stay as they are written)
            if not written.startswith(home):
                return written.removeprefix(self._project)
            written = written.removeprefix(home)
        return written and posixpath.normpath(f"{prefix}/{written}")

    def _distinct(self, row_id: str) -> str:
        key = _hash(row_id)
        self._uses_of_id[key] = uses = self._uses_of_id.get(key, 0) + 1
        return row_id if uses == 1 else self._distinct(f"{row_id}#{uses}")


def _table(rows: list[_Row]) -> pa.Table:
    """The rows must share their keys."""
    columns = [
        [row[field.name] for row in rows] if rows and field.name in rows[0] else pa.nulls(len(rows), field.type)
        for field in _WORKING
    ]
    return pa.table(columns, schema=_WORKING)


def _hash(text: str) -> int:
    return xxh3_64_intdigest(text.encode())


def _segment(row: _Row) -> str:
    """Parses `start`, `end` and `channel` in place, and names the segment; empty for a whole file."""
    has_starts = "start" in row or "start_ms" in row
    start, end, channel = _seconds(row, "start"), _seconds(row, "end"), _channel(row.get("channel"))
    if start is not None and end is None and (duration := _seconds(row, "duration")) is not None:
        end = round(start + duration, 6)
    row["start"], row["end"], row["channel"] = start, end, channel
    if end is not None and start is None and has_starts:
        raise BrokenRow("segment has an end but no start")
    if end is not None and end <= (start or 0):
        raise BrokenRow("segment does not end after it starts", f"{start} to {end}")
    if end is not None and end - (start or 0) > MAX_CLIP_SECONDS:
        raise BrokenRow(f"clip longer than {MAX_CLIP_SECONDS:,} s", "start and end are in seconds")
    times = f"@{start or 0:.3f}-{'' if end is None else f'{end:.3f}'}" if start or end else ""
    return times + ("" if channel is None else f"/{channel}")


def _seconds(row: _Row, role: str) -> float | None:
    cell, unit = (row[f"{role}_ms"], 0.001) if f"{role}_ms" in row else (row.get(role), 1)
    if not cell or not cell.strip():
        return None
    if (seconds := seconds_in(cell, unit)) is None:
        raise BrokenRow("not a time in seconds or h:mm:ss", cell[:40])
    return seconds


def _channel(cell: Any) -> int | None:
    name = cell.strip().lower().removesuffix(".0") if cell else ""
    if name.isdecimal() and len(name) < 4:
        return int(name)
    if name and name not in _CHANNELS:
        raise BrokenRow("not a channel such as 0, 1, A or B", f'{cell[:40]}; data.columns: {{channel: ""}} ignores it')
    return _CHANNELS.get(name)
