"""A small grammar of aviation radio calls, in words that general speech models have seldom heard."""

import re
from collections.abc import Iterator
from itertools import count

from snaketune.utils.rng import keyed_uniform

_GRAMMAR = {
    "call": [
        "{airline} {digit} {digit}, {order}.",
        "{airline} {digit}, {order}.",
        "{reply}, {airline} {digit}.",
    ],
    "airline": ["Speedbird", "Shamrock", "Ryanair", "Lufthansa", "Qantas", "Finnair", "Springbok", "Cathay"],
    "digit": ["zero", "one", "two", "tree", "four", "fife", "six", "seven", "eight", "niner"],
    "letter": ["Alfa", "Bravo", "Foxtrot", "Juliett", "Kilo", "Lima", "Quebec", "Sierra", "Zulu"],
    "fix": ["Biggin", "Lambourne", "Ockham", "Detling", "Bovingdon", "Midhurst"],
    "order": [
        "squawk {digit} {digit}",
        "squawk ident",
        "taxi via {letter}",
        "vacate via {letter}",
        "hold at {fix}",
        "direct {fix}",
        "report abeam {fix}",
        "join downwind",
        "pushback approved",
        "intercept localizer",
        "expedite climb",
        "line up and wait",
    ],
    "reply": [
        "Wilco, via {letter}",
        "Affirm, direct {fix}",
        "Squawking {digit} {digit}",
        "Holding short of {letter}",
        "Inbound {fix}",
        "Localizer established",
        "Backtracking runway {digit}",
    ],
}


def radio_calls() -> Iterator[str]:
    """Yields distinct calls, always the same ones. The grammar has over 100,000."""
    seen = set()
    for attempt in count():
        if (call := _expand(attempt)) not in seen:
            seen.add(call)
            yield call


def _expand(attempt: int) -> str:
    text, chances = "{call}", iter(keyed_uniform(attempt, range(16)))
    while slot := re.search(r"\{(\w+)\}", text):
        options = _GRAMMAR[slot[1]]
        text = text.replace(slot[0], options[int(next(chances) * len(options))], 1)
    return text
