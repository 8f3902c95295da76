"""How snaketune 0.1.0 stored results. What this describes cannot change, so neither should it.

That release kept trainings and scores in each point's `work/`, and wrote no receipts.
"""

import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from snaketune.config.base import SPEECH
from snaketune.config.experiment import Experiment
from snaketune.config.sweep import Point
from snaketune.config.train import TrainConfig, with_stored_names
from snaketune.utils.digests import digest_file, digest_json, files_in
from snaketune.utils.files import (
    atomically,
    link_or_copy,
    read_json,
    read_json_if_whole,
    remove,
    remove_drafts,
    write_json,
)
from snaketune.workflow import cache
from snaketune.workflow.integrity import summary_of
from snaketune.workflow.job import Job
from snaketune.workflow.model_cache import SCORINGS, TRAININGS, scoring_key, training_key, weights_digest
from snaketune.workflow.ownership import note_written
from snaketune.workflow.params import EvaluateParams, TrainParams, part_of
from snaketune.workflow.paths import CACHE, ExperimentPaths, PointPaths, held_out_part

_TRAIN_VERSION, _EVALUATE_VERSION = 2, 1
_FINGERPRINT = "[0-9a-f]" * 16


def is_released(scored: dict[str, Any]) -> bool:
    return "settings_key" in scored


def has_unadopted_score(folder: PointPaths) -> bool:
    try:
        return folder.metrics.exists() and is_released(read_json(folder.scored))
    except (OSError, ValueError):
        return False


def _vouch_for_bulk(paths: ExperimentPaths) -> None:
    """Nothing tells whether its files were edited, so the small ones are set aside. The rows are not worth keeping."""
    if (paths.data / ".sources.json").exists() and not paths.receipt("preprocess").exists():
        patterns = ["download/*.json", "data/corpus/**/*", "data/encoded/**/*", "data/.sources.json", "**/mlflow.json"]
        patterns += ["**/scored.json", "**/scores.parquet", "**/sample.npy"]
        files = [file for pattern in patterns for file in paths.root.glob(pattern) if file.is_file()]
        note_written(paths.root, {str(file.relative_to(paths.root)): summary_of(file) for file in files})


def staleness(paths: ExperimentPaths, experiment: Experiment, point: Point | None) -> str | None:
    """For a score that no run has adopted yet: the release's own test, and one of the corpus's files."""
    scored = read_json(paths.scored_at(point).scored)
    if scored["settings_key"] != _settings_key(experiment, trained=point is not None):
        return "its settings changed"
    records = {"corpus": paths.corpus_facts, "model": paths.download("model")}
    if any(path.exists() and read_json(path)["digest"] != scored["inputs"][name] for name, path in records.items()):
        return "its corpus or checkpoint was prepared anew"
    run = paths.point(point).published.run if point else None
    if run and not (run.exists() and read_json(run)["fingerprint"] == scored["model_fingerprint"]):
        return "evaluate has not finished"
    return None


def changed_source(preprocess: Job) -> str | None:
    assert preprocess.step.changed_source
    return preprocess.step.changed_source(preprocess, preprocess.paths.data / ".sources.json")


def awaits_adoption(job: Job) -> bool:
    """Its files have no receipt, and stay until a run has looked at them."""
    has_later_receipt = job.stage in ("sample", "train") and job.graph.receipt(job.here("evaluate"))
    if job.graph.receipt(job) or job.attempt.exists() or has_later_receipt:
        return False
    return job.stage == "export" or "cache_entry" not in read_json_if_whole(job.folder.published.run)


def entries_without_receipts(paths: ExperimentPaths, downloads: Iterable[str]) -> set[Path]:
    """Nothing says which downloads and scorings an experiment rests on until a run has written its receipts."""
    kinds = [] if paths.receipt("download_corpus").exists() else [*downloads, SCORINGS]
    return {entry for kind in kinds for entry in CACHE.glob(f"{kind}/*")}


def detach_from_hub_cache() -> None:
    """Its checkpoints were links to the Hub's cache, and had no seal. The baseline now publishes links to them."""
    for entry in CACHE.glob("models/*/[!.]*/"):
        files = [] if cache.is_sealed(entry) else files_in(entry)
        if linked := [file for file in files if file.stat().st_nlink > 1]:
            for file in linked:
                remove_drafts(file)
                with atomically(file) as draft:
                    shutil.copyfile(file, draft)
            cache.seal(entry)


