"""The rows that a point trains on: its sample, then those of `data.always`, then the model-labelled ones."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from snaketune.store.rows import Rows
from snaketune.utils.arrays import distinct
from snaketune.utils.rng import keyed_bits
from snaketune.workflow.params import TrainParams
from snaketune.workflow.paths import pool_part
from snaketune.workflow.prepared import own_rows

_FURTHER_ROWS_PER_OWN = 3


def training_pool(params: TrainParams) -> Rows:
    pool = Rows(params.paths.rows(pool_part(params.point.dataset_size)))
    if folder := params.model_labelled:
        labelled, unlabelled = (Rows(each / "rows.arrow").batches for each in (folder, params.paths.unlabelled))
        for labels, inputs in zip(labelled, unlabelled, strict=True):
            columns = [(labels if name in labels.column_names else inputs)[name] for name in pool.schema.names]
            pool.append(pa.record_batch(columns, schema=pool.schema))
    return pool


def training_sample(params: TrainParams) -> NDArray:
    """Gives positions in `training_pool`, in the order of which pilots take the start."""
    sample, part = np.load(params.paths.point(params.point).sample_rows), pool_part(params.point.dataset_size)
    if not params.model_labelled or not len(kept := np.load(params.model_labelled / "kept.npy")):
        return sample
    own, stored = own_rows(params.paths, part), len(Rows(params.paths.rows(part)))
    further = np.concatenate([np.arange(own, stored), stored + kept])
    return beside(distinct(sample[sample < own]), further, training_pool(params).column("key"), params.point.seed)


def beside(sample: NDArray, further: NDArray, keys: NDArray, seed: int) -> NDArray:
    """Repeats a small sample, lest the further rows drown it, and mixes the two, as pilots take the start."""
    repeats = -(-len(further) // (_FURTHER_ROWS_PER_OWN * len(sample)))
    rows = np.concatenate([np.tile(sample, repeats), further])
    copies = np.concatenate([np.repeat(np.arange(repeats), len(sample)), np.zeros_like(further)])
    return rows[np.argsort(keyed_bits(seed, keys[rows], copies), kind="stable")]
