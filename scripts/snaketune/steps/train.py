"""Train one point, in a folder that Snakemake does not know and so never deletes; then publish the result."""

import shutil
from typing import Any

import numpy as np

from snaketune.console import log
from snaketune.digests import digest_json
from snaketune.files import atomically, link_or_copy, read_json, remove, write_json
from snaketune.launch.ranks import launch
from snaketune.locks import locked
from snaketune.pipeline.jobs import Runtime, TrainJob
from snaketune.pipeline.paths import TrainingPaths, pool_part
from snaketune.pipeline.results import FORMAT_VERSION, corpus_metric, package_versions, pretrained_folder
from snaketune.steps._entry import run_step
from snaketune.store import Rows
from snaketune.tasks.preparation import tokenizer_digest
from snaketune.training.requests import Request


def train(job: TrainJob, runtime: Runtime) -> None:
    job = job.model_copy(update={"metric": corpus_metric(job.paths, job.metric)})
    point = job.paths.point(job.point)
    point.work.mkdir(parents=True, exist_ok=True)
    with locked(point.work / "lock"):  # A job of a killed Snakemake may still be on its way out, or on a node.
        record = _describe(job, runtime)
        training = point.training(record["fingerprint"])
        request = Request(job=job, runtime=runtime, weights=pretrained_folder(job.paths), folder=training.root)
        if runtime.forced and request.outcome.exists():
            remove(request.outcome)
            remove(training.root)
        is_done = request.outcome.exists() and training.model.exists()
        if not is_done:
            remove(request.outcome)
            write_json(training.run, record)
        if not is_done or not point.current.exists() or point.current.read_text() != record["fingerprint"]:
            remove(point.export)  # It would pass for the new model's.
        with atomically(point.current) as draft:
            draft.write_text(record["fingerprint"])
        training.root.touch()  # Of the earlier trainings, the one used last is kept.
        if is_done:
            log.info("not retrained: its rows, tokenizer and settings are those of a finished training")
        else:
            launch(request)
        write_json(training.run, read_json(training.run) | read_json(request.outcome))
        _publish(training, point.published)


def _describe(job: TrainJob, runtime: Runtime) -> dict[str, Any]:
    paths = job.paths
    sample = np.load(paths.point(job.point).sample_rows)
    model = read_json(paths.download("model"))
    hashes = {
        "data_hash": Rows(paths.rows(pool_part(job.point.dataset_size))).digest(sample),
        "validation_hash": Rows(paths.rows("validation")).digest(),
        "tokenizer_hash": tokenizer_digest(paths.tokenizer),
        "model_hash": model["digest"],
    }
    # The checkpoint counts by its content, not by the name or revision that led to it.
    settings = job.model_dump(mode="json", exclude_defaults=True, exclude={"model": {"pretrained", "revision"}})
    return {
        "format": FORMAT_VERSION,
        "fingerprint": digest_json([settings, hashes]),
        "experiment": job.experiment,
        "task": job.task,
        "metric": job.metric,
        "point": job.point.model_dump(mode="json"),
        "settings": runtime.settings,
        **hashes,
        "model_revision": model["revision"],
        "versions": package_versions(),
        "train_examples": len(sample),
    }


def _publish(training: TrainingPaths, published: TrainingPaths) -> None:
    with atomically(published.model) as draft:
        shutil.copytree(training.model, draft, copy_function=_link_weights)
    for name in ("history", "speed", "run"):
        with atomically(getattr(published, name)) as draft:
            shutil.copyfile(getattr(training, name), draft)


def _link_weights(source: str, target: str) -> None:
    """Weights are too large to keep twice. The small files, which people edit, are copies."""
    (link_or_copy if source.endswith(".safetensors") else shutil.copy2)(source, target)


if __name__ == "__main__":
    run_step(train, TrainJob, Runtime)
