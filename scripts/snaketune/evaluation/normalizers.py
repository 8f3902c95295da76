"""What is done to references and hypotheses before errors are counted."""

import unicodedata
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Literal

import regex

from snaketune.evaluation.numbers import with_numbers_of
from snaketune.evaluation.tags import BRACKETS, Tags

_UNSPACED = (
    r"[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Bopomofo}\p{Yi}\p{Tibetan}\p{Javanese}\p{Balinese}"
    r"\p{Line_Break=Complex_Context}]"  # Thai, Lao, Khmer, Myanmar and the Tai scripts
)
_UNSPACED_CHARACTER = regex.compile(_UNSPACED)
_SPACE_BESIDE_UNSPACED_SCRIPT = regex.compile(f"(?<={_UNSPACED}) | (?={_UNSPACED})")

_NON_JOINER = "\u200c"
INVISIBLE = regex.compile(r"(?![\u180e\u200c\u200d])[\p{Cf}\ufe00-\ufe0f]")
"""Soft hyphens, direction marks and the like. Joiners are part of a spelling."""
INNER_APOSTROPHE = regex.compile(r"(?<=[\p{L}\p{M}])[‘´`](?=\p{L})")
_APOSTROPHES = str.maketrans("’‘ʼ", "'''")
# The tatweel only stretches an Arabic word. Arabic and Hebrew are mostly written without their vowel marks.
_SILENT = regex.compile(r"[\u180e\u200d\u0640\u064b-\u0652\u0670]|(?=\p{Mn})[\u0591-\u05c7]")
_ANGLED_TAG = regex.compile(r"(?<!\S)<\w{1,40}>(?!\S)")
# Malayalam's chillus and the Bengali khanda ta were typed with a joiner before they had code points.
_OLD_SEQUENCES = {f"{letter}\u0d4d\u200d": chillu for letter, chillu in zip("ണനരലളക", "ൺൻർൽൾൿ", strict=True)}
_OLD_SEQUENCES["ত\u09cd\u200d"] = "ৎ"
_LONE_ACCENT = regex.compile(r"\p{Sk}")
NOT_SPOKEN = regex.compile(r"(?!'|(?<=[lL])·[lL])[\p{P}\p{S}\p{Cc}]")
_LOOSE_APOSTROPHE = regex.compile(r"(?<![\p{L}\p{M}])'|'(?!\p{L})")

# Keyboards and fonts exchange these freely, except that Pashto needs both forms of yeh.
_LOOK_ALIKES = str.maketrans("ʻşţŞŢيك", "'șțȘȚیک")
_GREEK_ACCENTS = str.maketrans("άέήίόύώΐΰ", "αεηιουωϊϋ")
_PASHTO = regex.compile("[ټډړږښګڼۍځڅې]")


def basic(text: str) -> str:
    """Gives lower case without punctuation. Unlike Whisper's basic normalizer, it keeps combining marks."""
    return _joined(_words(text))


def _words(text: str) -> list[str]:
    """The words keep their case, joiners and outer apostrophes, which `_respelled` needs."""
    text = INNER_APOSTROPHE.sub("'", INVISIBLE.sub("", text))
    for sequence, letter in _OLD_SEQUENCES.items():
        text = text.replace(sequence, letter)
    text = _LONE_ACCENT.sub(" ", text)  # NFKC would turn it into a combining mark.
    text = _SILENT.sub("", unicodedata.normalize("NFKC", text).translate(_APOSTROPHES))
    return NOT_SPOKEN.sub(" ", text).split()


def _lower(word: str) -> str:
    return word.lower().replace("i\u0307", "i")  # lower() leaves that dot behind on a Turkish İ


def _joined(words: Iterable[str]) -> str:
    text = unicodedata.normalize("NFC", _lower(" ".join(words)).replace(_NON_JOINER, ""))
    return _SPACE_BESIDE_UNSPACED_SCRIPT.sub("", " ".join(_LOOSE_APOSTROPHE.sub(" ", text).split()))


def _basic_pair(reference: str, hypothesis: str, tags: Tags) -> tuple[str, str]:
    # A tag that the model writes where the reference has none stays an error.
    bracketed = (found[0].rstrip(":") for found in BRACKETS.finditer(reference) if tags.holds(found))
    for tag in {*bracketed, *_ANGLED_TAG.findall(reference)}:
        reference, hypothesis = reference.replace(tag, " "), hypothesis.replace(tag, " ")
    hypothesis = with_numbers_of(reference, hypothesis, lambda text: basic(text).split())
    said = _words(reference)
    return _joined(said), _joined(_respelled(_words(hypothesis), said))


