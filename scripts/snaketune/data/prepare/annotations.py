"""What transcribers write down beside the speech, and a transcript without it."""

from collections.abc import Sequence

import regex

from snaketune.config.data import Annotation
from snaketune.data.readers.subtitles import RUBY_READING
from snaketune.evaluation.tags import Tags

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
"""They are removed in this order."""

MAY_BE_ANNOTATED = r"[\[<{♪♫《]|\(\(|\+\+|%\pL|\p{Han} ?[(（a-z]"
"""Arrow matches this. No other transcript is changed by default."""

_CONTROL_TOKEN = regex.compile(r"<\|[^<>|\s]{1,30}\|>")
# Buckwalter's transliteration has < > { } as letters, so these must stand alone.
_PLAIN_TAG = regex.compile(
    r"(?<![\w<>])(?:</?\w[\w /.-]{0,40}>|\{\w[\w /.-]{0,40}\})(?![\w>])|\(\(|\)\)|[♪♫]"
    r"|(?<=[\p{Han}\p{Hira}\p{Kana}])<\w{1,20}>|<\w{1,20}>(?=[\p{Han}\p{Hira}\p{Kana}])"
    r"|\+\+\p{L}{2,30}\+\+|(?<!\S)%\p{L}{2,}"
)
_FURIGANA = regex.compile(r"</?(?:ruby|rb)>|｜(?=\p{Han}+《)|(?<=\p{Han})[(（《][\p{Hira}\p{Kana}ー]+[)）》]")
_PINYIN = regex.compile(
    r" ?[(（]?(?<![A-Za-z])(?:[a-zü:]{1,6}[1-5]|[a-z]{0,4}[āáǎàēéěèīíǐìōóǒòūúǔùǖǘǚǜ][a-z]{0,4})[)）]? ?"
)
_HAN = regex.compile(r"\p{Han}")
_PUNCTUATION = {"<COMMA>": ",", "<PERIOD>": ".", "<QUESTIONMARK>": "?", "<EXCLAMATIONPOINT>": "!"}
_SPACE_BEFORE_PUNCTUATION = regex.compile(r" (?=[,.](?: |$))")


def spoken_text(written: str, kinds: Sequence[Annotation], is_checked: bool = True, tags: Tags | None = None) -> str:
    """Whisper's control tokens always go, and with `is_checked` readings and plain tags. Other text stays verbatim."""
    text = _CONTROL_TOKEN.sub(" ", written).strip()
    text = _without_readings(text) if is_checked else text
    if is_checked or "tags" in kinds:
        for tag, mark in _PUNCTUATION.items():
            text = text.replace(f" {tag}", mark)
    for kind, pattern in PATTERNS.items():
        if kind in kinds:
            text = pattern.sub(" ", text).lstrip()
        elif kind == "tags" and is_checked:
            text = _PLAIN_TAG.sub(" ", (tags or Tags()).removed(text)).lstrip()
    if text == written:
        return written
    text = _SPACE_BEFORE_PUNCTUATION.sub("", " ".join(text.split()))
    return text if any(map(str.isalnum, text)) else ""


def _without_readings(text: str) -> str:
    """Removes ruby, furigana, and pinyin if nearly every character has its syllable."""
    text = _FURIGANA.sub("", RUBY_READING.sub("", text))
    characters, (bare, syllables) = len(_HAN.findall(text)), _PINYIN.subn("", text)
    return bare if characters and syllables >= max(2, 0.7 * characters) else text
