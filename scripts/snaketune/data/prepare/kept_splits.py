"""`data.splits`: listed rows keep their part and their place, and the others join training as one more batch."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from snaketune.config.data import ALWAYS, DataSettings
from snaketune.data.prepare.corpus import CorpusRows, Positions
from snaketune.data.prepare.hashing import Hashes, hash_cells
from snaketune.data.prepare.splits import (
    Index,
    Splits,
    Wording,
    split,
    with_true_recordings,
    without_held_out_groups,
)
from snaketune.store.rows import without_formulas
from snaketune.utils.arrays import is_among
from snaketune.utils.errors import UserError
from snaketune.utils.rng import keyed_bits
from snaketune.utils.wording import counted
from snaketune.workflow.params import PreprocessParams
from snaketune.workflow.splits_file import UNUSED, read_splits

_NOWHERE = np.zeros(0, np.int64)
_FILE_AND_LINE = r"\.\w+:\d+$"


def lists_given_ids(params: PreprocessParams) -> bool:
    """Other files name a study's texts too, such as `data.exclude`, so a new batch must not rename them."""
    if not params.splits or params.modality != "text":
        return False
    ids = read_splits(Path(str(params.data.splits)).expanduser())["id"]
    return not pc.all(pc.match_substring_regex(ids, _FILE_AND_LINE), min_count=0).as_py()


def split_as_listed(params: PreprocessParams, corpus: CorpusRows, index: Index, wording: Wording | None) -> Splits:
    data, file = params.data, Path(str(params.data.splits)).expanduser()
    listed, splits = _listed(file, data), Splits()
    rows = _rows_listed(listed, corpus, index, file, splits, is_text=params.modality == "text")
    parts = {name: rows[_is(listed, name)] for name in listed["split"].unique().to_pylist()}
    is_listed = np.zeros(len(index.key), bool)
    is_listed[rows[rows >= 0]] = True
    old = parts.pop("train", _NOWHERE)
    batches = listed["batch"].fill_null(1).to_numpy()[_is(listed, "train")][old >= 0]
    old, unused = old[old >= 0], parts.pop(UNUSED, _NOWHERE)
    splits.leave_out(unused, unused >= 0, "beyond test_size")
    given = {name: np.sort(parts[name]) if name in parts else own for name, own in index.given.items()}
    for name in parts:
        others = index.given[name][~is_listed[index.given[name]]]
        splits.leave_out(others, np.ones(len(others), bool), f"held out by its source, but not in {file.name}")
    # The listed rows come first, so that of two duplicates the new one goes.
    given["train"] = np.concatenate([old, index.given["train"][~is_listed[index.given["train"]]]])
    split(replace(index, given=given), data, params.modality, wording, splits, whole=set(parts))
    train = splits.parts["train"]
    held_out = np.concatenate([splits.parts["test"], splits.parts["validation"]])
    index = with_true_recordings(index, corpus)
    new = without_held_out_groups(index, train[~is_listed[train]], old, held_out, data.split_by, splits)
    stays = np.zeros(len(index.key), bool)
    stays[train] = True
    splits.parts["train"] = np.concatenate([old[stays[old]], new])
    ends = np.cumsum(np.bincount(batches[stays[old]], minlength=2)[1:]).tolist()
    splits.batches = ends + [ends[-1] + len(new)] * bool(len(new))
    splits.carved = [name for name in ("test", "validation") if not len(index.given[name])]
    if len(new):
        splits.notes.append(
            f"Batch {len(splits.batches)} is {counted(len(new), 'training row')} that {file.name} lacks. Before you "
            f"add more, replace {file.name} with the new data/splits.csv, so that this batch stays a point."
        )
    return splits


