"""Messages for the person watching.

A job's standard output is the terminal and its standard error is the rule's log. Messages go to both;
what libraries print to standard error, and tracebacks, go to the log alone.
"""

import logging
import os
import sys

log = logging.getLogger("snaketune")


def start_logging(label: str) -> None:
    streams = [sys.stdout] if os.path.sameopenfile(1, 2) else [sys.stdout, sys.stderr]
    log.handlers = [logging.StreamHandler(stream) for stream in streams]
    for handler in log.handlers:
        handler.setFormatter(logging.Formatter("[%(label)s] %(message)s", defaults={"label": label}))
    log.setLevel(logging.INFO)
    log.propagate = False
