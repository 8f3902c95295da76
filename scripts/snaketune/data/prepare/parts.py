"""Filling one encoded part: a held-out set, or the first usable rows of the training order."""

import sys
from dataclasses import dataclass, field
from math import ceil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from tqdm import tqdm

from snaketune.config.base import SPEECH
from snaketune.config.data import ALWAYS
from snaketune.config.sweep import SECONDS, batches_of, number_of, unit_of
from snaketune.data.prepare.checks.registry import check_decoded
from snaketune.data.prepare.corpus import Positions, PreparedCorpus
from snaketune.data.prepare.decoded_audio import DecodedAudio, decoded_audio
from snaketune.data.prepare.dropped_rows import DroppedRows, check_broken_share, commonest, write_dropped
from snaketune.data.prepare.duplicates import suspect_sounds
from snaketune.data.prepare.encoding import RowEncoder
from snaketune.data.prepare.groups import TrainingGroups
from snaketune.data.prepare.hashing import Hashes
from snaketune.data.prepare.recordings import write_recordings
from snaketune.data.readers.by_clip import plain_id, read_ids
from snaketune.store.problems import DataWarning, write_warnings
from snaketune.store.rows import SAMPLE_RATE, Rows, row_writer
from snaketune.tasks import load_encoder
from snaketune.tasks.encoding import Encoder
from snaketune.utils.arrays import is_among
from snaketune.utils.console import log
from snaketune.utils.errors import UserError
from snaketune.utils.files import atomically, read_json, write_json
from snaketune.workflow.params import EncodeParams

_FORMAT = 1
_LENGTH_OF_UNIT = {"tokens": 1} | {unit: seconds * SAMPLE_RATE for unit, seconds in SECONDS.items()}
_UNIT_NAMES = {"tokens": "tokens", "h": "hours", "min": "minutes"}
_FIRST_ROUND_FOR_LENGTH = 32


@dataclass
class _Written:
    """The rows written so far, in the file's order. Some may prove to be duplicates or surplus."""

    positions: list[Positions] = field(default_factory=lambda: [np.zeros(0, np.int64)])
    lengths: list[NDArray[np.int32]] = field(default_factory=lambda: [np.zeros(0, np.int32)])
    sounds: list[Hashes] = field(default_factory=lambda: [np.zeros(0, np.uint64)])


