"""Ending a process when the one it works for is gone, even after a SIGKILL."""

import os
import signal
import threading
import time

import psutil

OWNER_VARIABLE = "SNAKETUNE_OWNER_PID"


def own_descendants() -> None:
    """Make the processes started from here on, however indirectly, end with this one."""
    os.environ[OWNER_VARIABLE] = str(os.getpid())


def minds_hangups() -> bool:
    """It is False under `nohup`, whose user wants the work to go on when the terminal closes."""
    return signal.getsignal(signal.SIGHUP) != signal.SIG_IGN


def end_with_owner() -> None:
    if OWNER_VARIABLE in os.environ:
        end_with(int(os.environ[OWNER_VARIABLE]))


def end_with(pid: int) -> None:
    def watch() -> None:
        try:
            owner = psutil.Process(pid)
            while owner.is_running() and owner.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.2)
        except psutil.NoSuchProcess:
            pass
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
