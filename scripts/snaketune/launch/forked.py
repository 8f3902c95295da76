"""`python -m snaketune.launch.forked -m MODULE ARGUMENTS` runs that command in a fork of the run's fork server.

This process stands in for the fork: it passes signals on and ends as the fork does, and the fork ends with it. Without
a server it becomes the plain command. It imports nothing that takes time.
"""

import json
import os
import signal
import socket
import sys
from contextlib import suppress

ADDRESS_VARIABLE = "SNAKETUNE_FORK_SERVER"
"""The server's socket. Users set it to `off` to have no server."""
OPTIONS = ("-m", "snaketune.launch.forked")

STEPS = "snaketune.steps.main"
_OTHERS = ("launch.torchrun", "training.worker", "cli.selftest.reference", "cli.selftest.worker")
SERVED = {STEPS, *(f"snaketune.{module}" for module in _OTHERS)}
"""Before its first fork each is imported, and its `preload` called if it has one. None of them may need the Hub."""

_PASSED_ON = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1)


def python_options() -> tuple[str, ...]:
    """To put before `-m MODULE`."""
    return () if os.environ.get(ADDRESS_VARIABLE, "off") == "off" else OPTIONS


def run_in_fork(arguments: list[str]) -> int | None:
    """The fork's exit status, negative for a signal. None if there is no server."""
    request = {"arguments": arguments, "folder": os.getcwd(), "environment": dict(os.environ)}  # noqa: PTH109
    with socket.socket(socket.AF_UNIX) as server:
        try:
            server.connect(os.environ[ADDRESS_VARIABLE])
            socket.send_fds(server, [b" "], [0, 1, 2])
            server.sendall(json.dumps(request).encode() + b"\n")
            answers = server.makefile()
            fork = int(answers.readline())
        except (KeyError, OSError, ValueError):
            return None

        def pass_on(number: int, _: object) -> None:
            with suppress(ProcessLookupError):
                os.kill(fork, number)

        for number in _PASSED_ON:
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                signal.signal(number, pass_on)
        return int(answers.readline() or -signal.SIGKILL)


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # No traceback while the server imports.
    status = run_in_fork(sys.argv[2:]) if sys.argv[2] in SERVED else None
    if status is None:
        os.execv(sys.executable, [sys.executable, *sys.argv[1:]])
    if status < 0:
        with suppress(OSError):  # SIGKILL has no other handler.
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    sys.exit(status)


if __name__ == "__main__":
    main()
