"""A transcript beside each recording: subtitles, the tiers or labels of a tool, or a text file for the whole clip."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import pyarrow as pa

from snaketune.data.readers.listing import SUBTITLE_SUFFIXES, TIER_SUFFIXES
from snaketune.data.readers.plain import whole_text
from snaketune.data.readers.reading import Reading
from snaketune.data.readers.records import Cue, Record, tabulate
from snaketune.data.readers.subtitles import read_subtitles
from snaketune.data.readers.tiers import audacity_labels, read_tiers
from snaketune.utils.errors import UserError

_SAMPLE_NUMBERS = re.compile(r"\d+ (\d{3,}) ")


def read_sidecar(audio: str, path: Path, reading: Reading, speaker: str | None = None) -> Iterator[pa.Table]:
    """`audio` starts at the transcript's folder."""
    if path.suffix.lower() in SUBTITLE_SUFFIXES:
        return _segments(read_subtitles(path, reading), audio)
    if path.suffix.lower() in TIER_SUFFIXES:
        return _segments(read_tiers(path, Path(audio).name, reading), audio)
    speaker = None if reading.finder.data.columns.get("speaker") == "" else speaker
    record: Record = {"line": 1, "audio": audio, "speaker": speaker}
    try:
        text = whole_text(path)
    except UserError:  # the file is one row, and one broken row stops no run
        return tabulate([record | {"problem": "transcript cannot be read as UTF-8 text"}])
    if labels := audacity_labels(text):
        reading.note("Some transcripts are label tracks, with a start and an end on each line. Each label is a row.")
        return _segments(labels, audio)
    text = " ".join(text.split())
    if reading.checks("annotations"):
        text = _without_sample_numbers(text, path.parent / audio)
    return tabulate([record | {"text": text}])


def _segments(cues: list[Cue], audio: str) -> Iterator[pa.Table]:
    return tabulate(cue.record(audio, number) for number, cue in enumerate(cues, 1))


def _without_sample_numbers(text: str, audio: Path) -> str:
    """TIMIT's lines start with the first and the last sample. The clip's length tells those from spoken numbers."""
    if numbers := _SAMPLE_NUMBERS.match(text):
        import soundfile

        with suppress(soundfile.LibsndfileError):
            if 0.8 < soundfile.info(audio).frames / max(float(numbers[1]), 1) < 1.25:
                return text[numbers.end() :]
    return text


def refuse(message: str, path: Path, reading: Reading) -> Iterator[pa.Table]:
    raise UserError(message)
