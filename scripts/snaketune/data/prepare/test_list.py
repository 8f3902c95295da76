"""List the test rows, for sending them to other systems, and look up their groups for `evaluate.by`."""

import re
from pathlib import PurePosixPath

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import soundfile

from snaketune.data.prepare.corpus import PreparedCorpus
from snaketune.data.prepare.manifest_columns import IDENTIFYING, groups_of
from snaketune.data.prepare.questions import questions
from snaketune.data.prepare.safe_csv import write_safe_csv
from snaketune.store.rows import SAMPLE_RATE, Rows
from snaketune.utils.files import atomically, remove, write_json
from snaketune.workflow.params import ExperimentParams, ListTestParams
from snaketune.workflow.paths import ExperimentPaths

COLUMNS = ["id", "audio", "start", "end", "channel", "seconds", "clip"]
"""Without the references, which whoever transcribes the clips should not see."""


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
        groups = {column: groups_of(rows, column, params.corpus, corpus.facts) for column in params.by}
        write_json(params.paths.test_groups, {"format": 1, "ids": rows["id"].to_pylist(), "groups": groups})


def scored_clips(paths: ExperimentPaths) -> pa.Table:
    """In the order of the encoded rows. `clip` is a name for a file of that audio alone."""
    corpus, rows = PreparedCorpus(paths), Rows(paths.rows("test"))
    listed = corpus.take(
        corpus.part("test"), ["id", "text", "speaker", "audio", "start", "end", "channel", *IDENTIFYING]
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
