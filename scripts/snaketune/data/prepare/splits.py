"""Which part each row belongs to. It follows from the seed and the rows' hashes, never from their order."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from snaketune.config.data import ALWAYS, DataSettings
from snaketune.config.tasks import Modality
from snaketune.data.prepare.corpus import CorpusRows, Positions
from snaketune.data.prepare.hashing import Hashes
from snaketune.data.readers.leftovers import ENOUGH_SPEAKERS
from snaketune.utils.arrays import distinct, is_among
from snaketune.utils.errors import UserError
from snaketune.utils.rng import keyed_bits, keyed_uniform

DEFAULT_SHARE = 0.1
DEFAULT_CAPS = {"speech": {"validation": 500, "test": 3_000}, "text": {"validation": 2_000, "test": 10_000}}
ENOUGH_GROUPS = {"recording": 3, "speaker": ENOUGH_SPEAKERS}
_SPLITTING, _CAPPING, _ORDERING = 1, 2, 3
_LINKED = "speaker and recording"

Wording = Callable[[Positions], list[str]]
"""For rows whose texts or prompts may be equal but for case and punctuation: strings that are equal if they are."""


@dataclass(frozen=True)
class Index:
    """What splitting knows of each row."""

    key: Hashes
    identity: Hashes
    """It is equal for duplicates."""
    groups: dict[str, Hashes]
    """`text`, and where known `speaker`, `recording`, `prompt`, a `split_by` column and `sample_group`. 0: unknown."""
    given: dict[str, Positions]
    """Each part's rows. Those that came without a split are in `train`."""
    are_commands: bool = False
    """A split by text would then test only words that were never trained on."""


@dataclass
class Splits:
    parts: dict[str, Positions] = field(default_factory=dict)
    filtered: list[tuple[str, Positions]] = field(default_factory=list)
    carved: list[str] = field(default_factory=list)
    """The held-out parts that were split off from train, and not given."""
    split_by: str | None = None
    notes: list[str] = field(default_factory=list)
    batches: list[int] = field(default_factory=list)
    """With `data.splits`: the number of training rows up to the end of each."""

    def leave_out(self, rows: Positions, is_out: NDArray[np.bool_], reason: str) -> Positions:
        if not is_out.any():
            return rows
        self.filtered.append((reason, np.sort(rows[is_out])))
        return rows[~is_out]


def split(
    index: Index,
    data: DataSettings,
    modality: Modality,
    wording: Wording | None = None,
    splits: Splits | None = None,
    whole: Collection[str] = (),
) -> Splits:
    """The held-out parts named in `whole` are not cut to their size."""
    splits = splits or Splits()
    parts = splits.parts = _without_duplicates(index, splits)
    if wording and not data.split_by:
        _without_held_out_wording(index, wording, splits)
    sizes = {"validation": data.validation_size, "test": data.test_size}
    caps = DEFAULT_CAPS[modality]
    splits.carved = [name for name in ("test", "validation") if len(parts["train"]) and not len(parts[name])]
    for name, rows in parts.items():
        if name not in ("train", ALWAYS, *whole) and len(rows):
            kind = "validation" if name == "validation" else "test"
            size = 1.0 if name != kind and isinstance(sizes[kind], float) else sizes[kind]
            parts[name] = _capped(rows, size or caps[kind], index, data.seed, kind, splits)
            if size is None and len(rows) > caps[kind]:
                splits.notes.append(f"{name} was cut from {len(rows):,} to {caps[kind]:,} rows by data.{kind}_size.")
    if splits.carved:
        _split_off_held_out(index, data, sizes, caps, splits)
    train = parts["train"]
    parts["train"] = train[np.argsort(keyed_bits(data.seed, _ORDERING, index.key[train]), kind="stable")]
    return splits


def _without_duplicates(index: Index, splits: Splits) -> dict[str, Positions]:
    """A given test set stays as it is. Validation gives way to it, and training to both."""
    parts = dict(index.given)
    held_out = np.concatenate([rows for name, rows in parts.items() if name.startswith("test")])
    for name, reason in (("validation", "also in a test set"), ("train", "also in validation or a test set")):
        rows = parts[name]
        if len(held_out):
            rows = splits.leave_out(rows, is_among(index.identity[rows], index.identity[held_out]), reason)
        parts[name] = splits.leave_out(rows, _is_repeat(index.identity[rows]), "duplicate")
        held_out = np.concatenate([held_out, index.given["validation"]])
    return parts


