"""Trainings and a model's outputs on the test sets, in the cache by what the ranks really load.

So an edit that reaches no row of a sample, or a new name for the experiment, repeats neither.
"""

import re
from pathlib import Path
from typing import Any

from snaketune.config.train import Decoding
from snaketune.utils.digests import digest_file, digest_files, digest_json, files_in
from snaketune.workflow.params import EvaluateParams, TrainParams, part_of
from snaketune.workflow.paths import CACHE, DROPPED_WEIGHTS, MODEL_CARD, PointPaths, TrainingPaths

TRAININGS, SCORINGS, JUDGEMENTS = "train", "evaluate", "find_suspects"
LABELS = "pseudo_label"


def training_key(params: TrainParams, run: dict[str, Any]) -> str:
    """`run` is its `run.json`. Of the point only the seed counts, since the sample's digest says the rest."""
    hashes = [run[name] for name in ("data_hash", "validation_hash", "tokenizer_hash")]
    hashes += [run.get("neighbours_hash")] if params.train.timestamps else []
    checkpoint = run["model_revision"] or run["model_hash"]
    settings = params.without_pseudo_labels().settings()  # The sample's digest holds the model's labels too.
    return digest_json([settings | {"point": params.point.seed}, hashes, checkpoint])


def scoring_key(params: EvaluateParams, weights: str, tokenizer_hash: str) -> str:
    """Without what is applied to the outputs afterwards, so that a new normalizer decodes nothing again."""
    decoding = part_of(params.evaluate, Decoding).model_dump(mode="json", exclude_defaults=True)
    rows = {name: digest_file(file) for name, file in params.rows.items()}
    settings = params.settings() | {"evaluate": decoding, "point": None, "metric": None}
    for name in ("metrics_version", "is_metric_chosen", "scorers"):
        settings.pop(name, None)
    if params.task == "speech_seq2seq" and params.recordings:
        settings["long_form_version"] = 2
    return digest_json([settings, weights, tokenizer_hash, rows])


def weights_digest(model: Path) -> str:
    return digest_files(file for file in files_in(model) if file.name != MODEL_CARD)


def has_dropped_weights(model: Path) -> bool:
    return (model / DROPPED_WEIGHTS).exists()


def current_training(point: PointPaths) -> TrainingPaths | None:
    """The one that was started or published last."""
    return TrainingPaths(CACHE / TRAININGS / name) if (name := current_name(point)) else None


def current_name(point: PointPaths) -> str | None:
    name = point.current.read_text(errors="replace") if point.current.exists() else ""
    return name if re.fullmatch("[0-9a-f]{16}(-[0-9a-f]{16})?", name) else None


def find_training(point: PointPaths, key: str) -> str:
    """The name of the entry for this key. Those of 0.1.0 are `<key>-<fingerprint>`, and one key may have several."""
    own = current_name(point) or key
    found = [folder for folder in sorted((CACHE / TRAININGS).glob(f"{key}*")) if folder.is_dir()]
    best = max(found, key=lambda each: (each.name.endswith(own), TrainingPaths(each).outcome.exists()), default=None)
    return best.name if best else key
