"""Messages for the person watching.

A job's standard output is the terminal and its standard error is the rule's log. Messages go to both. Those of
`log.debug`, such as each step's loss, go to the log alone, as do tracebacks and what libraries print there.
"""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

log = logging.getLogger("snaketune")
CLEAR_LINE = "\r\x1b[K"
"""Takes the run's progress bar off the terminal's last line."""


def has_terminal() -> bool:
    return sys.stdout.isatty() and os.environ.get("TERM") != "dumb"


def start_logging(label: str) -> None:
    def handler(stream: TextIO, level: int, prefix: str = "") -> logging.Handler:
        made = logging.StreamHandler(stream)
        made.setLevel(level)
        made.setFormatter(logging.Formatter(prefix + "[%(label)s] %(message)s", defaults={"label": label}))
        return made

    if os.path.sameopenfile(1, 2):
        log.handlers = [handler(sys.stdout, logging.DEBUG)]
    else:
        log.handlers = [
            handler(sys.stdout, logging.INFO, CLEAR_LINE * has_terminal()),
            handler(sys.stderr, logging.DEBUG),
        ]
    log.setLevel(logging.DEBUG)
    log.propagate = False


@contextmanager
def output_to(log_file: Path) -> Iterator[None]:
    """Redirects this process's output, and that of the processes which are started meanwhile."""
    sys.stdout.flush()
    streams = {number: os.dup(number) for number in (1, 2)}
    with log_file.open("wb") as file:
        for number in streams:
            os.dup2(file.fileno(), number)
    try:
        yield
    finally:
        for number, original in streams.items():
            os.dup2(original, number)
            os.close(original)