def _respelled(heard: list[str], said: list[str]) -> list[str]:
    """Give a word the reference's spelling where the two differ in encoding, or in what capitals cannot show.

    Only the hypothesis changes, so that all models are scored against the same words.
    """
    if all(map(str.isascii, [*heard, *said])):
        return heard
    look_alikes = {} if _PASHTO.search("".join(said + heard)) else _LOOK_ALIKES
    words = [*said, *(word.strip("'") for word in said)]
    written = set(map(_lower, words))
    by_spelling = {word.translate(look_alikes): word for word in words}
    by_case = {form: word for spelling, word in by_spelling.items() for form in _in_each_case(spelling)}

    def respell(word: str) -> str:
        if _lower(word) in written:
            return word
        for spelling in (word.translate(look_alikes), word.strip("'").translate(look_alikes)):
            if found := by_case.get(spelling) or next(filter(None, map(by_spelling.get, _in_each_case(spelling))), ""):
                return found
        return word

    text = f" {' '.join(map(respell, heard))} "
    # Persian writes a non-joiner, a space or nothing between the parts of a word.
    sentence = f" {' '.join(said)} ".translate(look_alikes)
    for word in text.split():
        if _NON_JOINER in word and f" {word.replace(_NON_JOINER, ' ')} ".translate(look_alikes) in sentence:
            text = text.replace(f" {word} ", f" {' '.join(map(respell, word.split(_NON_JOINER)))} ")
    for word in said:
        if _NON_JOINER in word:
            text = text.replace(f" {word.replace(_NON_JOINER, ' ')} ", f" {word} ")
    return text.split()


def _in_each_case(word: str) -> list[str]:
    """Capitals are ambiguous: SS may be ß, I may be the Turkish ı, and Greek ones have no accents."""
    lower = _lower(word)
    turkish = lower.replace("i", "İ")
    greek = lower.translate(_GREEK_ACCENTS).upper()
    return [lower, lower.capitalize(), lower.upper(), greek, turkish.upper(), turkish[:1].upper() + lower[1:]]


@cache
def _whisper_english() -> Callable[[str], str]:
    from whisper_normalizer.english import EnglishTextNormalizer

    return EnglishTextNormalizer()


def whisper_english(text: str) -> str:
    return " ".join(_whisper_english()(text).split())


def _whisper_english_pair(reference: str, hypothesis: str, tags: Tags) -> tuple[str, str]:
    return whisper_english(reference), whisper_english(hypothesis)


_NORMALIZERS = {"basic": _basic_pair, "whisper_english": _whisper_english_pair}


def normalize(
    references: list[str], hypotheses: list[str], normalizer: str, replacements: Mapping[str, str] | None = None
) -> tuple[list[str], list[str]]:
    replace, tags = _replacer(replacements or {}), Tags(references, len(references))
    pairs = [
        _NORMALIZERS[normalizer](replace(reference), replace(hypothesis), tags)
        for reference, hypothesis in zip(references, hypotheses, strict=True)
    ]
    return [pair[0] for pair in pairs], [pair[1] for pair in pairs]


def _replacer(replacements: Mapping[str, str]) -> Callable[[str], str]:
    """Replaces in one pass, longest first and in any case. A space at either end of a key stands for a word's edge."""
    table = {_lower(unicodedata.normalize("NFC", old)): new for old, new in replacements.items() if old.strip()}
    if not table:
        return str
    # With "ok": "okay", an "okay" must not become "okayay".
    keys = {old.strip() for old in table}
    longer = {_lower(new): new for new in table.values() if len(new) > 1 and _lower(new).strip() not in keys}
    table |= {spelling: new for spelling, new in longer.items() if any(key in spelling for key in keys)}
    # A list for each kind of edge, since one alternative for each of thousands of Chinese characters is slow.
    by_edges: dict[tuple[bool, bool], dict[str, str]] = {}
    for old, new in table.items():
        by_edges.setdefault((old.startswith(" "), old.endswith(" ")), {})[old.strip()] = new
    lists = {f"list{number}": entries for number, entries in enumerate(by_edges.values())}
    groups = [
        r"(?<![\w'’])" * starts + rf"(?P<{name}>\L<{name}>)" + r"(?![\w'’])" * ends
        for name, (starts, ends) in zip(lists, by_edges, strict=True)
    ]
    pattern = regex.compile("|".join(groups), regex.IGNORECASE | regex.POSIX, **lists)

    def replacement(match: regex.Match) -> str:
        return next(lists[name].get(_lower(old), old) for name, old in match.groupdict().items() if old)

    return lambda text: pattern.sub(replacement, unicodedata.normalize("NFC", text))


def main_error_rate(references: Iterable[str]) -> Literal["wer", "cer"]:
    """Chooses CER where scripts without spaces make most of the text, counting each of their characters as a word."""
    others, unspaced = _UNSPACED_CHARACTER.subn(" ", " ".join(references))
    return "cer" if unspaced > len(_words(others)) else "wer"
