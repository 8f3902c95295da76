"""Care of a SQLite store: creating it whole, and following a project that has moved."""

import re
import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path
from urllib.parse import quote, unquote

from snaketune.utils.files import atomically, remove

OURS_TAG = "snaketune.format"
"""It marks the MLflow experiments that snaketune made."""
_ARTIFACTS = "mlruns"
_PATH_COLUMNS = [
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
]


def create_if_missing(database: Path) -> None:
    """MLflow builds its schema in many transactions and cannot go on from half of them. Hold the lock."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    if database.exists() and database.stat().st_size:
        return
    # SQLite would play a deleted database's journal into the new one.
    journals = [Path(f"{database}-{suffix}") for suffix in ("journal", "wal", "shm")]
    for leftover in [*journals, *database.parent.glob(f".{database.name}.*.draft")]:
        remove(leftover)
    with tempfile.TemporaryDirectory() as folder, atomically(database) as draft:
        empty = Path(folder) / "empty.db"
        # MLflow pastes the artifacts' folder into its SQL, which breaks on a name with both kinds of quote.
        SqlAlchemyStore(f"sqlite:///{empty}", folder)
        with closing(sqlite3.connect(empty)) as connection, connection:
            location = _as_address(Path.cwd() / _ARTIFACTS / "0")
            connection.execute("UPDATE experiments SET artifact_location = ?", (location,))
        shutil.copyfile(empty, draft)


def follow_move(database: Path) -> None:
    """Point the artifact paths, which MLflow stores as absolute and cannot change, at this folder."""
    query = "SELECT experiment_id, artifact_location FROM experiments JOIN experiment_tags USING (experiment_id)"
    with closing(sqlite3.connect(database, timeout=20)) as connection, connection:
        for number, old in connection.execute(f"{query} WHERE key = ?", (OURS_TAG,)).fetchall():
            new = Path.cwd() / _ARTIFACTS / str(number)
            if old == _as_address(new) or not (old.startswith("/") and old.endswith(f"/{_ARTIFACTS}/{number}")):
                continue
            is_here = old == str(new)
            if is_here and (astray := Path(unquote(old))) != new and astray.is_dir():
                shutil.copytree(astray, new, dirs_exist_ok=True)
            # A database outside the project may serve other projects too.
            has_moved = database.resolve().is_relative_to(Path.cwd()) or (new.is_dir() and not Path(old).exists())
            if is_here or has_moved:
                _replace_prefix(connection, old, _as_address(new))


def _as_address(folder: Path) -> str:
    """MLflow takes a path for an address: it unquotes it, and may cut it at a # or a ?."""
    return re.sub(r"[%#?]", lambda found: quote(found[0]), str(folder))


def _replace_prefix(connection: sqlite3.Connection, old: str, new: str) -> None:
    for table, column in _PATH_COLUMNS:
        connection.execute(
            f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
            f"WHERE substr({column} || '/', 1, length(:old) + 1) = :old || '/'",
            {"old": old, "new": new},
        )