class _Part:
    def __init__(self, params: EncodeParams, encoder: Encoder, earlier: DecodedAudio | None) -> None:
        self.params, self.corpus, self.dropped = params, PreparedCorpus(params.paths), DroppedRows()
        if self.corpus.facts.get("languages_were_found") and not getattr(encoder, "uses_languages", False):
            self.corpus.has_languages = False  # The model never sees them, so they must not change its rows.
        self.is_pool = params.part.startswith("size_")
        self.is_trained_on = self.is_pool or params.part == ALWAYS
        self.size = params.part.removeprefix("size_") if self.is_pool else "all"
        self.groups = (
            None if params.sample_by == "row" else TrainingGroups(self.corpus, params.sample_by).pool_order(params.seed)
        )
        self.order = self.groups.rows if self.groups else self.corpus.part("train" if self.is_pool else params.part)
        if batches := batches_of(self.size):
            self.order, self.size = np.concatenate(self.corpus.training_batches()[:batches]), "all"
        self.rank = np.zeros(len(self.corpus.rows), np.int64)
        self.rank[self.order] = np.arange(len(self.order))
        excluded, self.warnings = _excluded_rows(self.corpus, params.filters.exclude)
        self.encoder = RowEncoder(
            self.corpus, encoder, self.is_trained_on, params.filters, self.dropped, earlier, excluded
        )
        self.written = _Written()
        self.unit = unit_of(self.size)
        self.goal = np.inf if self.size == "all" else self._goal()
        self.held_out_sounds = self._held_out_sounds()

    def _goal(self) -> int:
        if self.unit:
            return ceil(number_of(self.size) * _LENGTH_OF_UNIT[self.unit])
        if int(self.size) > len(self.order):
            raise self._too_large(f"{len(self.order):,} training rows")
        return int(self.size)

    def _too_large(self, truth: str) -> UserError:
        return UserError(f"dataset_size is {self.size}, but the corpus has only {truth}. Lower it, or write all.")

    def _held_out_sounds(self) -> Hashes:
        if not self.encoder.is_speech or self.params.part.startswith("test"):
            return np.zeros(0, np.uint64)
        if not self.is_trained_on:
            tests = [self.corpus.part(name) for name in self.corpus.facts["splits"] if name.startswith("test")]
            return suspect_sounds(self.corpus, self.order, np.concatenate(tests))
        names = [
            name for name, part in self.corpus.facts["splits"].items() if name not in ("train", ALWAYS) and part["rows"]
        ]
        return np.concatenate([np.load(self.params.paths.encoded(name) / "sounds.npy") for name in names])

    def fill(self, path: Path) -> int:
        """Encode ever more of the order until the size is reached. Returns how many rows that took."""
        examined = reached = 0
        bar = tqdm(desc=self.params.part, unit=" rows", file=sys.stdout, disable=None, leave=False, delay=2)
        with bar, row_writer(path, self.encoder.schema) as writer:
            while reached < self.goal and examined < len(self.order):
                batch = self.order[examined : self._in_whole_groups(examined + self._next_round(examined, reached))]
                examined += len(batch)
                bar.total = examined
                for usable in self.encoder.encode(batch):
                    writer.write_table(usable.table)
                    self.written.positions.append(usable.positions)
                    self.written.lengths.append(usable.table["length"].to_numpy())
                    self.written.sounds += [] if usable.sounds is None else [usable.sounds]
                    bar.update(len(usable.table))
                read = self.corpus.facts["read"]
                check_broken_share(self.dropped.table(), examined, self.params.max_broken_share, drawn_from=read)
                distinct = self.distinct()[0]
                reached = int(self.amounts(distinct).sum())
        if self.size == "all":
            return examined
        if reached < self.goal:
            rows = f"{len(distinct):,} usable training rows"
            if self.unit:
                rows = f"{reached * 1000 // _LENGTH_OF_UNIT[self.unit] / 1000:,.15g} {_UNIT_NAMES[self.unit]} in {rows}"
            raise self._too_large(rows)
        ranks = self.rank[np.concatenate(self.written.positions)[distinct]]
        by_rank = np.argsort(ranks)
        last = np.searchsorted(np.cumsum(self.amounts(distinct)[by_rank]), self.goal)
        return self._in_whole_groups(int(ranks[by_rank[last]]) + 1)

    def _in_whole_groups(self, rows: int) -> int:
        return self.groups.rounded_up(rows) if self.groups else rows

    def _next_round(self, examined: int, reached: int) -> int:
        if self.size == "all":
            return len(self.order)
        if not reached:
            return max(examined, _FIRST_ROUND_FOR_LENGTH if self.unit else int(self.goal))
        return ceil((self.goal - reached) * examined / reached)

    def amounts(self, written: Positions) -> NDArray[np.int64]:
        """What each of these written rows adds towards the size."""
        if self.unit:
            return np.concatenate(self.written.lengths)[written].astype(np.int64)
        return np.ones(len(written), np.int64)

    def distinct(self) -> tuple[Positions, dict[str, Positions]]:
        """The written rows that stay, and the duplicates by reason. The earlier in the order stays."""
        positions, sounds = np.concatenate(self.written.positions), np.concatenate(self.written.sounds)
        is_given_test = self.params.part.startswith("test") and self.params.part not in self.corpus.facts["carved"]
        if not len(sounds) or is_given_test:
            return np.arange(len(positions)), {}
        by_rank = np.argsort(self.rank[positions])
        is_first = np.zeros(len(positions), bool)
        is_first[by_rank[np.unique(sounds[by_rank], return_index=True)[1]]] = True
        is_held_out = is_among(sounds, self.held_out_sounds)
        where = "validation or a test set" if self.is_trained_on else "a test set"
        return np.flatnonzero(is_first & ~is_held_out), {
            f"same audio in {where}": np.flatnonzero(is_held_out),
            "duplicate audio": np.flatnonzero(~is_first & ~is_held_out),
        }


