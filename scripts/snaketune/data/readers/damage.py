"""Signs that a file which decodes without an error does not hold the speech that was recorded."""

import re
from typing import BinaryIO

import numpy as np
import soundfile
from numpy.typing import NDArray

# libsndfile mends a header that disagrees with the file's size, and says so only in its log.
_DATA_CHUNK = re.compile(r"^\s*(?:data|SSND) : (\d+)(?: \(should be (\d+)\))?", re.M)
_STREAMED_SIZE = 0x7F00_0000
"""A program that writes to a pipe cannot know the length, and puts down this much or more."""
_LOUDEST_FLOAT = 16.0
_LOUDEST_SILENCE = 3
_STRIDE = 31
_LENGTH_TAG = re.compile(rb"(?:Xing|Info)\0\0\0(.)(.{8})", re.S)
_MP3_FRAME = re.compile(rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb][\x10-\xeb]")
_MPEG1_KBITS = (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320)
_MPEG2_KBITS = (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160)


class BrokenAudio(Exception):
    """Its arguments are a reason that clips have in common, and perhaps this clip's detail."""


def damaged(reason: str, detail: str) -> BrokenAudio:
    return BrokenAudio(reason, f"{detail}; data.skip_checks: [damaged_audio] keeps it")


def check_length(sound: soundfile.SoundFile, file: BinaryIO, seconds: float) -> None:
    """Compares a file's header with the `seconds` of it that could be decoded."""
    share = seconds * sound.samplerate / max(sound.frames, 1)
    log = sound.extra_info
    if chunk := _DATA_CHUNK.search(log):
        declared, held = int(chunk[1]), int(chunk[2] or chunk[1])
        if "Unknown chunk marker" in log and (size := file.seek(0, 2)) > 1.2 * declared + 1024:
            raise damaged("audio file is longer than its header says", f"it covers {declared:,} of {size:,} bytes")
        share = held / declared if 0 < declared < _STREAMED_SIZE else 1
    if 0 < share < 1 and (share <= 0.9 or seconds / share - seconds >= 0.5) and _states_length(sound, file):
        raise damaged("audio is shorter than its header says", f"{seconds:.1f} of {seconds / share:.1f} s")


def _states_length(sound: soundfile.SoundFile, file: BinaryIO) -> bool:
    """Without one of these tags, an MP3's length is only a guess from its first frame's bit rate."""
    if sound.format != "MP3":
        return sound.frames < 2**62
    file.seek(0)
    return bool(_LENGTH_TAG.search(file.read(1 << 16)))


def outlasts_its_header(file: BinaryIO, frames: int) -> bool:
    """Tells whether an MP3 holds more than the `frames` at which libsndfile stops. The file's position is kept.

    That is a guess for a variable bit rate without a tag, and the first part's length for files that were joined.
    """
    position = file.tell()
    file.seek(0)
    content = file.read()
    file.seek(position)
    at = 10 + sum(byte << 7 * (3 - n) for n, byte in enumerate(content[6:10])) if content.startswith(b"ID3") else 0
    tag = _LENGTH_TAG.search(content, at, at + 4096)
    if tag and tag[1][0] & 3 == 3 and len(content) - at < int.from_bytes(tag[2][4:]) + 1024:
        return False
    held = 0
    while header := _MP3_FRAME.search(content, at):
        _, second, third = header[0]
        version, rate_index, at = second >> 3 & 3, third >> 2 & 3, header.end()
        if rate_index < 3:
            samples, kbits = (1152, _MPEG1_KBITS) if version == 3 else (576, _MPEG2_KBITS)
            rate = (44_100, 48_000, 32_000)[rate_index] >> {3: 0, 2: 1, 0: 2}[version]
            at += 125 * samples * kbits[third >> 4] // rate + (third >> 1 & 1) - 3
            held += samples * (content[at : at + 2] == header[0][:2])  # A picture may hold such bytes by chance.
    return held > frames + 4 * 1152


def is_silent(samples: NDArray[np.int16]) -> bool:
    """Silence has nothing but dither. The quietest real recording is louder."""
    return bool(samples.max() <= _LOUDEST_SILENCE and samples.min() >= -_LOUDEST_SILENCE)


class Levels:
    """Levels are gathered block by block, before the samples are limited to 16 bits."""

    def __init__(self, is_float: bool) -> None:
        self._is_float = is_float
        self._peak = self._channel_energy = self._mono_energy = 0.0

    def add(self, block: NDArray[np.float32], mono: NDArray[np.float32]) -> None:
        if self._is_float:
            self._peak = max(self._peak, float(np.abs(mono).max()))
        if (channels := block.shape[1]) > 1:
            self._channel_energy += float(np.square(block[::_STRIDE]).sum()) / channels
            self._mono_energy += float(np.square(mono[::_STRIDE]).sum())

    def check(self) -> None:
        if self._peak > _LOUDEST_FLOAT:
            detail = f"its samples reach {self._peak:,.0f}, where 1 is full scale"
            raise damaged("audio is far beyond full scale", detail)
        if self._mono_energy < 0.01 * self._channel_energy:
            raise damaged("audio channels cancel each other", "choose one with a channel column")
