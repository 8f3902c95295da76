"""The sweep keys, in exact decimals: `int(0.29 * 100)` is 28."""

import re
from decimal import Decimal, InvalidOperation
from fractions import Fraction
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PlainSerializer, WithJsonSchema

from snaketune.config.base import Positive, Settings, Whole

# Each number has one spelling in a path.
PERCENT_PATTERN = r"(?:0|[1-9]\d*)(?:\.\d*[1-9])?"
SIZE_PATTERN = rf"all|batch[1-9]\d*|[1-9]\d*(?:tokens)?|{PERCENT_PATTERN}(?:h|min)"
SEED_PATTERN = r"0|[1-9]\d*"

SECONDS = {"h": 3600, "min": 60}
_SCALES = {"k": "e3", "m": "e6", "b": "e9"}
_SPELLINGS = {
    **dict.fromkeys(("", "rows", "clips", "examples"), ""),
    **dict.fromkeys(("h", "hour", "hours"), "h"),
    **dict.fromkeys(("min", "mins", "minute", "minutes"), "min"),
    "tokens": "tokens",
}


def plain(number: Decimal) -> str:
    """Without an exponent or trailing zeros."""
    return f"{number.normalize():f}"


def parse_fraction(value: Any) -> Decimal:
    text = str(value).strip()
    in_percent = text.endswith("%")
    try:
        number = Decimal(text.removesuffix("%"))
    except InvalidOperation:
        number = Decimal("nan")
    if not number.is_finite() or number < 0:
        raise ValueError(f'{text} is not a share: write a fraction such as 0.1, or "10%"')
    if number > 100 or (number > 1 and not in_percent):
        hint = f': write {plain(number / 100)} or "{plain(number)}%"' if number <= 100 else ""
        raise ValueError(f"{text} is more than the whole{hint}")
    return abs(number / 100 if in_percent else number)


def parse_target(value: Any) -> Any:
    return parse_fraction(value) if str(value).strip().endswith("%") else value


def parse_size(value: Any) -> str:
    text = re.sub(r"[_ ]", "", str(value))
    if re.fullmatch(r"all|batch[1-9]\d*", text.lower()):
        return text.lower()
    if re.fullmatch(r"[\d.]+m", text):
        raise ValueError(f"{value} could be minutes or millions: write {text}in or {text.upper()}")
    if found := re.fullmatch(rf"(\d+(?:\.\d+)?)(e\+?\d\d?|[kmb]?)({'|'.join(_SPELLINGS)})", text.lower()):
        digits, scale, unit = found[1], found[2], _SPELLINGS[found[3]]
        number = Decimal(digits + _SCALES.get(scale, scale))
        if number > 0 and unit in SECONDS:
            return plain(number) + unit
        # "1.000" is a thousand to some people, and YAML has made it 1.0 by now.
        if number > 0 and ("." not in digits or scale) and number == int(number):
            return f"{int(number)}{unit}"
    raise ValueError(
        f"{value} is not a size: write rows such as 1000 or 10k, speech such as 30min or 10h, text such as "
        "2M tokens, or all"
    )


def unit_of(size: str) -> str:
    """`h`, `min` or `tokens`; nothing for rows, batches and `all`."""
    return "" if size == "all" or batches_of(size) else size.lstrip("0123456789.")


def batches_of(size: str) -> int:
    """Gives 2 for `batch2`, which is the first two batches of `data.splits`, and 0 for other sizes."""
    return int(size.removeprefix("batch")) if size.startswith("batch") else 0


def number_of(size: str) -> Decimal:
    return Decimal(size.removesuffix(unit_of(size)))


_NUMBER_OR_TEXT = WithJsonSchema({"type": ["number", "string"]})
SampleShare = Annotated[Decimal, BeforeValidator(parse_fraction), PlainSerializer(plain), _NUMBER_OR_TEXT]
Gain = Annotated[float, Field(gt=0, lt=1), BeforeValidator(parse_fraction), _NUMBER_OR_TEXT]
Target = Annotated[Positive, BeforeValidator(parse_target), _NUMBER_OR_TEXT]
Size = Annotated[str, BeforeValidator(parse_size), _NUMBER_OR_TEXT]
"""`all`, `batch2`, a count of rows such as `1000`, or with a unit: `2.5h`, `30min`, `2000000tokens`."""


class Point(Settings):
    """One training of an experiment."""

    dataset_size: Size
    percent_sample: SampleShare
    seed: Whole

    @property
    def percent(self) -> str:
        return plain(self.percent_sample * 100)

    def sample_size(self, pool_size: int) -> int:
        return int(pool_size * Fraction(self.percent_sample))

    def __str__(self) -> str:
        return f"size {self.dataset_size}, {self.percent}%, seed {self.seed}"
