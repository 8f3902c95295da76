"""Carrying out a job: from the cache if an equal one has run, and ending with its receipt."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from snaketune.utils.digests import digest_json
from snaketune.utils.errors import describe
from snaketune.utils.files import atomically, remove, remove_drafts, share
from snaketune.workflow import cache
from snaketune.workflow.graph import digest_if_there
from snaketune.workflow.integrity import summary_of
from snaketune.workflow.job import Job
from snaketune.workflow.ownership import discard, note_written, set_aside
from snaketune.workflow.records import Attempt, FileSummary, Receipt
from snaketune.workflow.runtime import Runtime

ENTRY_RECEIPT = "receipt.json"


def perform(job: Job, runtime: Runtime | None = None, forced: bool = False) -> None:
    """The step reads and writes the public paths, and need not know of the cache."""
    params, inputs = job.params, job.graph.input_digests(job)
    step = partial(resolve_name(job.step.run), params)
    if job.step.runs_model:
        step = partial(step, (runtime or Runtime()).for_experiment(job.graph.as_selected(job.name), forced))
    job.step.check_settings(job)
    job.step.before_removal(job)
    set_aside(_written_by(job))
    remove(job.receipt)
    for output in job.outputs:
        remove_drafts(output)
    Attempt(settings=params.settings()).write(job.attempt)
    cache.used.clear()
    try:
        if job.step.cached:
            key = digest_json([params.settings(), inputs])
            files = _through_cache(job, key, step, forced)
        else:
            step()
            files = _summaries(job)
        note_written(job.folder.root, files)
        job.step.check_outputs(job)
        _receipt(job, params.settings(), inputs, files).write(job.receipt)
    except Exception as error:
        with suppress(OSError):  # The cause may be a full disk.
            note_written(job.folder.root, _summaries(job))
            Attempt(settings=params.settings(), error=describe(error)).write(job.attempt)
        raise
    remove(job.attempt)


def _through_cache(job: Job, key: str, build: Callable[[], None], forced: bool) -> dict[str, FileSummary]:
    changed_source, root = job.step.changed_source, job.folder.root
    kept = [*job.outputs, *([job.sources] if changed_source else [])]
    with cache.entry(job.stage, key) as entry:
        if not forced and (earlier := Receipt.read(entry / ENTRY_RECEIPT)):
            with suppress(FileNotFoundError):
                _share_all(kept, root, source=entry, target=root)
                has_changed = changed_source and changed_source(job, job.sources)
                if not has_changed and _summaries(job) == earlier.files:
                    cache.used.update(earlier.entries)
                    return earlier.files
        build()
        files = _summaries(job)
        with atomically(entry) as draft:
            _share_all(kept, root, source=root, target=draft)
            _receipt(job, {}, job.graph.input_digests(job), files).write(draft / ENTRY_RECEIPT)
        return files


def _share_all(paths: Iterable[Path], root: Path, source: Path, target: Path) -> None:
    for path in paths:
        share(source / path.relative_to(root), target / path.relative_to(root))


def _receipt(job: Job, settings: dict[str, Any], inputs: list[str], files: dict[str, FileSummary]) -> Receipt:
    return Receipt(
        experiment=job.name,
        settings=settings,
        inputs=inputs,
        sources=digest_if_there(job.sources),
        files=files,
        digest=digest_json(files),
        entries=sorted(cache.used),
    )


def _written_by(job: Job) -> list[Path]:
    return [*job.outputs, *job.step.extras(job)]


def _summaries(job: Job) -> dict[str, FileSummary]:
    files = (file for path in _written_by(job) for file in _files_at(path))
    return {file.relative_to(job.folder.root).as_posix(): summary_of(file) for file in files}


def _files_at(path: Path) -> Iterator[Path]:
    """Less hidden ones, such as Snakemake's timestamp."""
    if path.is_dir():
        yield from sorted(file for file in path.rglob("[!.]*") if file.is_file())
    elif path.exists():
        yield path


def remove_outputs(job: Job) -> None:
    """Remove its files from the public paths. The receipt stays, to say why they went."""
    job.step.before_removal(job)
    discard(_written_by(job))
