"""Corpora that are generated, not downloaded."""

from importlib import import_module
from pathlib import Path

from snaketune.utils.errors import UserError

VERSION = 1
"""Raise it when a change alters a corpus."""
NAMES = ("instructions", "othello", "python_docs", "radio_calls")
SYNTHETIC = ("demo:instructions", "demo:othello", "demo:radio_calls")


def generate(name: str, folder: Path, max_rows: int | None) -> Path:
    """Write a corpus into the empty `folder` and return its main file.

    `max_rows` replaces the corpus's usual size, as far as it has that many. A smaller corpus is the start
    of a larger one.
    """
    if name not in NAMES:
        choices = ", ".join(f"demo:{known}" for known in NAMES)
        raise UserError(f"There is no corpus demo:{name}. Choose one of {choices}.")
    folder.mkdir(parents=True, exist_ok=True)
    return import_module(f"{__name__}.{name}").write(folder, max_rows)
