"""Carrying out an action: from the cache if an equal one has run, and ending with its receipt."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from snaketune.digests import digest_json
from snaketune.errors import describe
from snaketune.files import atomically, remove, remove_drafts, share
from snaketune.pipeline import cache
from snaketune.pipeline.actions import Action
from snaketune.pipeline.graph import digest_if_there
from snaketune.pipeline.integrity import summary_of
from snaketune.pipeline.ownership import discard, note_written, set_aside
from snaketune.pipeline.records import Attempt, FileSummary, Receipt
from snaketune.pipeline.stages import STAGES, job_of

ENTRY_RECEIPT = "receipt.json"


def perform(action: Action, step: Callable[[Any], None], forced: bool = False) -> None:
    """`step` is given the action's job. It reads and writes the public paths, and need not know of the cache."""
    job, inputs = job_of(action), action.graph.input_digests(action)
    STAGES[action.stage].before_removal(action)
    set_aside(_places(action))
    remove(action.receipt)
    for output in STAGES[action.stage].outputs(action):
        remove_drafts(output)
    Attempt(settings=job.settings()).write(action.attempt)
    cache.used.clear()
    try:
        if STAGES[action.stage].cached:
            key = digest_json([job.settings(), inputs])
            files = _through_cache(action, key, lambda: step(job), forced)
        else:
            step(job)
            files = _summaries(action)
        note_written(action.folder.root, files)
        STAGES[action.stage].check_outputs(action)
        _receipt(action, job.settings(), inputs, files).write(action.receipt)
    except Exception as error:
        with suppress(OSError):  # The cause may be a full disk.
            note_written(action.folder.root, _summaries(action))
            Attempt(settings=job.settings(), error=describe(error)).write(action.attempt)
        raise
    remove(action.attempt)


def _through_cache(action: Action, key: str, build: Callable[[], None], forced: bool) -> dict[str, FileSummary]:
    stage, root = STAGES[action.stage], action.folder.root
    kept = [*stage.outputs(action), *([action.sources] if stage.changed_source else [])]
    with cache.entry(action.stage, key) as entry:
        if not forced and (earlier := Receipt.read(entry / ENTRY_RECEIPT)):
            with suppress(FileNotFoundError):
                _share_all(kept, root, source=entry, target=root)
                has_changed = stage.changed_source and stage.changed_source(action)
                if not has_changed and _summaries(action) == earlier.files:
                    cache.used.update(earlier.entries)
                    return earlier.files
        build()
        files = _summaries(action)
        with atomically(entry) as draft:
            _share_all(kept, root, source=root, target=draft)
            _receipt(action, {}, action.graph.input_digests(action), files).write(draft / ENTRY_RECEIPT)
        return files


def _share_all(paths: Iterable[Path], root: Path, source: Path, target: Path) -> None:
    for path in paths:
        share(source / path.relative_to(root), target / path.relative_to(root))


def _receipt(action: Action, settings: dict[str, Any], inputs: list[str], files: dict[str, FileSummary]) -> Receipt:
    return Receipt(
        experiment=action.name,
        settings=settings,
        inputs=inputs,
        sources=digest_if_there(action.sources),
        files=files,
        digest=digest_json(files),
        entries=sorted(cache.used),
    )


def _places(action: Action) -> list[Path]:
    stage = STAGES[action.stage]
    return [*stage.outputs(action), *stage.extras(action)]


def _summaries(action: Action) -> dict[str, FileSummary]:
    files = (file for path in _places(action) for file in _files_at(path))
    return {file.relative_to(action.folder.root).as_posix(): summary_of(file) for file in files}


def _files_at(path: Path) -> Iterator[Path]:
    """Less hidden ones, such as Snakemake's timestamp."""
    if path.is_dir():
        yield from sorted(file for file in path.rglob("[!.]*") if file.is_file())
    elif path.exists():
        yield path


def withdraw(action: Action) -> None:
    """Remove its files from the public paths. The receipt stays, to say why they went."""
    STAGES[action.stage].before_removal(action)
    discard(_places(action))
