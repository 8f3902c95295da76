"""From rows of the corpus to rows that a model can take, in the schemas of `store`."""

import json
import os
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from snaketune.config.data import Filters
from snaketune.data.prepare.corpus import Positions, PreparedCorpus
from snaketune.data.prepare.decoded_audio import DecodedAudio
from snaketune.data.prepare.dropped_rows import DroppedRows, Outcome
from snaketune.data.prepare.hashing import Hashes, hash_cells, one_array
from snaketune.store.rows import (
    ACCEPTED_ANSWERS,
    SAMPLE_RATE,
    SPEECH_POOL_SCHEMA,
    SPEECH_SCHEMA,
    TEXT_SCHEMA,
)
from snaketune.tasks.encoding import Encoded, Encoder
from snaketune.utils.rng import keyed_bits

_BATCH_SAMPLES = 16 << 20
_CLIP_COLUMNS = ["id", "key", "text", "speaker", "language", "audio", "audio_bytes", "start", "end", "channel"]
Clip = dict[str, Any]


@dataclass(frozen=True)
class Usable:
    table: pa.Table
    positions: Positions
    sounds: Hashes | None = None
    """Hashes of the decoded audio alone."""


@dataclass(frozen=True)
class RowEncoder:
    """Every row that it is given comes out as usable, or is counted as dropped."""

    corpus: PreparedCorpus
    encoder: Encoder
    training: bool
    filters: Filters
    dropped: DroppedRows
    earlier: DecodedAudio | None = None
    excluded: Positions | None = None

    @property
    def is_speech(self) -> bool:
        return self.corpus.facts["modality"] == "speech"

    @property
    def schema(self) -> pa.Schema:
        if self.is_speech:
            return SPEECH_POOL_SCHEMA if self.training else SPEECH_SCHEMA
        schema = getattr(self.encoder, "schema", TEXT_SCHEMA)
        has_accepted = self.corpus.facts.get("has_accepted_answers") and not self.training
        return schema.append(ACCEPTED_ANSWERS) if has_accepted else schema

    def encode(self, positions: Positions) -> Iterator[Usable]:
        positions = self._within_word_limits(self._not_excluded(np.sort(positions)))
        if self.is_speech:
            return map(self._speech, self._clip_batches(positions))
        return map(self._text, self.corpus.batches(positions))

    def _not_excluded(self, positions: Positions) -> Positions:
        if self.excluded is None:
            return positions
        is_out = np.isin(positions, self.excluded)
        self.dropped.add_all(
            "filtered", "in data.exclude", self.corpus.take(positions[is_out], ["id"])["id"], positions[is_out]
        )
        return positions[~is_out]

    def _within_word_limits(self, positions: Positions) -> Positions:
        least, most = self.filters.min_words or 0, self.filters.max_words or np.inf
        if not (self.filters.min_words or self.filters.max_words):
            return positions
        kept = [positions[:0]]
        for batch in self.corpus.batches(positions):
            table = self.corpus.take(batch, ["id", "size", "text"])
            if self.corpus.facts["has_ids"]:
                words = table["size"].to_numpy()
            else:
                words = np.array([len(text.split()) for text in table["text"].to_pylist()])
            for reason, is_out in (("under min_words", words < least), ("over max_words", words > most)):
                self.dropped.add_all("filtered", reason, table["id"].filter(is_out), batch[is_out])
            kept.append(batch[(words >= least) & (words <= most)])
        return np.concatenate(kept)

    def _text(self, positions: Positions) -> Usable:
        names = ["id", "key", "text", "input_ids", "labels", *self.corpus.own_columns]
        rows = self.corpus.take(positions, names)
        encoded = self.encoder.encode(rows.drop_columns("key"), self.training)
        columns, is_usable = self._accept(encoded, rows, positions)
        ids = columns["input_ids"]
        if ACCEPTED_ANSWERS.name in self.schema.names:
            conversations = map(json.loads, rows["conversation"].to_pylist())
            columns["accepted"] = pa.array([each.get("accepted", []) for each in conversations], ACCEPTED_ANSWERS.type)
        labels = hash_cells(columns["labels"]) if "labels" in columns else 0
        further = (hash_cells(columns[name]) for name in ("reference", "token_type_ids") if name in columns)
        digests = keyed_bits(hash_cells(ids), labels, *further)
        columns |= {
            "digest": np.where(encoded.restarted, keyed_bits(digests, 1), digests),
            "length": pc.list_value_length(ids).fill_null(0),
        }
        return Usable(self._table(rows, columns, is_usable), positions[is_usable])

    def _speech(self, clips: list[Clip]) -> Usable:
        names = ("id", "key", "length", "audio", "text", "speaker", "language")
        rows = pa.Table.from_pylist(clips, pa.schema(map(SPEECH_SCHEMA.field, names)))
        positions = np.array([clip["position"] for clip in clips])
        sounds = np.array([xxh3_64_intdigest(clip["audio"]) for clip in clips], np.uint64)
        encoded = self.encoder.encode(rows.select(["id", "text", "language", "length"]), self.training)
        columns, is_usable = self._accept(encoded, rows, positions)
        seen = map(hash_cells, (columns["labels"], rows["text"], rows["language"]))
        columns["digest"] = keyed_bits(sounds, *seen)
        if self.training:
            columns |= _places(clips)
        return Usable(self._table(rows, columns, is_usable), positions[is_usable], sounds[is_usable])

    def _accept(
        self, encoded: Encoded, rows: pa.Table, positions: Positions
    ) -> tuple[dict[str, Any], NDArray[np.bool_]]:
        is_usable = np.ones(len(rows), bool)
        for at, (reason, detail) in (encoded.rejections | encoded.filtered).items():
            is_usable[at] = False
            outcome: Outcome = "filtered" if at in encoded.filtered else "rejected"
            self.dropped.add(outcome, reason, rows["id"][at].as_py(), detail, int(positions[at]))
        types = {name: self.schema.field(name).type for name in encoded.columns}
        return {name: one_array(cells).cast(types[name]) for name, cells in encoded.columns.items()}, is_usable

    def _table(self, rows: pa.Table, columns: dict[str, Any], is_usable: NDArray[np.bool_]) -> pa.Table:
        known = {name: rows[name] for name in rows.column_names} | columns
        cells = [known[each.name] if each.name in known else pa.nulls(len(rows), each.type) for each in self.schema]
        table = pa.table(cells, schema=self.schema)
        return table if is_usable.all() else table.filter(is_usable)

    def _clip_batches(self, positions: Positions) -> Iterator[list[Clip]]:
        batch, samples = [], 0
        for clip, audio in decoded_clips(self.corpus, positions, self.earlier):
            if isinstance(audio, Exception):
                detail = "".join(audio.args[1:])
                self.dropped.add("rejected", audio.args[0], clip["id"], detail, clip["position"])
            elif reason := self._duration_filter(len(audio) / SAMPLE_RATE):
                self.dropped.add("filtered", reason, clip["id"], f"{len(audio) / SAMPLE_RATE:.2f} s", clip["position"])
            else:
                batch.append(clip | {"audio": audio.tobytes(), "audio_bytes": None, "length": len(audio)})
                samples += len(audio)
            if samples > _BATCH_SAMPLES:
                yield batch
                batch, samples = [], 0
        if batch:
            yield batch

    def _duration_filter(self, seconds: float) -> str | None:
        if seconds < (self.filters.min_seconds or 0):
            return "under min_seconds"
        return "over max_seconds" if seconds > (self.filters.max_seconds or np.inf) else None


