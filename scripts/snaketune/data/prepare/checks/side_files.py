"""Unread files that hold a split of their own, or say which split or speaker the rows that were read have."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from snaketune.data.prepare.checks import Evidence
from snaketune.data.prepare.checks.columns import names_a_speaker
from snaketune.data.prepare.checks.files import unused_files
from snaketune.data.prepare.checks.speech_columns import may_be_speakers
from snaketune.data.prepare.checks.unread import BINARY, start_of
from snaketune.data.readers import values
from snaketune.data.readers.columns import HELD_OUT, WAYS_OUT, split_in_cell, words_beside_split
from snaketune.data.readers.conversations import parsed
from snaketune.data.readers.layout import SAMPLE_ROWS, Column, Layout
from snaketune.data.readers.listing import is_archive, is_audio, suffix_of
from snaketune.data.readers.sources import SourceUse
from snaketune.data.readers.times import words_in
from snaketune.store.problems import DataProblem

Table = list[list[str]]

_FILES_OPENED, _JSON_BYTES = 100, 8 << 20
_OF_A_LIST = {"id", "ids", "list", "file", "files", "filelist", "index", "indices", "rows", "clips", "utts", "speakers"}
_OF_SPLITS = {"split", "splits", "partition", "partitions", "folds"}


def splits_and_speakers(evidence: Evidence) -> Iterator[DataProblem]:
    for use in evidence.uses:
        meant = {file.path for file in use.discovered.files} - {file.path for file in use.passed_over}
        meant |= use.not_asked_for
        unused = {path: name for path, name in unused_files(use).items() if path not in meant}
        paths = sorted(unused, key=lambda path: len(path.parts))[:_FILES_OPENED]
        tables = {path: _table(path) for path in paths if path.is_file() and not is_archive(path.name)}
        known = _known_names({cell for table in tables.values() for row in table for cell in row}, use, evidence)
        found = []
        for path, table in tables.items():
            if path.stat().st_size and (what := _held(_layout(unused[path], table, known), use, evidence)):
                found.append(f"{unused[path].as_posix()}: {what}")
        if found:
            yield DataProblem(
                f"{len(found):,} of the files in {use.source.path} went unread, but seem to hold splits or speakers, "
                "so what is meant to be held out would be trained on or lost. Put these into the table as a column "
                f"split or speaker, or give each split a table in a format that is read. {WAYS_OUT}",
                found,
            )


def _held(layout: Layout, use: SourceUse, evidence: Evidence) -> str | None:
    """What the file tells that reading did not learn elsewhere."""
    data, name = evidence.data, layout.path
    is_binary, others = suffix_of(name) in BINARY, layout.unused() if layout.roles else []
    if use.given_as in ("whole", "train") and data.columns.get("split") != "":
        if _is_a_lacking_split(name, bool(layout.roles), use, evidence):
            return "named like a split"
        has_splits = any(values.share_of_splits(column.cells) > 0.5 and column.may_vary for column in others)
        if not evidence.has_test and (has_splits or (is_binary and _OF_SPLITS & set(words_in(name.stem)))):
            return "splits"
    if not evidence.is_speech or "speaker" in evidence.index.groups or "speaker" in data.columns or data.split_by:
        return None
    has_speakers = any(
        may_be_speakers(column, layout, evidence.has_test) or (_is_the_speaker(column) and column.may_vary)
        for column in others
    )
    return "speakers" if has_speakers or (is_binary and names_a_speaker(Column(name.stem))) else None


def _is_the_speaker(column: Column) -> bool:
    """The name decides, however few speakers there are. `speaker_age` is no such name."""
    words = set(words_in(column.name)) - {"id", "name", "utt"}
    return len(words) == 1 and names_a_speaker(Column(words.pop()))


def _is_a_lacking_split(name: Path, names_rows: bool, use: SourceUse, evidence: Evidence) -> bool:
    """`test_ids.txt` and `test.xlsx` are named so, but not `test_results.json` or `test-driven-design.docx`."""
    if split := split_in_cell(name.stem):
        usual = _OF_A_LIST.union(*(words_beside_split(file.path.name) for file in use.read[:_FILES_OPENED]))
        is_named = names_rows or words_beside_split(name.name) <= usual or not words_in(name.stem)[1:]
    else:
        split = next(filter(None, map(split_in_cell, name.parts[:-1])), None)
        is_named = split != "train" and (names_rows or suffix_of(name) in BINARY)
    if not (split and is_named) or any(file.split == split for file in use.read):
        return False
    return not evidence.gathered.offered["test" if split in ("train", HELD_OUT) else split]


def _layout(name: Path, table: Table, known: set[str]) -> Layout:
    """It has the role `id` if one of its columns names the rows that were read."""
    width = min(max(map(len, table), default=0), 50)
    cells = [[row[at] if at < len(row) else "" for row in table] for at in range(width)]
    counts = [len(known.intersection(column)) for column in cells]
    if 2 * max(counts, default=0) < max(len(table) - 1, 1):
        return Layout(name, [], {})
    own = counts.index(max(counts))
    has_header = cells[own][0] not in known
    # Without a header, the file's name may say what stands beside the ids, as `utt2spk` does.
    names = [column[0] if has_header else name.stem if width == 2 or own else "" for column in cells]
    goes_on = len(table) == SAMPLE_ROWS
    columns = [Column(each or "?", rows[has_header:], goes_on=goes_on) for each, rows in zip(names, cells, strict=True)]
    return Layout(name, columns, {"id": own})


def _table(path: Path) -> Table:
    text = start_of(path)
    lines = list(filter(str.strip, text.splitlines()))[:SAMPLE_ROWS]
    if text.lstrip().startswith(("{", "[")):
        is_small = path.suffix.lower() == ".json" and path.stat().st_size < _JSON_BYTES
        whole = parsed(path.read_text("utf-8-sig", "replace").strip()) if is_small else None
        return _of_json(whole or list(map(parsed, lines)))
    mark = next((mark for mark in "\t|;," if lines and mark in lines[len(lines) // 2]), None)
    return [[cell.strip(' "') for cell in line.split(mark)] for line in lines]


def _of_json(value: Any) -> Table:
    """Makes a table of `{"test": [ids]}`, of `{id: speaker}`, or of a list of ids or objects."""
    if isinstance(value, dict):
        if all(isinstance(each, dict) for each in value.values()):
            return _of_json([{"": key} | each for key, each in value.items()])
        lists = {key: each if isinstance(each, list) else [each] for key, each in value.items()}
        most = max(SAMPLE_ROWS // len(lists), 1)
        return [[str(key), str(item)] for key, items in lists.items() for item in items[:most]][: SAMPLE_ROWS - 1]
    items = value[:SAMPLE_ROWS] if isinstance(value, list) else []
    if objects := [each for each in items if isinstance(each, dict)]:
        return [list(map(str, objects[0])), *([str(each.get(key) or "") for key in objects[0]] for each in objects[1:])]
    return [[str(each)] for each in items]


def _known_names(cells: set[str], use: SourceUse, evidence: Evidence) -> set[str]:
    """The cells that are a row's id, or name audio of the source."""
    if not cells:
        return set()
    stems = {cell: re.split(r"[/\\]", cell)[-1] for cell in cells if cell.isprintable()}
    stems = {cell: stem.rpartition(".")[0] if is_audio(stem) else stem for cell, stem in stems.items()}
    is_clip = use.discovered.are_clips(stems.values())
    known = {cell for cell, holds in zip(stems, is_clip, strict=True) if holds}
    wanted = pa.array(list(stems), pa.string())
    for batch in evidence.corpus.rows.batches:
        ids = batch["id" if evidence.is_speech else "given_id"]
        known.update(ids.filter(pc.is_in(ids, wanted)).to_pylist())
    return known