def _settings_key(experiment: Experiment, trained: bool) -> str:
    sections: list[BaseModel] = [experiment.data, experiment.model, experiment.tokenizer, experiment.evaluate]
    train = part_of(experiment.train, TrainConfig).model_copy(
        update={"timestamps": experiment.train.timestamps is True}
    )
    sections += [train] if trained else []
    content = [_as_released(section) for section in sections]
    return digest_json([experiment.task, *content, *([("train", _TRAIN_VERSION)] if trained else [])])


def _as_released(section: BaseModel) -> dict[str, Any]:
    return with_stored_names(section.model_dump(mode="json", exclude_defaults=True))


def entry_name(run: dict[str, Any]) -> str:
    """Gives a training's name in the cache: today's key, and the fingerprint by which MLflow knows it."""
    if "cache_entry" in run:
        return run["cache_entry"]
    params = TrainParams.of("", Experiment.of_run(run), Point(**run["point"]))
    params = params.model_copy(update={"version": _TRAIN_VERSION, "metric": run["metric"]})
    return f"{training_key(params, run)}-{run['fingerprint']}"


def adopt(paths: ExperimentPaths) -> None:
    """Move an experiment's trainings, checkpoints and decoded test sets into the cache. A kill loses none."""
    _vouch_for_bulk(paths)
    for request in sorted(paths.root.glob(f"size_*/percent_*/seed_*/work/{_FINGERPRINT}/run.json")):
        _move(request.parent, CACHE / TRAININGS / entry_name(read_json(request)), last=request)
    for pattern in ("baseline", "size_*/percent_*/seed_*"):
        for request in sorted(paths.root.glob(f"{pattern}/work/scores_*/request.json")):
            _adopt_scoring(paths, request)


def _adopt_scoring(paths: ExperimentPaths, request: Path) -> None:
    records, folder = request.parent, PointPaths(request.parents[2])
    params = read_json(request)["job"]
    outcome, run = records / "outcome.json", folder.published.run
    if not outcome.exists():  # Unfinished, or the rest of a move.
        remove(records)
        return
    needed = [folder.scored, *(paths.rows(held_out_part(name)) for name in params["test_sets"])]
    needed += [run, folder.published.model] if params["point"] else [paths.download("model")]
    if not all(path.exists() for path in needed):
        return
    scored = read_json(folder.scored)
    params.pop("settings_key")
    params = EvaluateParams.model_validate(params | {"experiment": paths.name, "version": _EVALUATE_VERSION})
    if not is_released(scored) or records.name != _records_name(params, scored, read_json(run) if params.point else {}):
        return
    if params.task in SPEECH and any(_has_long_clip(paths.rows(held_out_part(name))) for name in params.test_sets):
        return
    if params.point:
        if read_json(run)["fingerprint"] != scored["model_fingerprint"]:
            return
        weights, kept = weights_digest(folder.published.model), ["versions"]
    else:
        model = read_json(paths.download("model"))
        if model["digest"] != scored["inputs"]["model"]:
            return
        weights, kept = model["revision"] or model["digest"], ["versions", "model_fingerprint"]
    write_json(outcome, read_json(outcome) | {name: scored[name] for name in kept})
    # On a GPU two scorings of one checkpoint need not agree to the bit, and the first stands for both.
    _move(records, CACHE / SCORINGS / scoring_key(params, weights, scored["tokenizer_hash"]), last=request)


def _has_long_clip(rows: Path) -> bool:
    """The release went through these in another way than `predict` and the champion, so they are decoded again."""
    from snaketune.store.rows import SAMPLE_RATE, Rows

    return bool((Rows(rows).column("length") > 30 * SAMPLE_RATE).any())


def _records_name(params: EvaluateParams, scored: dict[str, Any], run: dict[str, Any]) -> str:
    """It covers the test sets' bytes, so it tells whether those on disk are the ones that were scored."""
    decoding = params.evaluate.model_dump(
        mode="json", exclude_defaults=True, include={"precision", "beams", "stride", "prompts"}
    )
    rows = {name: digest_file(params.paths.rows(held_out_part(name))) for name in params.test_sets}
    model = [scored["model_fingerprint"], run.get("train_seconds"), scored["tokenizer_hash"]]
    return f"scores_{digest_json([_EVALUATE_VERSION, *model, decoding, rows])}"


def _move(folder: Path, entry: Path, last: Path) -> None:
    """The cache may be on another disk. `last` is the file by which an interrupted move is found again."""
    if not entry.exists():
        remove_drafts(entry)
        with atomically(entry) as draft:
            shutil.copytree(folder, draft, copy_function=link_or_copy)
    for path in set(folder.iterdir()) - {last}:
        remove(path)
    remove(folder)
