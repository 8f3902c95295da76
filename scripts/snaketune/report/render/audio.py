"""The clips that the page plays. They lie beside it, so that no voice leaves the project with the page."""

import base64
import io
import re
from pathlib import Path

import soundfile

from snaketune.store.rows import SAMPLE_RATE, Rows
from snaketune.utils.digests import digest_json
from snaketune.utils.files import atomically
from snaketune.workflow.paths import REPORT, ExperimentPaths

LONGEST_SECONDS = 30


def write_clips(paths: ExperimentPaths, part: str, ids: list[str]) -> dict[str, str]:
    """Gives each one's address, as seen from the page."""
    addresses = {}
    for name, mp3 in clips_as_mp3(paths.rows(part), ids).items():
        with atomically(file := paths.clips / f"{digest_json([part, name])}.mp3") as draft:
            draft.write_bytes(mp3)
        addresses[name] = file.relative_to(REPORT.parent).as_posix()
    return addresses


def write_copy_with_audio(target: Path) -> None:
    def embedded(found: re.Match[str]) -> str:
        return f"{found[1]}data:audio/mpeg;base64,{base64.b64encode((REPORT.parent / found[2]).read_bytes()).decode()}"

    # A transcript cannot pass for such a tag, since its angle brackets are escaped.
    page = re.sub(r'(<audio [^>]*src=")([^"]+)', embedded, REPORT.read_text(encoding="utf-8"))
    with atomically(target) as draft:
        draft.write_text(page, encoding="utf-8")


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
