"""`data.exclude`: the rows that the user has listed as not to be trained on."""

from pathlib import Path

import numpy as np

from snaketune.data.prepare.corpus import Positions, PreparedCorpus
from snaketune.data.readers.by_clip import plain_id, read_ids
from snaketune.store.problems import DataWarning


def excluded_rows(corpus: PreparedCorpus, file: str | None) -> tuple[Positions | None, list[DataWarning]]:
    """Held-out rows stay, since dropping those that a model gets wrong would flatter it."""
    if not file:
        return None, []
    listed = read_ids(Path(file).expanduser())
    found: dict[int, str] = {}
    for batch in corpus.batches(np.sort(corpus.part("train"))):
        ids = map(plain_id, corpus.take(batch, ["id"])["id"].to_pylist())
        found |= {position: name for position, name in zip(batch.tolist(), ids, strict=True) if name in listed}
    unknown = sorted(listed - set(found.values()))
    message = (
        f"{len(unknown):,} of the {len(listed):,} ids in {file} name no training row, so data.exclude does nothing "
        "with them. Ids are as in sample.csv, and validation and test rows are never excluded."
    )
    return np.array(list(found), np.int64), [DataWarning(message, unknown)] if unknown else []
