"""Chat logs that have a message in each row, as databases export them."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import cast

import pyarrow as pa

from snaketune.data.readers import values
from snaketune.data.readers.conversations import known_role
from snaketune.data.readers.layout import Column
from snaketune.data.readers.records import Record, tabulate

_OF_A_MESSAGE = ("text", "role", "thread", "turn", "id", "liked")


def are_roles(cells: Sequence[str]) -> bool:
    roles = list(map(known_role, cells))
    if {"user", "assistant"} <= set(roles):
        return 2 * roles.count(None) < len(roles)
    # The other side has a name that is not known, which a check will ask about.
    return len(set(cells)) <= 4 and 0.3 * len(cells) < [cell.lower() for cell in cells].count("assistant") < len(cells)


def thread_column(candidates: list[Column], speaking: Column) -> Column | None:
    """Picks the finest column whose groups hold both sides of a dialogue, since a topic's groups hold them too."""

    def count(column: Column) -> int:
        groups = _grouped(column, speaking.rows)
        dialogues = sum({"user", "assistant"} <= set(map(known_role, roles)) for roles in groups)
        return dialogues if 2 * dialogues > len(groups) else 0

    return max(filter(count, candidates), key=count, default=None)


def turn_column(candidates: list[Column], thread: Column, speaking: Column) -> Column | None:
    """The column by which the turns alternate best, if that is no worse than the file's own order."""

    def disorder(column: Column) -> int:
        turns = _grouped(thread, list(zip(map(_place, column.rows), range(len(thread.rows)), speaking.rows)))  # noqa: B905
        return out_of_turn([[role for *_, role in sorted(group)] for group in turns])

    def orders_turns(column: Column) -> bool:
        are_places = values.are_numbers(column.cells) or values.are_dates(column.cells)
        if not are_places or len(column.cells) <= 0.9 * len(thread.cells):
            return False
        return all(len(set(group)) == len(group) for group in _grouped(thread, column.rows))

    best = min(filter(orders_turns, candidates), key=disorder, default=None)
    return best if best and disorder(best) <= out_of_turn(_grouped(thread, speaking.rows)) else None


def out_of_turn(threads: Iterable[Sequence[str]]) -> int:
    """How many answers open a thread or follow another answer."""
    starts_and_pairs = (pair for roles in threads for pair in pairwise(["assistant", *map(known_role, roles)]))
    return sum(pair == ("assistant", "assistant") for pair in starts_and_pairs)


def joined_threads(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """A row for each conversation of one file, whose messages may lie anywhere in it."""
    threads: dict[str | int, list[Record]] = defaultdict(list)
    for row in (row for table in tables for row in table.to_pylist()):
        threads[row.get("thread") or row["line"]].append(row)
    return tabulate(map(_conversation, threads.values()))


def _conversation(rows: list[Record]) -> Record:
    rows.sort(key=lambda row: _place(row.get("turn") or ""))
    messages: list[dict] = [{"role": row.get("role"), "content": row.get("text") or ""} for row in rows]
    answers = [at for at, row in enumerate(rows) if known_role(row.get("role") or "") == "assistant"]
    disliked = [at for at in answers if values.verdict_in(rows[at].get("liked")) is False]
    for at in disliked:
        messages[at]["weight"] = 0
    # Of what holds for the whole conversation, such as a system prompt or a problem, the first cell counts.
    cells = {name: cell for row in reversed(rows) for name, cell in row.items() if cell and name not in _OF_A_MESSAGE}
    liked = "false" if disliked and disliked == answers else None
    return cast(Record, cells) | {"id": rows[0].get("thread"), "messages": json.dumps(messages), "liked": liked}


def _grouped(by: Column, cells: Sequence) -> list[list]:
    groups = defaultdict(list)
    for name, cell in zip(by.rows, cells, strict=False):
        if name:
            groups[name].append(cell)
    return list(groups.values())


def _place(cell: str) -> tuple[float, str]:
    try:
        return float(cell), ""
    except ValueError:
        return 0, cell
