"""What FFmpeg decodes, through PyAV, as a player would: videos, AAC, and MP3s that do not state their length."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from snaketune.config.languages import language_code
from snaketune.data.readers.damage import BrokenAudio
from snaketune.utils.errors import UserError

_SHORTEST_GAP_SECONDS = 0.1
"""Less is an encoder's delay or the jitter of timestamps."""
_SILENCE_FRAMES = 1 << 20


@dataclass(frozen=True)
class Track:
    number: int
    language: str | None
    is_default: bool

    def __str__(self) -> str:
        return f"track {self.number + 1}" + (f" ({self.language})" if self.language else "")


def container_format(file: BinaryIO) -> str | None:
    """FFmpeg's name for a format that libsndfile cannot read. The file is left at its start."""
    file.seek(0)
    head = file.read(12)
    file.seek(0)
    return "mp4" if head[4:8] == b"ftyp" else "matroska" if head.startswith(b"\x1aE\xdf\xa3") else None


def tracks_in(path: str) -> list[Track]:
    """Finds none in a file that cannot be opened, which decoding will report."""
    with suppress(OSError, BrokenAudio), Path(path).open("rb") as file:
        if kind := container_format(file):
            with opened(file, kind) as container:
                return _tracks(container)
    return []


def likely_tracks(tracks: list[Track], language: str | None) -> list[Track]:
    """Keeps those of the language if there are any, and of them the default."""
    code = language and language_code(language)
    tracks = [track for track in tracks if code and track.language == code] or tracks
    return [track for track in tracks if track.is_default] or tracks


@contextmanager
def opened(file: BinaryIO, kind: str) -> Iterator[Any]:
    try:
        import av
    except ImportError as error:
        raise UserError(
            "Videos, WebM, M4A, and MP3s that do not state their length need PyAV: pip install av"
        ) from error
    try:
        file.seek(0)
        # With the format named, FFmpeg never takes the file for a playlist and opens what that lists.
        with av.open(file, "r", format=kind, metadata_errors="replace") as container:
            yield container
    except (av.FFmpegError, ValueError) as error:
        raise BrokenAudio("unreadable audio", getattr(error, "strerror", None) or str(error)) from error


def played(container: Any, language: str | None) -> Iterator[tuple[NDArray[np.float32], int]]:
    """Yields blocks of (frames, channels), each with its rate. A track is silent before its start and in its gaps."""
    import av

    if not (tracks := _tracks(container)):
        raise BrokenAudio("unreadable audio", "it has no audio track")
    planar, seconds = av.AudioResampler(format="fltp"), (container.start_time or 0) / av.time_base
    for decoded in container.decode(audio=likely_tracks(tracks, language)[0].number):
        rate, channels = decoded.sample_rate, decoded.layout.nb_channels
        if decoded.time is not None and decoded.time - seconds >= _SHORTEST_GAP_SECONDS:
            gap, seconds = round((decoded.time - seconds) * rate), decoded.time
            for start in range(0, gap, _SILENCE_FRAMES):
                yield np.zeros((min(gap - start, _SILENCE_FRAMES), channels), np.float32), rate
        seconds += decoded.samples / rate
        yield from ((np.asarray(frame.to_ndarray(), np.float32).T, rate) for frame in planar.resample(decoded))


def _tracks(container: Any) -> list[Track]:
    import av

    return [
        Track(number, language_code(stream.language or ""), bool(stream.disposition & av.stream.Disposition.default))
        for number, stream in enumerate(container.streams.audio)
    ]
