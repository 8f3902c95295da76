"""List the test rows, for sending them to other systems, and look up their groups for `evaluate.by`."""

import re
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import soundfile

from snaketune.config.messages import did_you_mean
from snaketune.data.prepare.corpus import PreparedCorpus
from snaketune.data.prepare.dropped_rows import DroppedRows
from snaketune.data.prepare.questions import questions
from snaketune.data.prepare.speech_rows import SpeechRows
from snaketune.data.prepare.text_rows import TextRows
from snaketune.data.readers.classes import ClassFinder
from snaketune.data.readers.columns import ColumnFinder
from snaketune.data.readers.reading import Reading
from snaketune.data.readers.sources import read_sources
from snaketune.data.source_state import SourceSnapshot
from snaketune.store.rows import SAMPLE_RATE, Rows, write_safe_csv
from snaketune.utils.errors import UserError
from snaketune.utils.files import atomically, remove, write_json
from snaketune.workflow.params import ExperimentParams, ListTestParams, PreprocessParams
from snaketune.workflow.paths import ExperimentPaths

COLUMNS = ["id", "audio", "start", "end", "channel", "seconds", "clip"]
"""They lack the references, which whoever transcribes the clips should not see."""
_IDENTIFYING = ["key", "recording"]


def list_test(params: ListTestParams) -> None:
    corpus = PreparedCorpus(params.paths)
    if corpus.facts["modality"] == "speech":
        rows = scored_clips(params.paths)
        listed = rows.select(COLUMNS).cast(pa.schema(dict.fromkeys(COLUMNS, "string")))
    else:
        listed = pa.Table.from_pylist([{"id": each.id} | each.asked for each in questions(params.paths)])
        rows = corpus.take(corpus.part("test"), ["id", "speaker"])
        rows = rows.filter(pc.is_in(rows["id"], listed["id"]))
    write_safe_csv(params.paths.test_list, listed.column_names, [listed])
    remove(params.paths.test_groups)
    if params.corpus:
        groups = {column: _groups_of(rows, column, params.corpus, corpus.facts) for column in params.by}
        write_json(params.paths.test_groups, {"format": 1, "ids": rows["id"].to_pylist(), "groups": groups})


def scored_clips(paths: ExperimentPaths) -> pa.Table:
    """Gives them in the order of the encoded rows. `clip` is a name for a file of that audio alone."""
    corpus, rows = PreparedCorpus(paths), Rows(paths.rows("test"))
    listed = corpus.take(
        corpus.part("test"), ["id", "text", "speaker", "audio", "start", "end", "channel", *_IDENTIFYING]
    )
    ids = rows.take(np.arange(len(rows)), ["id"])["id"]
    clips = listed.take(pc.index_in(ids, listed["id"]))
    stems = (re.sub(r"[^\w-]", "_", PurePosixPath(name).stem)[:40] for name in ids.to_pylist())
    names = [f"{number:04}_{stem}.flac" for number, stem in enumerate(stems, 1)]
    return clips.append_column("seconds", [rows.column("length") / SAMPLE_RATE]).append_column("clip", [names])


def copy_test_audio(params: ExperimentParams) -> None:
    rows = Rows(params.paths.rows("test"))
    with atomically(params.paths.test_audio) as folder:
        folder.mkdir()
        for row, name in enumerate(scored_clips(params.paths)["clip"].to_pylist()):
            soundfile.write(folder / name, rows.cells("audio", [row])[0], SAMPLE_RATE)


def _groups_of(rows: pa.Table, column: str, corpus: PreprocessParams, facts: dict[str, Any]) -> list[str]:
    """Each row's cell, or "". Cells that differ only in case or outer spaces get one spelling."""
    cells = rows["speaker"].to_pylist() if column == "speaker" else _cells_in_source(rows, column, corpus, facts)
    spellings: dict[str, str] = {}
    groups = [spellings.setdefault(name.casefold(), name) for name in ((cell or "").strip() for cell in cells)]
    if not any(groups):
        noun = "clip" if corpus.modality == "speech" else "row"
        raise UserError(f"evaluate.by has {column}, but no test {noun} has a value for it.")
    return groups


def _cells_in_source(rows: pa.Table, column: str, corpus: PreprocessParams, facts: dict[str, Any]) -> list[str | None]:
    """Reads the column from the source on demand, so that naming one prepares nothing again."""
    finder = ClassFinder if corpus.has_classes else ColumnFinder
    reading, snapshot = Reading(finder(corpus.modality, corpus.data, only_group=column)), SourceSnapshot(corpus.data)
    is_text, is_carved = corpus.modality == "text", "test" in facts["carved"]
    converter = TextRows(DroppedRows(), reading) if is_text else SpeechRows(DroppedRows(), snapshot, corpus.data)
    wanted = _identities(rows, ["id"] if is_text else _IDENTIFYING)
    cells: dict[tuple, str | None] = dict.fromkeys(wanted)
    for piece in read_sources(corpus, reading, snapshot, []):
        names = piece.table.column_names
        if "group" in names and (is_carved or piece.part != "train" or "split" in names):
            read = converter.convert(piece)
            identities = _identities(read, [facts["id_column"]] if is_text else _IDENTIFYING)
            for identity, cell in zip(identities, read["group"].to_pylist(), strict=True):
                if identity in cells:
                    cells[identity] = cells[identity] or cell
    if not any("group" in layout.roles for layout in reading.layouts.values()):
        names = reading.column_names
        raise UserError(
            f"evaluate.by has {column}, but the columns are: {', '.join(names) or 'none'}.{did_you_mean(column, names)}"
        )
    return [cells[identity] for identity in wanted]


def _identities(rows: pa.Table, columns: list[str]) -> list[tuple]:
    return list(zip(*(rows[name].to_pylist() for name in columns), strict=True))
