"""Whether a file still holds what was written, told without reading a large one each time."""

import os
from pathlib import Path

from snaketune.utils.digests import digest_file
from snaketune.workflow.ledger import Ledger
from snaketune.workflow.paths import VERIFIED
from snaketune.workflow.records import FileSummary

_ALWAYS_READ_BYTES = 64 << 10
_verified = Ledger(VERIFIED)
_digests: dict[tuple[int, int, int], str] = {}


def summary_of(file: Path) -> FileSummary:
    status = file.stat()
    if status.st_size <= _ALWAYS_READ_BYTES:
        return status.st_size, digest_file(file)
    if (state := _state(status)) not in _digests:
        _digests[state] = digest_file(file)
        _verified.add([[*state, _digests[state]]])
    return status.st_size, _digests[state]


def matches(file: Path, summary: FileSummary) -> bool:
    """False if the file is absent."""
    try:
        status = file.stat()
        if status.st_size != summary[0]:
            return False
        is_known = status.st_size > _ALWAYS_READ_BYTES and [*_state(status), summary[1]] in _verified
        return is_known or summary_of(file)[1] == summary[1]
    except OSError:
        return False


def _state(status: os.stat_result) -> tuple[int, int, int]:
    """Changes with any write, through whichever of the file's links."""
    return status.st_ino, status.st_size, status.st_mtime_ns
