"""English numbers, which one side of a comparison may write in digits and the other in words."""

import re
from collections.abc import Callable
from itertools import product

from rapidfuzz.distance import Levenshtein

Words = list[str]

_NUMBER = re.compile(
    r"(?<![\w.,:])(?P<currency>[$£€])?(?P<whole>\d{1,3}(?:,\d{3}){1,4}|\d{1,15})"
    r"(?:\.(?P<fraction>\d+)|:(?P<minutes>[0-5]\d)|(?P<ending>st|nd|rd|th|'?s))?(?P<percent> ?%)?(?!\w)",
    re.ASCII | re.I,
)
_SMALL = [
    "zero",
    "one",
    "two",
    "three",
    "four",
    "five",
    "six",
    "seven",
    "eight",
    "nine",
    "ten",
    "eleven",
    "twelve",
    "thirteen",
    "fourteen",
    "fifteen",
    "sixteen",
    "seventeen",
    "eighteen",
    "nineteen",
]
_TENS = ["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"]
_SCALES = {10**12: "trillion", 10**9: "billion", 10**6: "million", 1000: "thousand", 100: "hundred"}
_ORDINALS = {"one": "first", "two": "second", "three": "third", "five": "fifth", "eight": "eighth", "nine": "ninth"}
_ORDINALS |= {"twelve": "twelfth"} | {tens: f"{tens[:-1]}ieth" for tens in _TENS}
_CURRENCIES = {"$": ("dollar", "cent"), "£": ("pound", "pence"), "€": ("euro", "cent")}
_NUMBER_WORD = re.compile(rf"\b({'|'.join([*_SMALL, *_TENS, *_SCALES.values(), *_ORDINALS.values()])})(th)?\b", re.I)


def with_numbers_of(reference: str, hypothesis: str, words: Callable[[str], Words]) -> str:
    """Gives the hypothesis, with each number in the form that the reference has, where that leaves fewer errors."""
    if not (_NUMBER.search(reference) or _NUMBER.search(hypothesis)):
        return hypothesis
    said = words(reference)

    def errors(text: str) -> int:
        return Levenshtein.distance(said, words(text))

    has_words = bool(_NUMBER_WORD.search(reference))
    # From the end, so that the places of the others hold.
    for number in reversed(list(_NUMBER.finditer(hypothesis))):
        before, after = words(hypothesis[: number.start()]), words(hypothesis[number.end() :])
        forms = [number[0], *(_readings(number) if has_words else ()), *_with_unit(number)]
        best = min(forms, key=lambda form: Levenshtein.distance(said, [*before, *words(form), *after]))
        if best != number[0]:
            hypothesis = f"{hypothesis[: number.start()]} {best} {hypothesis[number.end() :]}"
    for number in {found[0]: found for found in _NUMBER.finditer(reference)}.values():
        forms = sorted([*_readings(number), *_with_unit(number)], key=len, reverse=True)
        phrase = "|".join(r"[\s,-]+".join(map(re.escape, form.split())) for form in forms)
        for found in reversed(list(re.finditer(rf"\b(?:{phrase})\b", hypothesis, re.I))):
            hypothesis = min(
                hypothesis, hypothesis[: found.start()] + number[0] + hypothesis[found.end() :], key=errors
            )
    return hypothesis


def _readings(number: re.Match[str]) -> list[str]:
    """Lists the ways to say the number."""
    digits, fraction, ending = number["whole"].replace(",", ""), number["fraction"], (number["ending"] or "").lower()
    wholes = _wholes(digits)
    if minutes := number["minutes"]:
        return _joined(wholes, ["o'clock", ""] if minutes == "00" else _two_digits(minutes))
    if ending:
        return [_with_ending(whole, is_plural=ending in ("s", "'s")) for whole in wholes]
    decimals = _joined([*wholes, *[""] * (digits == "0")], ["point"], _one_by_one(fraction)) if fraction else wholes
    if currency := number["currency"]:
        unit, part = _CURRENCIES[currency]
        units = [f"{unit}s", unit, ""]
        cents = _joined(["", "and"], _wholes(fraction), [f"{part}s", part, ""]) if fraction and int(fraction) else [""]
        return _joined(wholes, units, cents) + _joined(decimals, units)
    return _joined(decimals, ["percent", "per cent"]) if number["percent"] else decimals


def _with_unit(number: re.Match[str]) -> list[str]:
    """Gives `21 dollars` for `$21`."""
    bare = number[0].strip("$£€% ")
    if number["currency"]:
        return _joined([bare], [_CURRENCIES[number["currency"]][0] + plural for plural in ("s", "")])
    return _joined([bare], ["percent", "per cent"]) if number["percent"] else []


def _wholes(digits: str) -> list[str]:
    value = int(digits[:15])
    cardinals = [_cardinal(value, "and" * with_and) for with_and in (False, True)]
    cardinals += [f"a {each[4:]}" for each in cardinals if each.startswith("one ")]
    # Years, and rooms or prices: nineteen oh five, twelve hundred, three fifteen.
    in_pairs = []
    if len(digits) in (3, 4) and digits[0] != "0":
        in_pairs = _joined([_cardinal(value // 100, "")], _two_digits(digits[-2:]) if value % 100 else ["hundred"])
    return list(dict.fromkeys([*cardinals, *in_pairs, *_one_by_one(digits)]))


def _cardinal(value: int, before_tens: str) -> str:
    for scale, name in _SCALES.items():
        if value >= scale:
            count, rest = divmod(value, scale)
            tail = [before_tens * (rest < 100), _cardinal(rest, before_tens)] if rest else []
            return " ".join(filter(None, [_cardinal(count, before_tens), name, *tail]))
    if value < 20:
        return _SMALL[value]
    return _TENS[value // 10 - 2] + (f" {_SMALL[value % 10]}" if value % 10 else "")


def _two_digits(digits: str) -> list[str]:
    return _one_by_one(digits) if digits[0] == "0" else [_cardinal(int(digits), "")]


def _one_by_one(digits: str) -> list[str]:
    return [" ".join(_SMALL[int(digit)] if int(digit) else zero for digit in digits) for zero in ("zero", "oh")]


def _with_ending(reading: str, is_plural: bool) -> str:
    start, _, last = reading.rpartition(" ")
    plural = f"{last[:-1]}ies" if last in _TENS else f"{last}s"
    return f"{start} {plural if is_plural else _ORDINALS.get(last, f'{last}th')}".strip()


def _joined(*choices: list[str]) -> list[str]:
    return [" ".join(filter(None, parts)) for parts in product(*choices)]
