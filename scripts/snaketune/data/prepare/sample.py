"""Draw a point's training rows from its pool. For one seed, smaller samples lie inside larger ones."""

import numpy as np

from snaketune.data.prepare.corpus import PreparedCorpus
from snaketune.data.prepare.groups import TrainingGroups
from snaketune.data.prepare.hashing import hash_cells
from snaketune.store.rows import Rows, write_safe_csv
from snaketune.utils.arrays import is_among
from snaketune.utils.errors import UserError
from snaketune.utils.files import atomically
from snaketune.utils.rng import keyed_bits
from snaketune.workflow.params import SampleParams
from snaketune.workflow.paths import pool_part
from snaketune.workflow.prepared import own_rows
from snaketune.workflow.training_rows import beside

_IDS_AT_ONCE = 1 << 16


def sample(params: SampleParams) -> None:
    point, paths = params.point, params.paths.point(params.point)
    pool = Rows(params.paths.rows(pool_part(point.dataset_size)))
    keys, own = pool.column("key"), own_rows(params.paths, pool_part(point.dataset_size))
    shuffled = np.argsort(keyed_bits(point.seed, keys[:own]), kind="stable").astype(np.int64)
    if params.of_first_batch:
        shuffled = shuffled[_is_of_first_batch(pool, PreparedCorpus(params.paths))[shuffled]]
    size = point.sample_size(len(shuffled))
    if not size:
        raise UserError(
            f"{point.percent}% of {len(shuffled):,} rows is no row at all. Raise percent_sample or dataset_size."
        )
    if params.sample_by == "row":
        chosen = shuffled[:size]
    else:
        chosen = TrainingGroups(PreparedCorpus(params.paths), params.sample_by).sample(pool, shuffled, size, point.seed)
    ids = (pool.take(chosen[start : start + _IDS_AT_ONCE], ["id"]) for start in range(0, len(chosen), _IDS_AT_ONCE))
    write_safe_csv(paths.sample_ids, ["id"], ids)
    with atomically(paths.sample_rows) as draft, draft.open("wb") as file:
        np.save(file, beside(chosen, np.arange(own, len(pool)), keys, point.seed) if own < len(pool) else chosen)


def _is_of_first_batch(pool: Rows, corpus: PreparedCorpus) -> np.ndarray:
    first = corpus.training_batches()[0]
    if corpus.facts["modality"] == "text":
        return is_among(pool.column("key"), corpus.rows.column("key")[first])
    # Clips of two sources may have one name, and so one key.
    return is_among(hash_cells(pool.take(range(len(pool)), ["id"])["id"]), hash_cells(corpus.take(first, ["id"])["id"]))
