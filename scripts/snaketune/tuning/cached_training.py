"""One training in the cache, which Snakemake does not know and so never deletes."""

import os
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snaketune.config.addresses import with_hidden_addresses
from snaketune.config.experiment import Experiment
from snaketune.config.train import with_stored_names
from snaketune.launch.ranks import launch
from snaketune.store.rows import SAMPLE_RATE, Rows
from snaketune.tasks.preparation import tokenizer_digest
from snaketune.tasks.speech.whisper.neighbours import Neighbours
from snaketune.training.requests import Request
from snaketune.utils.arrays import distinct
from snaketune.utils.console import log
from snaketune.utils.errors import UserError
from snaketune.utils.files import atomically, read_json, remove, write_json
from snaketune.utils.versions import package_versions
from snaketune.workflow import cache
from snaketune.workflow.model_cache import current_name, has_dropped_weights, weights_digest
from snaketune.workflow.ownership import discard
from snaketune.workflow.params import TrainParams
from snaketune.workflow.paths import RUN_STARTED, PointPaths, TrainingPaths, pool_part
from snaketune.workflow.prepared import own_rows, pretrained_folder
from snaketune.workflow.results import FORMAT_VERSION
from snaketune.workflow.runtime import Runtime
from snaketune.workflow.training_rows import training_pool, training_sample

_SECTIONS = ("data", "model", "tokenizer", "train", "evaluate")


def is_done(training: TrainingPaths, runtime: Runtime) -> bool:
    return training.outcome.exists() and not is_to_repeat(training, runtime) and _is_whole(training)


def is_to_repeat(training: TrainingPaths, runtime: Runtime) -> bool:
    """Forcing repeats a training once in a run: not again for another point, nor on a retry after a time limit."""
    with suppress(FileNotFoundError):
        return runtime.forced and (training.root / Request.FILE).stat().st_mtime_ns < RUN_STARTED.stat().st_mtime_ns
    return runtime.forced


def train_in_cache(
    params: TrainParams, runtime: Runtime, record: dict[str, Any], training: TrainingPaths, on_trial: bool = False
) -> None:
    if runtime.cached_only:
        raise UserError("it would have to be trained again")
    point, name = params.paths.point(params.point), training.root.name
    cache.reopen(training.root)
    if training.outcome.exists():
        remove(training.outcome)
        remove(training.root)
    _remove_scores(point)
    make_current(point, name)
    write_json(training.run, record | {"fingerprint": name.rpartition("-")[2]})
    if on_trial:
        training.on_trial.touch()
    remove(point.under_way)
    if not params.pilot_rows:
        _link(point.under_way, training.root)
    launch(Request(params=params, runtime=runtime, weights=pretrained_folder(params.paths), folder=training.root))
    completed_run(training)
    cache.seal(training.root)


def make_current(point: PointPaths, name: str) -> None:
    if not name.endswith(current_name(point) or "none"):  # 0.1.0 wrote only its last part.
        _remove_scores(point)
    with atomically(point.current) as draft:
        draft.write_text(name)


def completed_run(training: TrainingPaths) -> dict[str, Any]:
    """Its `run.json`, with the outcome in it."""
    run = read_json(training.run)
    if "weights_hash" not in run:
        run |= read_json(training.outcome) | {
            "weights_hash": None if run.get("pilot") else weights_digest(training.model)
        }
        write_json(training.run, run)
    remove(training.checkpoints)
    return run


def describe_training(params: TrainParams, runtime: Runtime) -> dict[str, Any]:
    paths, part = params.paths, pool_part(params.point.dataset_size)
    pool, sample = training_pool(params), training_sample(params)[: params.pilot_rows]
    model = read_json(paths.download("model"))
    count, stored = own_rows(paths, part), len(Rows(paths.rows(part)))
    own = distinct(sample[sample < count]) if count < len(pool) else sample
    further: dict[str, Any] = {}
    if count < stored:
        further["always_examples"] = int(((count <= sample) & (sample < stored)).sum())
    if params.model_labelled:
        further["model_labelled"] = read_json(params.model_labelled / "facts.json")
    train = runtime.settings["train"] | {"timestamps": params.train.timestamps}
    return {
        "format": FORMAT_VERSION,
        "experiment": params.experiment,
        "task": params.task,
        "metric": params.metric,
        **({"pilot": True} if params.pilot_rows else {}),
        "point": params.point.model_dump(mode="json"),
        "settings": runtime.settings | {"train": with_stored_names(train)},
        "data_hash": pool.digest(sample),
        **({"neighbours_hash": Neighbours.of(pool, sample).digest} if params.train.timestamps else {}),
        "validation_hash": Rows(paths.rows("validation")).digest(),
        "tokenizer_hash": tokenizer_digest(paths.tokenizer),
        "model_hash": model["digest"],
        "model_revision": model["revision"],
        "versions": package_versions(),
        "train_examples": len(own),
        **further,
        "sample": _amounts(pool, own),
        **({"classes": _rows_by_class(pool, sample[sample < stored])} if params.task == "text_classification" else {}),
    }


def _rows_by_class(pool: Rows, sample: NDArray) -> dict[str, int]:
    return dict(sorted(Counter(pool.take(distinct(sample), ["reference"])["reference"].to_pylist()).items()))


def _amounts(pool: Rows, sample: NDArray) -> dict[str, Any]:
    total = int(pool.column("length")[sample].sum(dtype=np.int64))
    if "audio" not in pool.schema.names:
        return {"tokens": total}
    clips = pool.take(sample, ["speaker", "length"]).drop_null()
    by_speaker = clips.group_by("speaker").aggregate([("length", "sum")])["length_sum"].to_pylist()
    return {
        "hours": total / SAMPLE_RATE / 3600,
        "speakers": len(by_speaker),
        "top_speaker_share": max(by_speaker) / total if by_speaker else None,
    }


def _is_whole(training: TrainingPaths) -> bool:
    """An entry of an earlier release has no seal to tell."""
    if not all(path.exists() for path in (training.run, training.history, training.model)):
        return False
    expected = read_json(training.run).get("weights_hash")
    if not expected or has_dropped_weights(training.model) or expected == weights_digest(training.model):
        return True
    log.warning("The weights of this training were changed or lost.")
    return False


def _link(link: Path, folder: Path) -> None:
    with suppress(OSError):  # Not every file system has links, and nothing depends on this one.
        link.symlink_to(os.path.relpath(folder, link.parent))


def _remove_scores(point: PointPaths) -> None:
    """They would pass for the new model's."""
    discard([point.scored, point.metrics, *point.score_tables, point.export])
    remove(point.receipt("evaluate"))


def as_published(run: dict[str, Any], asked: dict[str, Any]) -> dict[str, Any]:
    """The training may have been made for another experiment or point, or under settings that led to the same."""
    then, now = map(Experiment.of_run, (run, asked))
    is_same = all(getattr(then, section) == getattr(now, section) for section in _SECTIONS)
    is_same &= (run["experiment"], run["point"]) == (asked["experiment"], asked["point"])
    # The model does not see who speaks, so a corrected speaker changes the sample's figures and not the training.
    renewed = ("sample", *asked.keys() & {"model_labelled"}, *(() if is_same else ("experiment", "point", "settings")))
    return {"settings": with_hidden_addresses(run["settings"])} | {name: asked[name] for name in renewed}
