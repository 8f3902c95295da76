"""What is done to references and hypotheses before errors are counted."""

import unicodedata
from collections.abc import Callable
from functools import cache

import regex

_APOSTROPHES = str.maketrans("’‘ʼ", "'''")
_INVISIBLE = regex.compile(r"\p{Cf}|(?<=i)\u0307")  # lower() leaves that dot behind on a Turkish İ
_NOT_SPOKEN = regex.compile(r"(?!(?<=[\p{L}\p{M}])'\p{L})[\p{P}\p{S}\p{Cc}]")
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"
_SPACE_IN_UNSPACED_SCRIPT = regex.compile(f"(?<={_UNSPACED}) (?={_UNSPACED})")


def basic(text: str) -> str:
    """Lower case without punctuation. Unlike Whisper's basic normalizer, it keeps combining marks."""
    text = _INVISIBLE.sub("", unicodedata.normalize("NFKC", text).lower().translate(_APOSTROPHES))
    words = _NOT_SPOKEN.sub(" ", unicodedata.normalize("NFC", text)).split()
    return _SPACE_IN_UNSPACED_SCRIPT.sub("", " ".join(words))


@cache
def _whisper_english() -> Callable[[str], str]:
    from whisper_normalizer.english import EnglishTextNormalizer

    return EnglishTextNormalizer()


def whisper_english(text: str) -> str:
    return " ".join(_whisper_english()(text).split())


NORMALIZERS: dict[str, Callable[[str], str]] = {"basic": basic, "whisper_english": whisper_english}


def normalize(texts: list[str], normalizer: str) -> list[str]:
    return [NORMALIZERS[normalizer](text) for text in texts]
