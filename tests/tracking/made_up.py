"""Result folders as the training and scoring steps write them, with made-up numbers."""

import json
import shutil
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq

from snaketune.config.experiment import Experiment
from snaketune.config.sweep import Point
from snaketune.tracking.experiment import log_experiment
from snaketune.tracking.points import log_mlflow
from snaketune.utils.digests import digest_json
from snaketune.utils.files import read_json, write_json
from snaketune.workflow.model_cache import current_training
from snaketune.workflow.params import LogExperimentParams, LogPointParams
from snaketune.workflow.paths import ExperimentPaths
from snaketune.workflow.prepared import current_inputs
from snaketune.workflow.records import Trial
from tests.receipts import vouch_for

NAME = "calls"
PATHS = ExperimentPaths(NAME)


def experiment(task="speech_ctc", source="clips.csv", **sections):
    return Experiment.model_validate({"task": task, "data": {"source": source}, "model": "a/b", **sections})


def point(percent, seed=0):
    return Point(dataset_size="1000", percent_sample=Decimal(percent) / 100, seed=seed)


def history_lines(steps, metric="wer", shift=0.0):
    for step in steps:
        line = {"step": step, "examples": 8 * step, "loss": 1 / step + shift, "learning_rate": 1e-4}
        yield line | ({"validation_loss": 2 / step, f"validation_{metric}": 3 / step} if step % 5 == 0 else {})


def write_lines(path, lines):
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))


def start_training(settings, at):
    fingerprint = digest_json([str(at), settings.train.model_dump()])
    PATHS.point(at).work.mkdir(parents=True, exist_ok=True)
    PATHS.point(at).current.write_text(fingerprint)
    paths = current_training(PATHS.point(at))
    record = {
        "format": 1,
        "fingerprint": fingerprint,
        "experiment": NAME,
        "task": settings.task,
        "metric": settings.metric,
        "point": at.model_dump(mode="json"),
        "settings": settings.model_dump(mode="json"),
        "data_hash": "d" * 16,
        "validation_hash": "v" * 16,
        "versions": {"torch": "2.13.0+cpu"},
        "train_examples": at.sample_size(1000),
    }
    write_json(paths.run, record)
    return paths


def validation_records(error_rate):
    """Clips of eight words, each with that share of them missing."""
    words = list("abcdefgh")
    clip = {"speaker": None, "seconds": 1.0, "reference": " ".join(words), "hit_length_cap": False}
    heard = " ".join(words[round(8 * error_rate) :])
    return pa.Table.from_pylist([clip | {"id": str(number), "hypothesis": heard} for number in range(8)])


def train(settings, at, steps=10, validation=0.5, shift=0.0):
    working, published = start_training(settings, at), PATHS.point(at).published
    record = read_json(working.run) | {
        "hardware": {"device": "cpu", "ranks": 1, "threads": 1},
        "steps": steps,
        "best_step": steps,
        "validation": {"loss": 1.0, settings.metric: validation},
        "train_seconds": 60.0,
        "peak_memory_bytes": 2**30,
        "sample": {"hours": 0.5, "speakers": 2, "top_speaker_share": None},
    }
    for paths in (working, published):
        write_json(paths.run, record)
        write_lines(paths.history, history_lines(range(1, steps + 1), settings.metric, shift))
        write_lines(paths.speed, [{"step": 4, "examples_per_second": 30.0, "memory_bytes": 2**29}])
    pq.write_table(validation_records(validation), PATHS.point(at).validation_records)
    write_json(published.model / "config.json", {"fingerprint": record["fingerprint"]})


def score(settings, at, value=0.25, extra_tests=(), prompts=(), **further):
    paths, metric = PATHS.scored_at(at), settings.metric
    scores = {metric: value, f"{metric}_low": value * 0.9, f"{metric}_high": value * 1.1, "loss": 1.5}
    extra = {f"{name}_{key}": number for name in extra_tests for key, number in scores.items()}
    write_json(paths.metrics, scores | extra | further | {"train_examples": at.sample_size(1000) if at else 0})
    for name in ("test", *extra_tests):
        paths.test_set(name).mkdir(parents=True, exist_ok=True)
        (paths.test_set(name) / "predictions.csv").write_text(f"id,reference,hypothesis\n1,niner,{value}\n")
    scored = {
        "format": 1,
        "inputs": current_inputs(PATHS),
        "model_fingerprint": read_json(paths.root / "run.json")["fingerprint"] if at else "stock",
        "metric": metric,
        "evaluate": settings.evaluate.model_dump(mode="json"),
        "test_hashes": dict.fromkeys(("test", *extra_tests), "t" * 16),
        "prompts": list(prompts),
        "seconds": 2.0,
    }
    write_json(paths.scored, scored)
    vouch_for(NAME, settings, at)
    PATHS.report.write_text(f"<p>{value}</p>")


def finish(settings, at, value=0.25, **training):
    train(settings, at, **training)
    score(settings, at, value)


def try_rates(at, validations, search=None, pilots=()):
    """One trial for each learning rate, of which the lowest validation wins. None stands for a diverged one."""
    paths, trials = PATHS.point(at), []
    winner = min((rate for rate in validations if validations[rate]), key=validations.get)
    for rate in sorted(validations, key=lambda rate: rate == winner):
        train(experiment(train={"learning_rate": rate}), at, validation=validations[rate] or 1)
        record, name = read_json(paths.published.run), paths.current.read_text()
        if not validations[rate]:
            record = {key: value for key, value in record.items() if key not in ("validation", "train_seconds")}
        write_json(paths.trial(name).run, record)
        shutil.copy(paths.published.history, paths.trial(name).history)
        known = {key: record.get(key) for key in ("validation", "train_seconds")}
        trials.append(Trial(values={"learning_rate": rate}, cache_entry=name, chosen=rate == winner, **known))
    trials[:0] = [Trial(values={"learning_rate": rate}, pilot_rows=32, cache_entry=str(rate)) for rate in pilots]
    tried = {"trials": [trial.model_dump() for trial in trials]} | ({"search": search} if search else {})
    write_json(paths.published.run, record | tried)
    settings = experiment(train={"learning_rate": list(validations)})
    score(settings, at, validations[winner], extra_tests=["clean"])
    return settings


def point_job(at):
    return LogPointParams(experiment=NAME, point=at)


def experiment_job(settings):
    return LogExperimentParams(experiment=NAME, experiments={NAME: settings})


def log_point(at, expected="logged"):
    log_mlflow(point_job(at))
    return _marked_run(PATHS.scored_at(at).mlflow, expected)


def log_all(settings, expected="logged"):
    log_experiment(experiment_job(settings))
    return _marked_run(PATHS.mlflow, expected)


def _marked_run(marker, expected):
    assert read_json(marker)["status"] == expected
    return read_json(marker)["run_id"]
