"""Draw a point's training rows from its pool. For one seed, smaller samples lie inside larger ones."""

import numpy as np

from snaketune.data.prepare.corpus import PreparedCorpus
from snaketune.data.prepare.groups import TrainingGroups
from snaketune.data.prepare.safe_csv import write_safe_csv
from snaketune.data.prepare.splits import is_among
from snaketune.errors import UserError
from snaketune.files import atomically
from snaketune.pipeline.jobs import SampleJob
from snaketune.pipeline.paths import pool_part
from snaketune.rng import keyed_bits
from snaketune.steps._entry import run_step
from snaketune.store import Rows

_IDS_AT_ONCE = 1 << 20


def sample(job: SampleJob) -> None:
    point, paths = job.point, job.paths.point(job.point)
    pool = Rows(job.paths.rows(pool_part(point.dataset_size)))
    keys = pool.column("key")
    shuffled = np.argsort(keyed_bits(point.seed, keys), kind="stable").astype(np.int64)
    if job.of_first_batch:
        corpus = PreparedCorpus(job.paths)
        shuffled = shuffled[is_among(keys[shuffled], corpus.rows.column("key")[corpus.training_batches()[0]])]
    size = point.sample_size(len(shuffled))
    if not size:
        raise UserError(
            f"{point.percent}% of {len(shuffled):,} rows is no row at all. Raise percent_sample or dataset_size."
        )
    if job.sample_by == "row":
        chosen = shuffled[:size]
    else:
        chosen = TrainingGroups(PreparedCorpus(job.paths), job.sample_by).sample(pool, shuffled, size, point.seed)
    ids = (pool.take(chosen[start : start + _IDS_AT_ONCE], ["id"]) for start in range(0, len(chosen), _IDS_AT_ONCE))
    write_safe_csv(paths.sample_ids, ["id"], ids)
    with atomically(paths.sample_rows) as draft, draft.open("wb") as file:
        np.save(file, chosen)


if __name__ == "__main__":
    run_step(sample)
