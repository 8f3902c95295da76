"""Orders at a counter, each with its ticket in a shop's own shorthand, which only the examples teach."""

import json
import random
from pathlib import Path

USUAL_ROWS = 2_000
MOST_ROWS = 20_000

_COUNTS = {"one": 1, "two": 2, "three": 3, "four": 4, "five": 5, "six": 6, "a dozen": 12, "a couple of": 2}
_SIZES = {"small": "S", "medium": "M", "large": "L", "tiny": "S", "regular": "M", "big": "L"}
# A drink's station cannot be guessed, and some drinks are rare, so more rows go on helping.
_STATIONS = {
    "latte": "A",
    "tea": "B",
    "lemonade": "C",
    "mocha": "A",
    "cocoa": "B",
    "smoothie": "C",
    "espresso": "D",
    "cola": "D",
    "chai": "A",
    "milkshake": "B",
    "cappuccino": "C",
    "soda": "B",
    "cider": "A",
    "juice": "D",
}
_WORDINGS = ("{} for {}.", "Please get {} for {}.", "Can I have {}? It's for {}.", "We need {}, name is {}.")
_NAMES = ("Ann", "Ben", "Eva", "Ian", "Joe", "Kim", "Leo", "Max", "Mia", "Ned", "Pam", "Ray", "Sam", "Tom")


def write(folder: Path, max_rows: int | None) -> Path:
    path, count = folder / "instructions.jsonl", min(max_rows or USUAL_ROWS, MOST_ROWS)
    draw = random.Random(0)
    rows: dict[str, str] = {}
    while len(rows) < count:
        [drink] = draw.choices(list(_STATIONS), [1 / rank for rank in range(1, len(_STATIONS) + 1)])
        amount, size, wording, name = (draw.choice(list(each)) for each in (_COUNTS, _SIZES, _WORDINGS, _NAMES))
        order = wording.format(f"{amount} {size} {drink}" + "s" * (_COUNTS[amount] > 1), name)
        rows[order[0].upper() + order[1:]] = f"{name}: {_COUNTS[amount]} {_SIZES[size]} {drink} @ {_STATIONS[drink]}"
    lines = ({"instruction": "Write the ticket.", "input": order, "output": ticket} for order, ticket in rows.items())
    path.write_text("".join(json.dumps(line) + "\n" for line in lines), encoding="utf-8")
    return path