def _listed(file: Path, data: DataSettings) -> pa.Table:
    """Gives the file's rows in the order of training, less those of extra test sets that the config has no longer."""
    listed = read_splits(file)
    names = listed["split"].unique().to_pylist()
    known = ["train", "validation", "test", UNUSED, *(f"test_{name}" for name in data.extra_tests)]
    if unknown := [name for name in names if name not in known and not name.startswith("test_")]:
        raise UserError(f'{file} has the split "{unknown[0][:40]}". Write train, validation or test.')
    if absent := [name for name in ("validation", "test") if name not in names]:
        raise UserError(f"{file} lists no {absent[0]} row, so it cannot hold the study to its splits.")
    batches = np.unique(listed["batch"].filter(_is(listed, "train")).fill_null(1).to_numpy())
    if len(batches) and (batches[0] != 1 or batches[-1] > len(listed)):
        raise UserError(f"{file} must count its batches from 1.")
    listed = listed.filter(pc.is_in(listed["split"], pa.array(known)))
    order = np.lexsort([listed["order"].fill_null(len(listed)).to_numpy(), listed["batch"].fill_null(1).to_numpy()])
    return listed.take(order)


def _is(listed: pa.Table, split: str) -> np.ndarray:
    return pc.equal(listed["split"], split).to_numpy()


def _rows_listed(
    listed: pa.Table, corpus: CorpusRows, index: Index, file: Path, splits: Splits, is_text: bool
) -> Positions:
    """Gives each one's position in the corpus, or -1. A key finds a row that has moved, and an id a corrected one."""
    everything = corpus.batches(np.arange(len(index.key)))
    ids = np.concatenate([hash_cells(without_formulas(corpus.take(run, ["id"])["id"])) for run in everything])
    listed_ids, keys = np.concatenate(list(map(hash_cells, listed["id"].chunks))), listed["key"].to_numpy()
    rows, is_free = np.full(len(listed), -1), np.ones(len(ids), bool)
    is_free[index.given.get(ALWAYS, _NOWHERE)] = False
    for wanted, offered in (
        (keyed_bits(keys, listed_ids), keyed_bits(index.key, ids)),
        (keys, index.key),
        (listed_ids, ids),
    ):
        open_, free = np.flatnonzero(rows < 0), np.flatnonzero(is_free)
        if is_text and wanted is listed_ids:  # Another text on a held-out row's line is not that row.
            is_line = pc.match_substring_regex(listed["id"].take(open_), _FILE_AND_LINE).to_numpy()
            open_ = open_[~is_line | (keys[open_] == 0) | _is(listed, "train")[open_]]
        found, at = _pairs(wanted[open_], offered[free])
        rows[open_[found]], is_free[free[at]] = free[at], False
    if changed := int(np.sum((rows >= 0) & (keys != 0) & (index.key[rows] != keys))):
        splits.notes.append(f"{counted(changed, 'row')} of {file.name} had changed, and went by the id.")
    is_optional = _is(listed, "train") | _is(listed, UNUSED)
    if len(lost := np.flatnonzero((rows < 0) & ~is_optional)):
        raise UserError(
            f"The corpus lacks {len(lost):,} of the held-out rows in {file}, such as {listed['id'][lost[0]].as_py()}. "
            "Put them back, or delete their lines to go on without them."
        )
    if gone := int(np.sum((rows < 0) & _is(listed, "train"))):
        splits.notes.append(f"The corpus lacks {counted(gone, 'training row')} of {file.name}.")
    return rows


def _pairs(ours: Hashes, theirs: Hashes) -> tuple[Positions, Positions]:
    """Pairs equal hashes one to one, the first with the first."""
    asked = np.flatnonzero(is_among(ours, theirs))
    if not len(asked):
        return _NOWHERE, _NOWHERE
    asked, order = asked[np.argsort(ours[asked], kind="stable")], np.argsort(theirs, kind="stable")
    ours, theirs = ours[asked], theirs[order]
    at = np.searchsorted(theirs, ours) + np.arange(len(ours)) - np.searchsorted(ours, ours)
    is_found = at < np.searchsorted(theirs, ours, side="right")
    return asked[is_found], order[at[is_found]]