def _places(clips: list[Clip]) -> dict[str, pa.Array]:
    """Tells where segments lie. It is no part of their digest, since only training with timestamps reads it."""
    is_file = np.array([clip["start"] is None and clip["end"] is None for clip in clips])
    channels = [0 if clip["channel"] is None else clip["channel"] + 1 for clip in clips]
    return {
        "recording": pa.array(keyed_bits([clip["recording"] for clip in clips], channels), mask=is_file),
        "start": pa.array(np.array([clip["start"] or 0.0 for clip in clips]), mask=is_file),
    }


def _recordings(corpus: PreparedCorpus, positions: Positions) -> Iterator[list[Clip]]:
    """The clips of each recording together, in file order otherwise."""
    recordings = corpus.rows.column("recording")[positions]
    _, first, inverse = np.unique(recordings, return_index=True, return_inverse=True)
    order = np.argsort(first[inverse], kind="stable")
    group: list[Clip] = []
    for batch in corpus.batches(positions[order], rows=64):
        clips = corpus.take(batch, [*_CLIP_COLUMNS, "recording"]).to_pylist()
        for position, clip in zip(batch.tolist(), clips, strict=True):
            if group and clip["recording"] != group[0]["recording"]:
                yield group
                group = []
            group.append(clip | {"position": position})
    if group:
        yield group


def decoded_clips(
    corpus: PreparedCorpus, positions: Positions, earlier: DecodedAudio | None = None
) -> Iterator[tuple[Clip, Any]]:
    """Each clip with its samples or its error. The decoders release the GIL, so threads use all cores."""
    from snaketune.data.readers.audio import Segment, decode_segments
    from snaketune.data.readers.damage import damaged, is_silent

    check = "damaged_audio" not in corpus.skipped_checks

    def unless_silent(clip: Clip, audio: Any) -> Any:
        is_lost = check and clip["text"] and isinstance(audio, np.ndarray) and is_silent(audio)
        return damaged("audio is silent", "but has a transcript") if is_lost else audio

    def decode(clips: list[Clip]) -> list[tuple[Clip, Any]]:
        spoken = corpus.facts.get("language")
        segments = [Segment(clip["start"], clip["end"], clip["channel"], clip["language"] or spoken) for clip in clips]
        audio = decode_segments(clips[0]["audio"] or clips[0]["audio_bytes"], segments, check)
        return [(clip, unless_silent(clip, samples)) for clip, samples in zip(clips, audio, strict=True)]

    def reuse_or_decode(clips: list[Clip]) -> list[tuple[Clip, Any]]:
        known = [(clip, earlier.get(clip["id"]) if earlier else None) for clip in clips]
        missing = [clip for clip, samples in known if samples is None]
        decoded = iter(decode(missing) if missing else ())
        return [next(decoded) if samples is None else (clip, samples) for clip, samples in known]

    threads = min(os.cpu_count() or 1, 8)
    with ThreadPoolExecutor(threads) as pool:
        running: deque[tuple[Future, int]] = deque()
        for clips in _recordings(corpus, positions):
            running.append((pool.submit(reuse_or_decode, clips), len(clips)))
            # Look far ahead among short clips, but hold few long recordings in memory.
            while len(running) > threads and sum(count for _, count in running) > 16 * threads:
                yield from running.popleft()[0].result()
        for future, _ in running:
            yield from future.result()
