"""Decoding audio to mono int16 at 16 kHz, with no system FFmpeg."""

import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray

from snaketune.data.limits import MAX_CLIP_SECONDS, MAX_RECORDING_SECONDS, MAX_TRANSCRIBED_SECONDS
from snaketune.data.readers import containers
from snaketune.data.readers.damage import BrokenAudio, Levels, check_length, outlasts_its_header
from snaketune.store.rows import SAMPLE_RATE
from snaketune.utils.errors import UserError

Samples = NDArray[np.int16]
Blocks = Iterable[NDArray[np.float32]]
"""Each has the shape (frames, channels)."""

_BLOCK_FRAMES = 1 << 20
_SEEKS_EXACTLY = ("WAV", "WAVEX", "FLAC", "AIFF", "NIST", "RF64", "W64")
_UNKNOWN_FRAMES = 2**62
_OVERHANG_SECONDS = 1.0
"""How far a segment may run past its recording, as the last subtitle often does."""


@dataclass(frozen=True)
class Segment:
    start: float | None = None
    end: float | None = None
    channel: int | None = None
    language: str | None = None
    """It chooses among a video's audio tracks."""


def decode_file(path: Path | str) -> Samples:
    """A recording that is only to be transcribed, which may be far longer than a corpus's clip."""
    try:
        with _opened(str(path)) as file:
            return _decode_whole(str(path), file, Segment(), MAX_TRANSCRIBED_SECONDS, check=False)
    except BrokenAudio as error:
        raise UserError(f"{path}: {': '.join(error.args)}.") from error


def decode_recording(audio: str | bytes, whole: Segment) -> Samples:
    """All of a recording that a corpus cuts into segments."""
    with _opened(audio) as file:
        return _decode_whole(audio, file, whole, MAX_RECORDING_SECONDS, check=False)


def decode_segments(audio: str | bytes, segments: list[Segment], check: bool = True) -> list[Samples | BrokenAudio]:
    """Decodes segments of one recording, given as a path or bytes. No stretch of a channel is decoded twice.

    With `check`, audio that decodes but is damaged is broken too.
    """
    clips: dict[Segment, Samples | BrokenAudio] = {}
    for channel, language in {(segment.channel, segment.language) for segment in segments}:
        wanted = [segment for segment in segments if (segment.channel, segment.language) == (channel, language)]
        try:
            clips |= zip(wanted, _decode(audio, wanted, check), strict=True)
        except BrokenAudio as error:
            clips |= dict.fromkeys(wanted, error)
    return [clips[segment] for segment in segments]


class _Sound(soundfile.SoundFile):
    def seekable(self) -> bool:
        # Otherwise soundfile seeks after every read, which restarts an MP3 decoder and leaves a click.
        return False


@contextmanager
def _opened(audio: str | bytes) -> Iterator[BinaryIO]:
    try:
        with io.BytesIO(audio) if isinstance(audio, bytes) else Path(audio).open("rb") as file:
            yield file
    except soundfile.LibsndfileError as error:
        raise BrokenAudio("unreadable audio", error.error_string.rstrip(".")) from error
    except OSError as error:
        raise BrokenAudio("unreadable audio", error.strerror or "") from error


def _decode(audio: str | bytes, segments: list[Segment], check: bool) -> list[Samples | BrokenAudio]:
    is_cut = any(segment.start or segment.end for segment in segments)
    limit = MAX_RECORDING_SECONDS if is_cut else MAX_CLIP_SECONDS
    with _opened(audio) as file:
        if is_cut and not containers.container_format(file):
            with _Sound(audio if isinstance(audio, str) else file) as sound:
                if sound.format in _SEEKS_EXACTLY:
                    return [_read_segment(sound, segment, check) for segment in segments]
        whole = _decode_whole(audio, file, segments[0], limit, check, is_cut)
    spans = [_span(segment, len(whole), SAMPLE_RATE) for segment in segments]
    return [span if isinstance(span, BrokenAudio) else whole[span] for span in spans]


