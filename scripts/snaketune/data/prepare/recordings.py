"""The recordings that a test set holds whole, for `long_form_wer`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from snaketune.data.prepare.corpus import Positions, PreparedCorpus, incomplete_path
from snaketune.store.rows import SAMPLE_RATE, SPEECH_SCHEMA, Rows, row_writer
from snaketune.utils.console import log
from snaketune.utils.files import remove
from snaketune.utils.rng import keyed_bits

Clip = dict[str, Any]

_COLUMNS = ["id", "key", "text", "speaker", "language", "start", "end", "channel"]
_FRAME = SAMPLE_RATE // 10
_MARGIN_FRAMES = 5  # Subtitles and annotators cut into the speech by about this much.
_UNTRANSCRIBED_SHARE = 0.02


def write_recordings(corpus: PreparedCorpus, tested: Positions, path: Path) -> None:
    """A row for each, with its segments' text in order. No file if there is none."""
    from snaketune.data.readers.audio import Segment, decode_recording
    from snaketune.data.readers.damage import BrokenAudio

    offered = 0
    with row_writer(path, SPEECH_SCHEMA) as writer:
        for source, segments in _fully_tested(corpus, tested):
            offered += 1
            language = segments[0]["language"] or corpus.facts.get("language")
            try:
                audio = decode_recording(source, Segment(channel=segments[0]["channel"], language=language))
            except BrokenAudio:  # Its segments were readable, so it is too long or damaged between them.
                continue
            if not _has_untranscribed_speech(audio, segments):
                writer.write_table(pa.Table.from_pylist([_row(audio, segments)], SPEECH_SCHEMA))
    if (kept := len(Rows(path))) < offered:
        log.info(
            "long_form_wer leaves out %d of %d recordings, which have sound or damage outside of their segments",
            *(offered - kept, offered),
        )
    if not kept:
        remove(path)


def _fully_tested(corpus: PreparedCorpus, tested: Positions) -> Iterator[tuple[str | bytes, list[Clip]]]:
    """Each channel that has several segments, all of them usable and among the `tested` rows."""
    columns = corpus.rows.take(np.arange(len(corpus.rows)), ["recording", "channel"])
    tracks = keyed_bits(columns["recording"].to_numpy(), pc.add(columns["channel"], 1).fill_null(0).to_numpy())
    _, track_of, sizes = np.unique(tracks, return_inverse=True, return_counts=True)
    is_whole = (sizes > 1) & (np.bincount(track_of[tested], minlength=len(sizes)) == sizes)
    if incomplete_path(corpus.folder).exists():
        is_whole[track_of[np.isin(columns["recording"].to_numpy(), np.load(incomplete_path(corpus.folder)))]] = False
    for track in np.flatnonzero(is_whole):
        positions = tested[track_of[tested] == track]
        segments = sorted(
            corpus.take(positions, _COLUMNS).to_pylist(), key=lambda each: (each["start"] or 0, each["id"])
        )
        spans = {(each["start"], each["end"]) for each in segments} - {(None, None)}
        if len(spans) == len(segments):  # A given test set may list the same audio twice.
            [source] = corpus.take(positions[:1], ["audio", "audio_bytes"]).to_pylist()
            yield source["audio"] or source["audio_bytes"], segments


def _has_untranscribed_speech(audio: NDArray, segments: list[Clip]) -> bool:
    """Whatever a model wrote for it would count as errors."""
    blocks = (audio[start : start + 1000 * _FRAME] for start in range(0, len(audio), 1000 * _FRAME))
    levels = np.concatenate([np.pad(block, (0, -len(block) % _FRAME)).reshape(-1, _FRAME).std(1) for block in blocks])
    is_inside, is_near = np.zeros((2, len(levels)), bool)
    for segment in segments:
        start = int((segment["start"] or 0) * SAMPLE_RATE / _FRAME)
        end = len(levels) if segment["end"] is None else int(segment["end"] * SAMPLE_RATE / _FRAME) + 1
        is_inside[start:end] = is_near[max(0, start - _MARGIN_FRAMES) : end + _MARGIN_FRAMES] = True
    is_loud = levels > np.quantile(levels[is_inside], 0.75) / 3
    return bool((is_loud & ~is_near).sum() > _UNTRANSCRIBED_SHARE * (is_loud & is_inside).sum())


def _row(audio: NDArray, segments: list[Clip]) -> Clip:
    """It is named after its first segment."""
    text, content = " ".join(each["text"] for each in segments if each["text"]), audio.tobytes()
    shared = {name: {each[name] for each in segments} for name in ("speaker", "language")}
    row = {name: values.pop() if len(values) == 1 else None for name, values in shared.items()}
    digest = xxh3_64_intdigest(f"{row['language']}\0{text}".encode(), seed=xxh3_64_intdigest(content))
    first = {name: segments[0][name] for name in ("id", "key")}
    return row | first | {"digest": digest, "length": len(audio), "audio": content, "text": text}
