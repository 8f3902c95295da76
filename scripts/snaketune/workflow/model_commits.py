"""The commit that each Hub model's name stands for in this project, so that a push to the Hub retrains nothing."""

from contextlib import suppress

from snaketune.utils.files import read_json, read_json_if_whole, remove, write_json
from snaketune.workflow.paths import MODEL_COMMITS, experiments_on_disk


def note_commits(forget: bool) -> None:
    """Before any job, since Snakemake deletes a download's record before it is made again."""
    if forget:
        remove(MODEL_COMMITS)
        return
    commits = _commits()
    for file in (paths.download(what) for paths in experiments_on_disk() for what in ("model", "teacher")):
        with suppress(OSError, ValueError, KeyError):
            record = read_json(file)
            if record["revision"]:
                commits[_key(record["pretrained"], record["asked_revision"])] = record["revision"]
    if commits != _commits():
        write_json(MODEL_COMMITS, commits)


def commit_in_use(name: str, revision: str | None) -> str | None:
    return _commits().get(_key(name, revision), revision)


def _commits() -> dict[str, str]:
    return read_json_if_whole(MODEL_COMMITS)


def _key(name: str, revision: str | None) -> str:
    return f"{name}@{revision or ''}"
