"""A transcript beside each recording: SRT or WebVTT cues, or a text file for the whole clip."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import pyarrow as pa

from snaketune.data.readers.plain import whole_text
from snaketune.data.readers.records import Reading, Record, tabulate
from snaketune.data.readers.subtitles import read_cues
from snaketune.errors import UserError

_SAMPLE_NUMBERS = re.compile(r"\d+ (\d{3,}) ")


def read_sidecar(audio: str, path: Path, reading: Reading) -> Iterator[pa.Table]:
    if path.suffix.lower() in (".srt", ".vtt"):
        return tabulate(record | {"audio": audio} for record in read_cues(path, reading))
    record: Record = {"line": 1, "audio": audio}
    try:
        record["text"] = " ".join(whole_text(path).split())
    except UserError:  # the file is one row, and one broken row stops no run
        record["problem"] = "transcript cannot be read as UTF-8 text"
    else:
        if reading.checks("annotations"):
            record["text"] = _without_sample_numbers(record["text"], path.with_name(audio))
    return tabulate([record])


def _without_sample_numbers(text: str, audio: Path) -> str:
    """TIMIT's lines start with the first and the last sample. The clip's length tells those from spoken numbers."""
    if numbers := _SAMPLE_NUMBERS.match(text):
        import soundfile

        with suppress(soundfile.LibsndfileError):
            if 0.8 < soundfile.info(audio).frames / max(float(numbers[1]), 1) < 1.25:
                return text[numbers.end() :]
    return text


def refuse_languages(names: list[str], path: Path, reading: Reading) -> Iterator[pa.Table]:
    raise UserError(
        f"One recording in {path.parent} has several subtitles: {', '.join(names)}. Choose the spoken language "
        f"with a glob, as in data.source: {path.parent}/*{''.join(path.suffixes[-2:])}"
    )