def _without_held_out_wording(index: Index, wording: Wording, splits: Splits) -> None:
    """The hashes ignore all punctuation and spaces, so they only find the suspects: `11 * 2` is not `11 - 2`."""
    parts, kind = splits.parts, "prompt" if "prompt" in index.groups else "text"
    hashes = index.groups[kind]
    held_out = np.concatenate([rows for name, rows in parts.items() if name.startswith("test")])
    for name, where in (("validation", "a test set"), ("train", "validation or a test set")):
        if len(held_out) and (is_out := is_among(hashes[parts[name]], hashes[held_out])).any():
            suspects = parts[name][is_out]
            known = set(wording(held_out[is_among(hashes[held_out], hashes[suspects])]))
            is_out[is_out] = [each in known for each in wording(suspects)]
            parts[name] = splits.leave_out(parts[name], is_out, f"{kind} also in {where}")
        held_out = np.concatenate([held_out, parts["validation"]])


def with_true_recordings(index: Index, corpus: CorpusRows) -> Index:
    """Splits go by a recording's name within its source, which a recording of another source may have too."""
    if "recording" not in corpus.rows.schema.names:
        return index
    return replace(index, groups=index.groups | {"recording": corpus.rows.column("recording")})


def keep_fixed_corpus_apart(index: Index, split_by: str | None, splits: Splits) -> None:
    """`data.always` loses what the study's own corpus has, and what would leak its held-out rows."""
    parts, rows = splits.parts, splits.parts[ALWAYS]
    own = np.concatenate([each for name, each in index.given.items() if name != ALWAYS])
    rows = splits.leave_out(rows, is_among(index.identity[rows], index.identity[own]), "in data.source as well")
    rows = splits.leave_out(rows, _is_repeat(index.identity[rows]), "duplicate")
    for name, held_out in parts.items():
        if name.startswith(("test", "validation")):
            rows = without_held_out_groups(index, rows, parts["train"], held_out, split_by, splits)
    if not len(rows):
        raise UserError("No row of data.always is left: all are in data.source too, or would leak its held-out rows.")
    parts[ALWAYS] = rows


def without_held_out_groups(
    index: Index, rows: Positions, train: Positions, held_out: Positions, split_by: str | None, splits: Splits
) -> Positions:
    """Leaves out the further training rows that share with a held-out row what the splits keep apart."""
    usual = ("speaker", "recording", "prompt" if "prompt" in index.groups else "text")
    for name in [split_by] if split_by else usual:
        if name in index.groups:
            groups = index.groups[name]
            known = groups[held_out][groups[held_out] != 0]
            apart = known[~is_among(known, groups[train][is_among(groups[train], known)])]
            if split_by or 2 * len(apart) > len(known):
                rows = splits.leave_out(rows, is_among(groups[rows], apart), f"{name} also in validation or a test set")
    return rows


def _is_repeat(hashes: Hashes) -> NDArray[np.bool_]:
    ascending = np.sort(hashes)
    suspects = np.flatnonzero(is_among(hashes, ascending[1:][ascending[1:] == ascending[:-1]]))
    is_repeat = np.zeros(len(hashes), bool)
    is_repeat[suspects] = True
    is_repeat[suspects[np.unique(hashes[suspects], return_index=True)[1]]] = False
    return is_repeat


def _capped(rows: Positions, size: int | float, index: Index, seed: int, kind: str, splits: Splits) -> Positions:
    draws = keyed_uniform(seed, _CAPPING, index.key[rows])
    count = size if isinstance(size, int) else max(1, int((draws < size).sum()))
    is_out = np.ones(len(rows), bool)
    is_out[np.argsort(draws, kind="stable")[:count]] = False
    return splits.leave_out(rows, is_out, f"beyond {kind}_size")


