"""Clips, small enough to embed in the page."""

import io
from pathlib import Path

import soundfile

from snaketune.store import SAMPLE_RATE, Rows

LONGEST_SECONDS = 30


def clips_as_mp3(file: Path, ids: list[str]) -> dict[str, bytes]:
    """MP3 plays in every browser and, unlike Ogg, has the same bytes each time."""
    if not file.exists():
        return {}
    rows = Rows(file)
    positions = {name: position for position, name in enumerate(rows.column("id")) if name in ids}
    clips = {}
    for name, samples in zip(positions, rows.cells("audio", list(positions.values())), strict=True):
        if samples is not None and len(samples):
            mp3 = io.BytesIO()
            kept = samples[: LONGEST_SECONDS * SAMPLE_RATE] / 32768
            soundfile.write(mp3, kept, SAMPLE_RATE, format="MP3", compression_level=0.6)
            clips[name] = mp3.getvalue()
    return clips
