"""List the test clips, for sending them to other systems, and look up their groups for `evaluate.by`."""

import re
from pathlib import PurePosixPath

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from snaketune.data.prepare.corpus import PreparedCorpus
from snaketune.data.prepare.manifest_columns import IDENTIFYING, groups_of
from snaketune.data.prepare.safe_csv import write_safe_csv
from snaketune.files import remove, write_json
from snaketune.pipeline.jobs import ListTestJob
from snaketune.pipeline.paths import ExperimentPaths
from snaketune.steps._entry import run_step
from snaketune.store import SAMPLE_RATE, Rows

COLUMNS = ["id", "audio", "start", "end", "channel", "seconds", "clip"]
"""Without the references, which whoever transcribes the clips should not see."""


def list_test(job: ListTestJob) -> None:
    clips = scored_clips(job.paths)
    write_safe_csv(
        job.paths.test_list, COLUMNS, [clips.select(COLUMNS).cast(pa.schema(dict.fromkeys(COLUMNS, "string")))]
    )
    remove(job.paths.test_groups)
    if job.corpus:
        is_carved = "test" in PreparedCorpus(job.paths).facts["carved"]
        groups = {column: groups_of(clips, column, job.corpus, is_carved) for column in job.by}
        write_json(job.paths.test_groups, {"format": 1, "ids": clips["id"].to_pylist(), "groups": groups})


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


if __name__ == "__main__":
    run_step(list_test)