def _decode_whole(
    audio: str | bytes, file: BinaryIO, whole: Segment, limit: int, check: bool, is_cut: bool = False
) -> Samples:
    """The times of `whole` are not read."""
    if kind := containers.container_format(file):
        return _decode_container(file, kind, whole, limit, check)
    with _Sound(audio if isinstance(audio, str) else file) as sound:
        if sound.format == "MP3" and outlasts_its_header(file, sound.frames):
            return _decode_container(file, "mp3", whole, limit, check)
        if limit * sound.samplerate < sound.frames < _UNKNOWN_FRAMES:
            raise _too_long(limit)
        samples = _read(sound, sound.frames, whole.channel, limit, check)
        # The segments that lie inside a recording are whole, even if its end is lost.
        if check and not is_cut:
            check_length(sound, file, len(samples) / SAMPLE_RATE)
        return samples


def _read(sound: _Sound, frames: int, channel: int | None, limit: int, check: bool) -> Samples:
    levels = Levels(is_float=sound.subtype in ("FLOAT", "DOUBLE")) if check else None
    return _to_samples(_blocks(sound, frames), sound.samplerate, channel, limit, levels)


def _span(segment: Segment, frames: int, rate: int) -> slice | BrokenAudio:
    start = round((segment.start or 0) * rate)
    end = frames if segment.end is None else round(segment.end * rate)
    if start >= min(end, frames) or end > frames + _OVERHANG_SECONDS * rate:
        return BrokenAudio("segment lies outside its recording", f"which lasts {frames / rate:.2f} s")
    return _too_long(MAX_CLIP_SECONDS) if end - start > MAX_CLIP_SECONDS * rate else slice(start, end)


def _read_segment(sound: _Sound, segment: Segment, check: bool) -> Samples | BrokenAudio:
    span = _span(segment, sound.frames, sound.samplerate)
    if isinstance(span, BrokenAudio):
        return span
    try:
        sound.seek(span.start)
        return _read(sound, span.stop - span.start, segment.channel, MAX_CLIP_SECONDS, check)
    except BrokenAudio as error:
        return error
    except soundfile.LibsndfileError as error:
        return BrokenAudio("unreadable audio", error.error_string.rstrip("."))


def _blocks(sound: _Sound, frames: int) -> Blocks:
    while frames > 0 and len(block := sound.read(min(frames, _BLOCK_FRAMES), "float32", always_2d=True)):
        frames -= len(block)
        yield block


def _decode_container(file: BinaryIO, kind: str, whole: Segment, limit: int, check: bool) -> Samples:
    with containers.opened(file, kind) as container:
        if kind != "mp3" and (container.duration or 0) > limit * 1_000_000:
            raise _too_long(limit)
        blocks = containers.played(container, whole.language)
        if (first := next(blocks, None)) is None:
            raise BrokenAudio("empty audio")
        levels = Levels(is_float=False) if check else None
        return _to_samples((block for block, _ in chain([first], blocks)), first[1], whole.channel, limit, levels)


def _to_samples(blocks: Blocks, rate: int, channel: int | None, limit: int, levels: Levels | None) -> Samples:
    resampler = soxr.ResampleStream(rate, SAMPLE_RATE, 1) if rate != SAMPLE_RATE else None
    pieces, frames = [], 0
    for block in blocks:
        frames += len(block)
        if frames > limit * rate:
            raise _too_long(limit)
        mono = _mono(block, channel)
        if levels:
            levels.add(block if channel is None else mono[:, None], mono)
        pieces.append(_quantized(resampler.resample_chunk(mono) if resampler else mono))
    if resampler:
        pieces.append(_quantized(resampler.resample_chunk(np.zeros(0, np.float32), last=True)))
    if not sum(map(len, pieces)):
        raise BrokenAudio("empty audio")
    if levels:
        levels.check()
    return np.concatenate(pieces)


def _mono(block: NDArray[np.float32], channel: int | None) -> NDArray[np.float32]:
    channels = block.shape[1]
    if channel is not None and channel >= channels:
        raise BrokenAudio("no such channel", f"the file has {channels}, counted from 0")
    if channel is not None or channels == 1:
        return np.ascontiguousarray(block[:, channel or 0])
    return sum((block[:, each] for each in range(1, channels)), block[:, 0]) / np.float32(channels)


def _quantized(samples: NDArray[np.float32]) -> Samples:
    if not np.isfinite(samples).all():
        raise BrokenAudio("unreadable audio", "it holds values that are not numbers")
    return np.rint(samples * 32768).clip(-32768, 32767).astype(np.int16)


def _too_long(limit: int) -> BrokenAudio:
    return BrokenAudio(f"audio longer than {limit:,} s", "cut it with start and end columns or subtitles")