def _split_off_held_out(
    index: Index,
    data: DataSettings,
    sizes: dict[str, int | float | None],
    caps: dict[str, int],
    splits: Splits,
) -> None:
    rows = splits.parts["train"]
    for grouping in [data.split_by] if data.split_by else _default_groupings(index, rows):
        draws = keyed_uniform(data.seed, _SPLITTING, _groups(index, grouping, rows))
        is_left = np.ones(len(rows), bool)
        chosen = {}
        for name in splits.carved:
            # Test draws from one end and validation from the other, so neither's size moves the other's rows.
            ends = np.where(is_left, draws if name == "test" else 1 - draws, np.inf)
            chosen[name] = is_left & (ends <= _threshold(ends, sizes[name], caps[name]))
            is_left &= ~chosen[name]
        # A default grouping gives way if a few large groups would take most rows from training.
        counts = [_count(sizes[name], len(rows)) for name in chosen]
        if is_left.sum() >= max(1, 0.6 * (len(rows) - sum(counts))):
            break
    if not is_left.any():
        count = len(distinct(draws))
        raise UserError(
            f"No row is left for training once {' and '.join(splits.carved)} are taken from "
            f"{len(rows):,} rows with {count:,} distinct values of {grouping}. Add data, lower "
            "data.test_size and data.validation_size, or change data.split_by. "
            "To score only, write source: {test: ...}."
        )
    splits.split_by = grouping
    if grouping == _LINKED:
        splits.split_by = "speaker"
        splits.notes.append("The rows were split by speaker, with each recording on one side.")
    elif grouping == "recording" and not data.split_by and _share_speakers(index, rows[is_left], rows[~is_left]):
        splits.notes.append("Held-out recordings have speakers of training, as there are too few to keep them apart.")
    splits.parts["train"] = rows[is_left]
    for name, is_chosen in chosen.items():
        # The last group's surplus cannot go to training, where it would leak.
        size = 1.0 if isinstance(sizes[name], float) else sizes[name] or caps[name]
        splits.parts[name] = _capped(rows[is_chosen], size, index, data.seed, name, splits)


def _count(size: int | float | None, rows: int) -> float:
    return size if isinstance(size, int) else rows * (size or DEFAULT_SHARE)


def _threshold(draws: NDArray[np.float64], size: int | float | None, cap: int) -> float:
    def reaching(count: int) -> float:
        last = min(count, len(draws)) - 1
        return float(np.partition(draws, last)[last])

    if isinstance(size, int):
        return reaching(size)
    return max(reaching(1), size or min(DEFAULT_SHARE, reaching(cap)))


def _default_groupings(index: Index, rows: Positions) -> list[str]:
    if "prompt" in index.groups:
        return ["prompt"]
    groupings = []
    for name, enough in ENOUGH_GROUPS.items():
        if name in index.groups:
            known = index.groups[name][rows]
            known = known[known != 0]
            count = len(distinct(known))
            is_segmented = count < len(known)
            if count >= enough and 2 * len(known) > len(rows) and (name == "speaker" or is_segmented):
                groupings.append(name)
    if groupings == ["recording", "speaker"]:
        linked, sizes = np.unique(_groups(index, _LINKED, rows), return_counts=True)
        # A host who is in every recording links them all.
        if ENOUGH_GROUPS["recording"] <= len(linked) < len(distinct(_groups(index, "recording", rows))):
            groupings = [_LINKED] * bool(2 * sizes.max() <= len(rows)) + groupings
    return [*groupings, "row" if index.are_commands else "text"]


def _linked_groups(recordings: Hashes, speakers: Hashes) -> Hashes:
    """The lowest speaker that each row reaches through shared speakers and recordings."""
    speakers = np.where(speakers != 0, speakers, recordings)
    groups, sides = speakers, [np.unique(each, return_inverse=True)[1] for each in (recordings, speakers)]
    while True:
        before = groups
        for side in sides:
            lowest = np.full(side.max() + 1, np.iinfo(np.uint64).max, np.uint64)
            np.minimum.at(lowest, side, groups)
            groups = lowest[side]
        if (groups == before).all():
            return groups


def _share_speakers(index: Index, rows: Positions, others: Positions) -> bool:
    speakers = index.groups.get("speaker")
    return speakers is not None and bool((is_among(speakers[others], speakers[rows]) & (speakers[others] != 0)).any())


def _groups(index: Index, grouping: str, rows: Positions) -> Hashes:
    if grouping == "row":
        return index.key[rows]
    if grouping == _LINKED:
        return _linked_groups(_groups(index, "recording", rows), index.groups["speaker"][rows])
    if grouping not in index.groups:
        raise UserError(f"data.split_by is {grouping}, but no row has one. Name its column in data.columns.")
    groups = index.groups[grouping][rows]
    return np.where(groups != 0, groups, index.groups["text"][rows])
