"""torchrun that gives its ranks time for a checkpoint: `python -m snaketune.launch.torchrun ARGUMENTS`.

Left to itself torchrun kills its ranks 30 s after a SIGTERM, which torch 2.11 has no option to change, and a second
SIGTERM breaks off its wait. Slurm signals every process of a job, so there are always two.
"""

import signal
import sys
from contextlib import suppress

import psutil

from snaketune.training.requests import SECONDS_TO_SAVE
from snaketune.utils.watchdog import end_with_owner


def _signal_ranks(number: signal.Signals) -> None:
    for rank in psutil.Process().children():
        with suppress(psutil.NoSuchProcess):
            rank.send_signal(number)


def _stop(*_: object) -> None:
    if not psutil.Process().children():
        sys.exit("Stopped by a signal.")
    signal.signal(signal.SIGTERM, lambda *_: None)
    signal.signal(signal.SIGALRM, lambda *_: _signal_ranks(signal.SIGKILL))
    signal.alarm(SECONDS_TO_SAVE)
    _signal_ranks(signal.SIGTERM)


def preload() -> None:
    import torch.distributed.run  # noqa: F401


def run_torchrun(arguments: list[str]) -> None:
    from torch.distributed import run

    signal.signal(signal.SIGTERM, _stop)
    run.main(["--signals-to-handle=SIGINT,SIGHUP,SIGQUIT", *arguments])


def main() -> None:
    end_with_owner()
    run_torchrun(sys.argv[1:])


if __name__ == "__main__":
    main()
