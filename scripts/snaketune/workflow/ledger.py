"""A set of facts on disk that any process may add to. Losing some costs time or tidiness, and never a result."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from snaketune.utils.digests import digest_json


class Ledger:
    """It holds each fact's digest on a line, so a torn or edited line is only a fact that nobody asks for."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._read_at: tuple[int, int, int] | None = None
        self._lines: set[bytes] = set()

    def __contains__(self, fact: object) -> bool:
        return _line(fact) in self._current()

    def add(self, facts: Iterable[object]) -> None:
        if new := set(map(_line, facts)) - self._current():
            with suppress(OSError), self._file.open("ab") as file:  # A project may be read-only.
                file.write(b"\n" + b"\n".join(sorted(new)))

    def _current(self) -> set[bytes]:
        try:
            status = self._file.stat()
            if (state := (status.st_ino, status.st_size, status.st_mtime_ns)) != self._read_at:
                self._read_at, self._lines = state, set(self._file.read_bytes().split())
        except OSError:
            return set()
        return self._lines


def _line(fact: object) -> bytes:
    return digest_json(fact).encode()
