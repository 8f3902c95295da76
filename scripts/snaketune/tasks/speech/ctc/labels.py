"""From a transcript to the text that a CTC model learns to write."""

import unicodedata

import regex

from snaketune.config.model import TokenizerSettings
from snaketune.evaluation.normalizers import INNER_APOSTROPHE, INVISIBLE, NOT_SPOKEN

SPACE = "|"
_TURKIC_LETTER = regex.compile("[ıİ]")
_CAPITAL_I_IN_A_WORD = regex.compile(r"(?<=\p{L})I|I(?=\p{L})")
_SYMBOL = regex.compile(r"(?![\x00-\x7f\p{Sk}])[\p{P}\p{S}]")
_LOOSE_APOSTROPHE = regex.compile(r"(?<![^\s'])'|'(?![^\s'])")


def clean(text: str, settings: TokenizerSettings, turkic: bool = False) -> str:
    """Apart from `settings.replacements`, it changes nothing that the basic normalizer counts as an error."""
    text = unicodedata.normalize("NFC", text)
    table = {unicodedata.normalize("NFC", old): new for old, new in settings.replacements.items() if old}
    if table:
        text = regex.sub("|".join(map(regex.escape, sorted(table, key=len, reverse=True))), lambda m: table[m[0]], text)
    text = INVISIBLE.sub("", text)
    if settings.punctuation == "remove":
        # A sign such as № or ℃ counts as its letters.
        text = _SYMBOL.sub(lambda match: unicodedata.normalize("NFKC", match[0]), INNER_APOSTROPHE.sub("'", text))
    text = _in_case(text, settings.case, turkic or bool(_TURKIC_LETTER.search(text)))
    if settings.punctuation == "remove":
        text = _LOOSE_APOSTROPHE.sub(" ", NOT_SPOKEN.sub(" ", text.replace("’", "'")))
    return " ".join(unicodedata.normalize("NFC", text).replace(SPACE, " ").split())


def _in_case(text: str, case: str, turkic: bool) -> str:
    """Turkish and its neighbours pair I with ı, and İ with i."""
    if case == "lower":
        return (_CAPITAL_I_IN_A_WORD.sub("ı", text).replace("İ", "i") if turkic else text).lower()
    if case == "upper":
        return (text.replace("i", "İ") if turkic else text).upper()
    return text
