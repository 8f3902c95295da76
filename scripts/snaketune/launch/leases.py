"""Shares of the GPUs' memory, handed out in the order in which jobs ask. They end with their holders."""

import os
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from snaketune.config.base import Settings
from snaketune.hardware.gpus import Gpu, usable_together
from snaketune.utils.console import log

# Not TMPDIR: schedulers give each job its own, and the point is that all jobs of a machine meet here.
LEASES = Path(f"/tmp/snaketune-leases-{os.getuid()}")
_QUIET_SECONDS = 10


class Claim(Settings):
    project: str
    most_cards: int
    """That all jobs of the project may be on together."""
    candidates: list[str]
    count: int
    share: float
    """Of each of its cards."""
    held: list[str] = []


@contextmanager
def lease(
    gpus: list[Gpu], count: int, share: float = 1, most_cards: int | None = None, folder: Path = LEASES
) -> Iterator[list[Gpu]]:
    """Holds that share of `count` cards, all or none: two jobs that each held half would wait for ever."""
    from filelock import FileLock

    by_uuid = {gpu.uuid: gpu for gpu in usable_together(gpus, count)}
    most_cards = max(most_cards or len(gpus), count)
    claim = Claim(project=str(Path.cwd()), most_cards=most_cards, candidates=[*by_uuid], count=count, share=share)
    folder.mkdir(exist_ok=True)
    turn, file = FileLock(folder / "turn.lock"), folder / f"{time.time_ns()}-{os.getpid()}.json"
    alive = FileLock(file.with_suffix(".lock"), thread_local=False)
    with turn:
        alive.acquire()
        file.write_text(claim.model_dump_json())
    try:
        say_so_at: float | None = time.monotonic() + _QUIET_SECONDS
        while True:
            with turn:
                if cards := granted(_living_claims(folder), file.name):
                    file.write_text(claim.model_copy(update={"held": cards}).model_dump_json())
                    break
            if say_so_at and time.monotonic() > say_so_at:
                log.info("waiting for room on %d of the GPUs; other snaketune jobs hold it", count)
                say_so_at = None
            time.sleep(0.1)
        yield [by_uuid[uuid] for uuid in cards]
    finally:
        alive.release()


def granted(claims: dict[str, Claim], name: str) -> list[str] | None:
    """Returns the cards that this claim may have now.

    An earlier claim that still waits counts as if it held its cards. They drain for it, and small jobs that keep
    coming cannot starve it.
    """
    load: dict[str, float] = defaultdict(float)
    cards_of: dict[str, set[str]] = defaultdict(set)
    for each, claim in sorted(claims.items(), key=lambda item: (not item[1].held, item[0])):
        cards = claim.held or _emptiest(claim, load, cards_of[claim.project])
        if each == name:
            fits = len(cards) == claim.count and all(load[card] + claim.share <= 1 + 1e-9 for card in cards)
            return cards if fits else None
        cards_of[claim.project].update(cards)
        for card in cards:
            load[card] += claim.share
    return None


def _emptiest(claim: Claim, load: dict[str, float], in_use: set[str]) -> list[str]:
    cards: list[str] = []
    for card in sorted(claim.candidates, key=lambda card: load[card]):
        if len(cards) < claim.count and (card in in_use or len({*in_use, *cards}) < claim.most_cards):
            cards.append(card)
    return cards


def _living_claims(folder: Path) -> dict[str, Claim]:
    from filelock import FileLock, Timeout

    claims = {}
    for file in folder.glob("*.json"):
        try:
            with FileLock(file.with_suffix(".lock"), timeout=0):
                file.unlink()
            file.with_suffix(".lock").unlink(missing_ok=True)
        except Timeout:
            claims[file.name] = Claim.model_validate_json(file.read_bytes())
    return claims
