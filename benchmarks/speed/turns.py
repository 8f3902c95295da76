"""Contenders that take turns. Each has a process, so that its peak memory is its own, and only one runs at a time."""

import multiprocessing
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from statistics import median
from typing import Any, Self

import torch

from snaketune.training.memory import peak_memory_bytes

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["benchmarks.speed.ours", "benchmarks.speed.trainer"])


@dataclass
class Turn:
    steps: int = 0
    examples: float = 0
    """Of the corpus's mean length, so that a step of long rows counts for more than one of short rows."""
    real_positions: float = 0
    padded_positions: float = 0
    seconds: float = 0
    peak_bytes: int = 0


class Clock:
    """Takes a contender's reports, and holds it still while others have their turn."""

    def __init__(self, connection: Connection, steps_a_turn: int) -> None:
        self._connection, self._steps_a_turn = connection, steps_a_turn

    def start(self) -> None:
        self._connection.send(None)
        self.wait()

    def count(self, examples: float, real_positions: float = 0, padded_positions: float = 0) -> None:
        self._turn.examples += examples
        self._turn.real_positions += real_positions
        self._turn.padded_positions += padded_positions

    def step(self, tally: Callable[[], None] | None = None) -> None:
        """`tally` counts the turn's steps at its end, once the clock has stopped."""
        self._turn.steps += 1
        if self._turn.steps < self._steps_a_turn:
            return
        if on_cuda := torch.cuda.is_available():
            torch.cuda.synchronize()
        self._turn.seconds = time.perf_counter() - self._started
        self._turn.peak_bytes = peak_memory_bytes(torch.device("cuda" if on_cuda else "cpu"))
        if tally:
            tally()
        self._connection.send(self._turn)
        self.wait()

    def wait(self) -> None:
        if not self._connection.recv():
            os._exit(0)
        self._turn, self._started = Turn(), time.perf_counter()


class Contender:
    def __init__(self, label: str, steps_a_turn: int, run: Callable[..., None], *arguments: Any) -> None:
        """`run(clock, *arguments)` calls `clock.start()` when it is set up, and `clock.step()` after each step."""
        self.label = label
        self.turns: list[Turn] = []
        self._connection, theirs = CONTEXT.Pipe()
        self._process = CONTEXT.Process(target=run, args=(Clock(theirs, steps_a_turn), *arguments), daemon=True)
        self._process.start()
        theirs.close()
        self._unread = 1

    def warm_up(self, turns: int) -> Self:
        """Sets it going on turns that do not count. `is_ready` waits for their end."""
        for _ in range(turns):
            self._connection.send(True)
        self._unread += turns
        return self

    def is_ready(self) -> bool:
        """Returns False if it has failed, as a setting may that the model does not bear."""
        try:
            while self._unread:
                self._connection.recv()
                self._unread -= 1
        except (EOFError, ConnectionError):
            return False
        return True

    def take_turn(self) -> Turn:
        if not self.is_ready():
            raise SystemExit(f"{self.label} has failed.")
        self._connection.send(True)
        turn = self._connection.recv()
        self.turns.append(turn)
        print(f"  {self.label}: {turn.seconds:.2f} s, {turn.examples / turn.seconds:.2f} examples/s", flush=True)
        return turn

    def retire(self) -> None:
        self._connection.send(False)
        self._process.join()

    @property
    def rates(self) -> list[float]:
        return [turn.examples / turn.seconds for turn in self.turns]

    @property
    def rate(self) -> float:
        return median(self.rates)
