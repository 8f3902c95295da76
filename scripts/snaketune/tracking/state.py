"""The marker that a logging job leaves, from which planning tells whether MLflow still has what was logged.

Planning imports this module, so it uses neither MLflow nor the network.
"""

import sqlite3
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from snaketune.digests import digest_json
from snaketune.files import read_json, write_json
from snaketune.tracking.destination import public_uri, sqlite_file

FORMAT_VERSION = 1
CONTENT_TAG = "snaketune.content"
"""A digest of all that a run holds. It is set last, so a run that has it is complete."""


@dataclass(frozen=True)
class Outcome:
    status: Literal["logged", "pending", "nothing to log"]
    run_id: str | None = None
    content: str | None = None


def write_marker(marker: Path, stamp: str, outcome: Outcome) -> None:
    write_json(marker, {"format": FORMAT_VERSION, "stamp": stamp, **_place(), **asdict(outcome)})


def tracking_stamp(marker: Path) -> str:
    """The stamp that the last job was given while its work still stands, and otherwise another one."""
    if not marker.exists():
        return ""
    record = read_json(marker)
    return record["stamp"] if _still_stands(record) else digest_json(record["stamp"])


def _place() -> dict[str, str | None]:
    # Beside a database, artifacts are kept in the project's folder, by absolute paths.
    return {"uri": public_uri(), "folder": str(Path.cwd()) if sqlite_file() else None}


def _still_stands(record: dict[str, Any]) -> bool:
    if record["status"] == "nothing to log":
        return True
    if record["status"] == "pending" or not _place().items() <= record.items():
        return False
    database = sqlite_file()
    return database is None or _has_run(database, record["run_id"], record["content"])


def _has_run(database: Path, run_id: str, content: str) -> bool:
    query = (
        "SELECT artifact_uri FROM runs JOIN tags USING (run_uuid) WHERE (run_uuid, key, value) = (?, ?, ?)"
    )
    try:
        # "rw" creates no file, and unlike "ro" can read a database whose last writer was killed.
        with closing(sqlite3.connect(f"{database.as_uri()}?mode=rw", uri=True)) as connection:
            row = connection.execute(query, (run_id, CONTENT_TAG, content)).fetchone()
    except sqlite3.Error:
        return False
    return row is not None and (not row[0].startswith("/") or Path(row[0]).is_dir())
