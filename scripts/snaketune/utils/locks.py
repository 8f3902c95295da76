"""Locks that end with their holder, on a cluster's shared file system too."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from snaketune.utils.console import log

if TYPE_CHECKING:
    from filelock import BaseFileLock, LeaseCompromise

LEASE_SECONDS = 60.0
"""Without flock, a holder that has shown no sign of life for so long counts as dead."""

_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
_QUIET_SECONDS = 5.0


@contextmanager
def locked(path: Path, wait: bool = True) -> Iterator[None]:
    """Hold the lock at `path`. Without `wait`, a living holder raises TimeoutError."""
    from filelock import FileLock, SoftFileLease

    # filelock's own fallback is a marker file, which blocks for ever once its holder has died on another node.
    lock: BaseFileLock = FileLock(path, fallback_to_soft=False)
    try:
        _acquire(lock, None if wait else 0)
    except OSError as error:
        if error.errno not in _NO_FLOCK:
            raise
        lock = SoftFileLease(f"{path}.lease", lease_duration=LEASE_SECONDS, on_compromise=_give_way)
        _acquire(lock, None if wait else 1.5 * LEASE_SECONDS)  # Only watching it tells a dead holder from a living one.
    try:
        yield
    finally:
        lock.release()


def _acquire(lock: "BaseFileLock", seconds: float | None) -> None:
    try:
        lock.acquire(timeout=0 if seconds == 0 else _QUIET_SECONDS)
    except TimeoutError:
        if seconds == 0:
            raise
        log.warning("waiting for the job that holds %s", lock.lock_file)
        lock.acquire(timeout=seconds or -1)


def _give_way(lost: "LeaseCompromise") -> None:
    """Another job has taken this one for dead, and two must not write to one folder."""
    log.error("Error: This job lost its lock %s (%s). The same command resumes.", lost.lock_file, lost.reason)
    os._exit(1)
