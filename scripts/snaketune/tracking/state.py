"""The marker that a logging job leaves, from which planning tells whether MLflow still has what was logged.

Planning imports this module, so it uses neither MLflow nor the network.
"""

import sqlite3
from contextlib import closing
from dataclasses import asdict, dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

from snaketune.tracking.destination import local_folder, public_uri, sqlite_file
from snaketune.utils.files import read_json, write_json

FORMAT_VERSION = 1
CONTENT_TAG = "snaketune.content"
"""A digest of all that a run holds. It is set last, so a run that has it is complete."""


@dataclass(frozen=True)
class Outcome:
    status: Literal["logged", "pending", "nothing to log"]
    run_id: str | None = None
    content: str | None = None
    model_files: dict[str, int] = field(default_factory=dict)
    """The sizes of the champion's files, if they are on this disk."""


def write_marker(marker: Path, outcome: Outcome) -> None:
    write_json(marker, {"format": FORMAT_VERSION, **_place(), **asdict(outcome)})


def is_logged(marker: Path) -> bool:
    """Tells whether the work of the job that left this marker still stands."""
    return marker.exists() and _still_stands(read_json(marker))


def _place() -> dict[str, str | None]:
    # Beside a database, artifacts are kept in the project's folder, by absolute paths.
    return {"uri": public_uri(), "folder": str(Path.cwd()) if sqlite_file() else None}


def _still_stands(record: dict[str, Any]) -> bool:
    if record["status"] == "nothing to log":
        return True
    if record["status"] == "pending" or not _place().items() <= record.items():
        return False
    sizes = {Path(file): size for file, size in record.get("model_files", {}).items()}
    if not all(file.is_file() and file.stat().st_size == size for file, size in sizes.items()):
        return False
    database = sqlite_file()
    return database is None or _has_run(database, record["run_id"], record["content"])


def _has_run(database: Path, run_id: str, content: str) -> bool:
    try:
        artifacts = _complete_runs(database, database.stat().st_mtime_ns).get((run_id, content))
    except (OSError, sqlite3.Error):
        return False
    return artifacts is not None and (not (folder := local_folder(artifacts)) or folder.is_dir())


@lru_cache(maxsize=1)
def _complete_runs(database: Path, modified: int) -> dict[tuple[str, str], str]:
    """Gives artifact folders by run and content, read once for all the points of a plan."""
    query = "SELECT run_uuid, value, artifact_uri FROM runs JOIN tags USING (run_uuid) WHERE key = ?"
    # "rw" creates no file, and unlike "ro" can read a database whose last writer was killed.
    with closing(sqlite3.connect(f"{database.as_uri()}?mode=rw", uri=True)) as connection:
        return {(run, content): folder for run, content, folder in connection.execute(query, (CONTENT_TAG,))}
