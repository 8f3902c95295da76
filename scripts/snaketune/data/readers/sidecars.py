"""A transcript beside each recording: SRT or WebVTT cues, or a text file for the whole clip."""

import html
import re
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from snaketune.data.readers.plain import paragraphs, whole_text
from snaketune.data.readers.records import Reading, Record, tabulate
from snaketune.errors import UserError

_TIMES = re.compile(r"\s*(\S+?)\s*-->\s*(\S+)")
_VOICE = re.compile(r"<v(?:\.[\w.]+)? ([^<>]+)>")
_MARKUP = re.compile(r"</?[a-zA-Z\d][^<>]*>|\{\\[^{}]*\}")


def read_sidecar(audio: str, path: Path, reading: Reading) -> Iterator[pa.Table]:
    if path.suffix.lower() in (".srt", ".vtt"):
        return tabulate(record | {"audio": audio} for record in _cues(path))
    record: Record = {"line": 1, "audio": audio}
    try:
        record["text"] = " ".join(whole_text(path).split())
    except UserError:  # the file is one row, and one broken row stops no run
        record["problem"] = "transcript cannot be read as UTF-8 text"
    return tabulate([record])


def refuse_languages(names: list[str], path: Path, reading: Reading) -> Iterator[pa.Table]:
    raise UserError(
        f"One recording in {path.parent} has several subtitles: {', '.join(names)}. Choose the spoken language "
        f"with a glob, as in data.source: {path.parent}/*{''.join(path.suffixes[-2:])}"
    )


def _cues(path: Path) -> Iterator[Record]:
    for number, block in paragraphs(path):
        if block[0].startswith(("WEBVTT", "NOTE", "STYLE", "REGION")):
            continue
        timed = [(at, times) for at, line in enumerate(block) if (times := _TIMES.match(line))]
        if not timed:
            yield {"line": number, "problem": "subtitle without times"}
        # Cues that lack the blank line between them share a block.
        for (at, times), end in zip(timed, [*(at for at, _ in timed[1:]), len(block)], strict=False):
            has_counter = end < len(block) and block[end - 1].strip().isdecimal()
            text = " ".join(block[at + 1 : end - has_counter])
            voice = _VOICE.search(text)
            yield {
                "line": number + at,
                "start": times[1],
                "end": times[2],
                "speaker": voice[1] if voice else None,
                "text": " ".join(html.unescape(_MARKUP.sub("", text)).split()),
            }