def _excluded_rows(corpus: PreparedCorpus, file: str | None) -> tuple[Positions | None, list[DataWarning]]:
    """Finds the rows of `data.exclude`. Held-out rows stay: dropping those that a model gets wrong would flatter it."""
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


def encode_part(params: EncodeParams, encoder: Encoder) -> None:
    if params.paths.receipt("preprocess").exists() and params.task in SPEECH and params.part.startswith("size_"):
        facts = read_json(params.paths.corpus_facts)
        with decoded_audio(f"{facts['digest']} {facts.get('language')}", params.version) as earlier:
            _write_part(params, _Part(params, encoder, earlier))
            earlier.add(params.paths.rows(params.part))
    else:
        _write_part(params, _Part(params, encoder, None))


def _write_part(params: EncodeParams, part: _Part) -> None:
    with atomically(params.paths.encoded(params.part)) as folder:
        path = folder / params.paths.rows(params.part).name
        examined = part.fill(path)
        positions = np.concatenate(part.written.positions)
        kept, duplicates = part.distinct()
        kept = kept[part.rank[positions[kept]] < examined]
        for reason, written in duplicates.items():
            ids = part.corpus.take(positions[written], ["id"])["id"]
            part.dropped.add_all("filtered", reason, ids, positions[written])
        dropped = part.dropped.table()
        dropped = dropped.filter(part.rank[dropped["position"].to_numpy()] < examined)
        if not len(kept):
            raise _empty(params, dropped)
        if len(kept) < len(positions):
            _keep_only(path, kept, part.encoder.schema)
        if part.encoder.is_speech:
            check_decoded([Rows(path)], part.corpus.facts)
            np.save(folder / "sounds.npy", np.concatenate(part.written.sounds)[kept])
            if params.part.startswith("test"):
                write_recordings(part.corpus, positions[kept], folder / params.paths.recordings(params.part).name)
        write_dropped(folder, dropped.take(pc.sort_indices(dropped["position"])))
        write_warnings(folder, part.warnings)
        write_json(folder / "part.json", {"format": _FORMAT, "rows": len(kept), "examined": examined})
        if part.is_pool and ALWAYS in part.corpus.facts["splits"]:
            _append(path, Rows(params.paths.rows(ALWAYS)))
    log.debug("%s: %s rows%s", params.part, f"{len(kept):,}", f", {len(dropped):,} left out" if len(dropped) else "")


def _empty(params: EncodeParams, dropped: pa.Table) -> UserError:
    name = "train" if params.part.startswith("size_") else params.part
    if cause := commonest(dropped, with_filtered=True):
        return UserError(f"No usable row is left in {name}. {cause}")
    return UserError(f"The corpus has no {name} rows. Give data.source rows to train on, or give it a {name}.")


def _append(path: Path, more: Rows) -> None:
    rows = Rows(path)
    with row_writer(path, rows.schema) as writer:
        for batch in (*rows.batches, *more.batches):
            writer.write_batch(batch)


def _keep_only(path: Path, kept: Positions, schema: pa.Schema) -> None:
    rows = Rows(path)
    is_kept = np.zeros(len(rows), bool)
    is_kept[kept] = True
    with row_writer(path, schema) as writer:
        for batch in rows.batches:
            writer.write_batch(batch.filter(is_kept[: len(batch)]))
            is_kept = is_kept[len(batch) :]


def encode(params: EncodeParams) -> None:
    encode_part(params, load_encoder(params.task, params.paths.tokenizer))
