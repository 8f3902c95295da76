"""How a receipt gives Snakemake a reason to run a job, by plain means: one more input, and file times.

Snakemake runs a job if an input is newer than its oldest output. Every receipt is dated back to one day, so that the
times in a copied project trigger nothing. The further input is a folder that planning has just touched, and it is
`ancient` for a job whose receipt is current. Snakemake's own triggers can only add jobs, which find their work in
the cache.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

# A folder, because Snakemake passes over a newer file whose content is the same.
_PLANNED = Path(".snakemake", "receipt-outdated")
_LONG_AGO = 946_684_800


def as_inputs(files: Iterable[Path | str]) -> list[str]:
    """A module's prefix is not added to these: they have it, or are the user's own."""
    from snakemake.io import local

    return [local(str(file)) for file in files]


def trigger(must_run: bool) -> str:
    from snakemake.io import ancient

    [folder] = as_inputs([_touched(Path.cwd())])
    return folder if must_run else ancient(folder)


def backdate(receipt: Path) -> None:
    with suppress(OSError):  # It may not exist, or be another user's.
        os.utime(receipt, (_LONG_AGO, _LONG_AGO))


@cache
def _touched(_project: Path) -> Path:
    _PLANNED.mkdir(parents=True, exist_ok=True)
    os.utime(_PLANNED)
    return _PLANNED
