"""The stop before a changed corpus moves a finished study's held-out rows into training.

Scores on the new splits would not compare with the old ones, which they would replace.
"""

import shlex
from contextlib import suppress

from snaketune.utils.errors import UserError
from snaketune.utils.files import read_json_if_whole, remove, write_json
from snaketune.workflow.integrity import summary_of
from snaketune.workflow.job import Job
from snaketune.workflow.ownership import discard, note_written
from snaketune.workflow.paths import ExperimentPaths

_DAMAGE = (OSError, ValueError, KeyError, IndexError, UserError)


def keep_splits(preprocess: Job) -> None:
    """Writes them down from the prepared corpus before that is replaced, so no earlier release need have done so."""
    paths = preprocess.paths
    digest = read_json_if_whole(paths.corpus_facts).get("digest")
    scored = (read_json_if_whole(paths.point(point).scored) for point in paths.points_on_disk())
    if (
        not _is_guarded(preprocess)
        or not digest
        or all(each.get("inputs", {}).get("corpus") != digest for each in scored)
    ):
        return
    if preprocess.graph.damaged_files(preprocess):
        return
    from snaketune.workflow.splits_file import write_splits  # Other plans do without pyarrow.

    with suppress(*_DAMAGE):
        discard([paths.earlier_splits])
        write_json(paths.earlier_rows, {"sum_of_keys": _sum_of_keys(paths)})
        write_splits(paths, paths.earlier_splits)
        note_written(paths.data, {paths.earlier_splits.name: summary_of(paths.earlier_splits)})


def refuse_moved_rows(preprocess: Job) -> None:
    """The same rows may be split anew: then a setting such as `data.seed` has asked for it."""
    paths = preprocess.paths
    if not paths.earlier_splits.exists():
        return
    if not _is_guarded(preprocess):
        discard([paths.earlier_splits])
        remove(paths.earlier_rows)
    elif read_json_if_whole(paths.earlier_rows).get("sum_of_keys") != _sum_of_keys(paths) and (moved := _moved(paths)):
        kept, copy = shlex.quote(str(paths.earlier_splits)), f"{paths.name}-splits.csv"
        raise UserError(
            f"The corpus has changed, and splitting it anew would move {moved} rows of the finished study into "
            "training. Every point would be trained again, and its score would not compare with the one it replaces.\n"
            f"  To keep the splits and the finished points, run `cp {kept} ./{copy}` and write data.splits: {copy}\n"
            f"  To start the study anew, run `rm {kept}`"
        )


def _is_guarded(preprocess: Job) -> bool:
    data = preprocess.experiment.data
    return not data.splits and "moved_rows" not in data.skip_checks


def _sum_of_keys(paths: ExperimentPaths) -> int:
    from snaketune.store.rows import Rows

    return int(Rows(paths.corpus / "rows.arrow").column("key").sum())


def _moved(paths: ExperimentPaths) -> str:
    """Gives such words as `21 of the 100 test and 3 of the 50 validation`, or none."""
    import numpy as np
    import pyarrow.compute as pc

    from snaketune.store.rows import Rows
    from snaketune.workflow.splits_file import read_splits

    try:
        earlier = read_splits(paths.earlier_splits)
    except UserError as error:
        raise UserError(f"{error} Delete it to split the corpus anew.") from None
    trained = Rows(paths.corpus / "rows.arrow").column("key")[np.load(paths.corpus / "train.npy")]
    counts = []
    for name in ("test", "validation"):
        keys = earlier["key"].filter(pc.equal(earlier["split"], name))
        if moved := pc.sum(pc.is_in(trained, keys.combine_chunks())).as_py():
            counts.append(f"{moved:,} of the {len(keys):,} {name}")
    return " and ".join(counts)
