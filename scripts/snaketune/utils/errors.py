"""The error that is shown as a message, without a traceback, and telling other errors apart."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager


class UserError(Exception):
    """A fault that the user can mend. The message names the cause and what to do."""


def describe(error: Exception) -> str:
    return str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"


def system_error_behind(error: BaseException) -> BaseException:
    """Gives the first OSError of those that led to this one, or else itself."""
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, OSError):
            error = cause
        cause = cause.__cause__ or cause.__context__
    return error


# Libraries that take memory past torch's allocator say so in their own words, and some of them hide the cause.
_OUT_OF_MEMORY = (
    "ALLOC_FAILED",
    "ALLOCATION_FAILED",
    ": out of memory",
    "CUFFT_INTERNAL_ERROR",
    "was unable to find an engine",
)


def is_out_of_memory(error: BaseException) -> bool:
    """Tells whether a full GPU shows in this way. It goes by the name, since torch is slow to import."""
    is_torchs = type(error).__name__ == "OutOfMemoryError"
    return is_torchs or (isinstance(error, RuntimeError) and any(words in str(error) for words in _OUT_OF_MEMORY))


@contextmanager
def refusing_plainly() -> Iterator[None]:
    """Wraps code that Snakemake calls, which would put any exception, SystemExit too, in a traceback."""
    try:
        yield
    except UserError as error:
        print(f"snaketune cannot start:\n{error}", file=sys.stderr, flush=True)
        os._exit(2)
