"""A transcript as plain text, SubRip, WebVTT or JSON."""

import html
import json
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from snaketune.tasks.speech.transcriber import Segment, Transcript

SUFFIXES = {"text": ".txt", "srt": ".srt", "vtt": ".vtt", "json": ".json"}
SUBTITLES = ("srt", "vtt")


def formatted(transcript: "Transcript", name: str, kind: str) -> str:
    """Leaves out the last line's end. `name` is the audio file's."""
    segments = transcript.segments
    if kind == "srt":
        # SubRip has no escapes, and players take a line with an arrow for the next cue's times.
        cues = [_cue(each, ",", each.text.replace("-->", "→")) for each in segments]
        return "\n".join(f"{number}\n{cue}" for number, cue in enumerate(cues, 1))
    if kind == "vtt":
        return "\n".join(["WEBVTT\n", *(_cue(each, ".", html.escape(each.text, quote=False)) for each in segments)])
    if kind == "json":
        record = {"file": name, "text": transcript.text, "segments": list(map(_record, segments))}
        return json.dumps(record, ensure_ascii=False)
    return _on_one_line(transcript.text)


def _cue(segment: "Segment", decimal_mark: str, text: str) -> str:
    return f"{_clock(segment.start, decimal_mark)} --> {_clock(segment.end, decimal_mark)}\n{_on_one_line(text)}\n"


def _clock(seconds: float, decimal_mark: str) -> str:
    whole, milliseconds = divmod(round(seconds * 1000), 1000)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{decimal_mark}{milliseconds:03}"


def _on_one_line(text: str) -> str:
    return " ".join(text.splitlines())


def _record(segment: "Segment") -> dict[str, Any]:
    words = {"words": list(map(_record, segment.words))} if segment.words else {}
    return {"start": segment.start, "end": segment.end, "text": segment.text, **words}
