"""Score a point, or the untouched checkpoint, on the test sets."""

from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from snaketune.config.train import Decoding
from snaketune.console import log
from snaketune.digests import digest_file, digest_json
from snaketune.errors import UserError
from snaketune.evaluation.likelihood import score_likelihood
from snaketune.evaluation.transcripts import score_transcripts
from snaketune.files import read_json, remove, write_json
from snaketune.launch.ranks import launch
from snaketune.locks import locked
from snaketune.pipeline.jobs import EvaluateJob, Runtime, part_of
from snaketune.pipeline.paths import PointPaths, held_out_part
from snaketune.pipeline.results import (
    FORMAT_VERSION,
    corpus_metric,
    current_inputs,
    package_versions,
    pretrained_folder,
)
from snaketune.report.render.model_card import write_model_card
from snaketune.steps._entry import run_step
from snaketune.store import Rows
from snaketune.tasks.preparation import tokenizer_digest
from snaketune.tasks.score_checks import write_score_doubts
from snaketune.training.requests import Request


def evaluate(job: EvaluateJob, runtime: Runtime) -> None:
    job = job.model_copy(update={"metric": corpus_metric(job.paths, job.metric)})
    paths, scored = job.paths, job.paths.scored_at(job.point)
    point = paths.point(job.point) if job.point else None
    run = read_json(point.published.run) if point else {}
    inputs = current_inputs(paths)
    record = {
        "format": FORMAT_VERSION,
        "settings_key": job.settings_key,
        "inputs": inputs,
        "model_fingerprint": run["fingerprint"] if point else digest_json([inputs["model"], job.model.config]),
        "metric": job.metric,
        "evaluate": job.evaluate.model_dump(mode="json"),
        "test_hashes": {name: Rows(paths.rows(held_out_part(name))).digest() for name in job.test_sets},
        "tokenizer_hash": tokenizer_digest(paths.tokenizer),
        "versions": package_versions(),
    }
    scored.work.mkdir(parents=True, exist_ok=True)
    with locked(scored.work / "lock"):
        weights = point.published.model if point else pretrained_folder(paths)
        request = Request(job=job, runtime=runtime, weights=weights, folder=_records_folder(job, record, run))
        if runtime.forced:
            remove(request.outcome)
        if not request.outcome.exists():
            launch(request)
        outcome = read_json(request.outcome)
        remove(scored.root / "extra_tests")
        if "unavailable" in outcome:
            log.info("no baseline: %s", outcome["unavailable"])
            metrics = outcome
        else:
            metrics = _score(job, request) | {"train_examples": run.get("train_examples", 0)}
            log.info("%s %s: %.4f", "test" if point else "baseline", job.metric, metrics[job.metric])
        write_json(scored.metrics, metrics)
        if point:
            write_model_card(point.published.model, run, metrics)
            tidy_trainings(point, run["fingerprint"])
        else:
            write_score_doubts(job, metrics)
        for earlier in set(scored.work.glob("scores_*")) - {request.folder}:
            remove(earlier)
        write_json(scored.scored, record | {"prompts": [], "seconds": 0} | outcome)


def _records_folder(job: EvaluateJob, record: dict[str, Any], run: dict[str, Any]) -> Path:
    """Named by all that the model's outputs depend on, so that a new normalizer decodes nothing again."""
    name = digest_json(
        [
            job.version,
            record["model_fingerprint"],
            run.get("train_seconds"),  # A forced retraining has the same fingerprint.
            record["tokenizer_hash"],
            part_of(job.evaluate, Decoding).model_dump(mode="json", exclude_defaults=True),
            {name: digest_file(job.paths.rows(held_out_part(name))) for name in job.test_sets},
        ]
    )
    return job.paths.scored_at(job.point).work / f"scores_{name}"


def _score(job: EvaluateJob, request: Request) -> dict[str, Any]:
    metrics: dict[str, Any] = {}
    for name in job.test_sets:
        records = pq.read_table(request.records(name))
        if not len(records):
            raise UserError(f"No row of the test set `{name}` is long enough to hold a target.")
        if job.metric == "perplexity":
            scores = score_likelihood(records)
        else:
            scores = score_transcripts(records, job.evaluate.normalizer, job.evaluate.replacements)
        scores.write(job.paths.scored_at(job.point).test_set(name))
        prefix = "" if name == "test" else f"{name}_"
        metrics = {prefix + key: value for key, value in scores.metrics.items()} | metrics
    return metrics


def tidy_trainings(point: PointPaths, fingerprint: str) -> None:
    """That this step runs shows that Snakemake has recorded the training as complete."""
    current = point.training(fingerprint)
    remove(current.checkpoints)
    others = [run.parent for run in point.work.glob("*/run.json") if run.parent != current.root]
    others.sort(key=lambda folder: folder.stat().st_mtime)
    finished = [folder for folder in others if point.training(folder.name).model.exists()]
    resumable = [folder for folder in others if folder not in finished and any(folder.glob("checkpoints/step_*"))]
    # The last of each stays, so that undoing an edit of the config costs no training.
    for folder in set(others) - {*finished[-1:], *resumable[-1:]}:
        remove(folder)


if __name__ == "__main__":
    run_step(evaluate, EvaluateJob, Runtime)
