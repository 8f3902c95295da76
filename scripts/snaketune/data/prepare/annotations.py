"""What transcribers write down beside the speech, and a transcript without it."""

from collections.abc import Sequence

import regex

from snaketune.config.data import Annotation

NOT_TO_SCORE = "ignore_time_segment_in_scoring"
"""NIST's transcript for a stretch that nobody transcribed."""

PATTERNS: dict[Annotation, regex.Pattern[str]] = {
    "leading_numbers": regex.compile(r"^(?:[\[(]?\d[\d.:,]{0,12}[\])]?(?:\s*-{1,2}>?\s*|\s+)){1,4}(?=[\p{L}<\[\"'])"),
    "speaker_labels": regex.compile(
        r"^[\s>-]*(?:\[[^\[\]]{1,30}\]|\*?\p{Lu}[\w.'-]{0,20}(?: [\p{Lu}\d][\w.'-]{0,20}){0,2})(?::\s|：)"
        r"|^\p{Lo}{1,6}\d{0,2}：|(?<=[.?!] )\p{Lu}[\p{Lu}\d_]{1,20}: |>>+|(?:^|(?<=[.?!] ))[-–] "
    ),
    "tags": regex.compile(
        r"\[[^\[\]]{0,80}\]:?|<[^<>\s][^<>]{0,80}>|\{[^{}]{0,80}\}|【[^【】]{0,80}】|\(\(|\)\)|[♪♫]"
        r"|(?<!\S)(?:SIL|SPN|NSN|UNK|spn|nsn|xxx)(?![^\s.,])"
        r"|(?<=\p{L})\(\d\)"  # which of a word's pronunciations was heard
        r"|\*\p{L}[\p{L} ]{0,30}\*|\+{1,2}\p{L}{2,30}\+{1,2}"
        r"|(?<!\S)(?:[#%@_]{1,2}|&[=+-]|!(?=\p{Lu}{3}))\p{L}\S*"
    ),
    "parentheses": regex.compile(r"[(（]\p{L}[\p{L}\p{M} _-]{0,40}[)）]"),
}
"""In the order in which they are removed."""

_CONTROL_TOKEN = regex.compile(r"<\|[^<>|\s]{1,30}\|>")
_PUNCTUATION = {"<COMMA>": ",", "<PERIOD>": ".", "<QUESTIONMARK>": "?", "<EXCLAMATIONPOINT>": "!"}
_SPACE_BEFORE_PUNCTUATION = regex.compile(r" (?=[,.](?: |$))")


def spoken_text(written: str, kinds: Sequence[Annotation]) -> str:
    """Whisper's timestamps and other control tokens always go. A text with nothing to remove stays verbatim."""
    if not kinds and "<|" not in written:
        return written
    text = _CONTROL_TOKEN.sub(" ", written).strip()
    if "tags" in kinds:
        for tag, mark in _PUNCTUATION.items():
            text = text.replace(f" {tag}", mark)
    for kind, pattern in PATTERNS.items():
        if kind in kinds:
            text = pattern.sub(" ", text).lstrip()
    if text == written:
        return written
    text = _SPACE_BEFORE_PUNCTUATION.sub("", " ".join(text.split()))
    return text if any(map(str.isalnum, text)) else ""
