"""What the search for a rate has to know of a model and its examples, before any rank has loaded them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from snaketune.config.base import LANGUAGE_MODELS
from snaketune.pipeline.jobs import TrainJob
from snaketune.pipeline.paths import pool_part
from snaketune.pipeline.results import pretrained_folder
from snaketune.store import Rows
from snaketune.tasks.speech.ctc.prepare import CtcMetadata
from snaketune.tasks.text.prepare import TextMetadata

# An update of a given size per weight changes a layer's output in proportion to its width (Yang et al. 2022).
_RATE_TIMES_WIDTH, _USUAL_RATE_TIMES_WIDTH = {"speech_seq2seq": 0.008, "text_classification": 0.04}, 0.08
_NEW_WEIGHTS_RATE_TIMES_WIDTH, _HIGHEST_FIRST_RATE = 0.6, 3e-3
_LORA_RATE, _ADAPTER_RATE = 5e-4, 1e-3
_ROWS_PER_CLASS = 2


def first_rate(job: TrainJob) -> float:
    """Gives a usual rate for this kind and width of model, at which the search starts."""
    if job.train.lora:
        return _LORA_RATE
    if job.task == "speech_ctc" and CtcMetadata.read(job.paths.tokenizer).trains_adapter_only(job.train):
        return _ADAPTER_RATE
    scale = _RATE_TIMES_WIDTH.get(job.task, _USUAL_RATE_TIMES_WIDTH)
    scale = scale if job.model.pretrained else _NEW_WEIGHTS_RATE_TIMES_WIDTH
    config = _model_config(job).get_text_config()
    width = getattr(config, "hidden_size", None) or config.encoder_config.hidden_size
    return min(_HIGHEST_FIRST_RATE, float(f"{scale / width:.1g}"))


def with_first_rate(job: TrainJob) -> TrainJob:
    """For a training that is no point of the curve, and is not worth a search."""
    return job.trial({"learning_rate": first_rate(job)}) if job.train.learning_rate == "auto" else job


def examples_by_row(job: TrainJob, sample: NDArray) -> NDArray:
    """Gives about how many examples each row of the sample makes: a long text is cut into windows."""
    if job.task not in LANGUAGE_MODELS:
        return np.ones(len(sample), np.int64)
    lengths = Rows(job.paths.rows(pool_part(job.point.dataset_size))).column("length")[sample]
    return -(-lengths.astype(np.int64) // TextMetadata.read(job.paths.tokenizer).max_length)


def fewest_examples(job: TrainJob) -> int:
    """A pilot that lacks most classes has a loss that tells of the missing ones, and not of its rate."""
    is_classifier = job.task == "text_classification"
    return _ROWS_PER_CLASS * len(TextMetadata.read(job.paths.tokenizer).classes or []) if is_classifier else 0


def _model_config(job: TrainJob) -> Any:
    from transformers import AutoConfig

    if not (checkpoint := pretrained_folder(job.paths)):
        return AutoConfig.for_model(str(job.model.architecture), **job.model.config)
    return AutoConfig.from_pretrained(checkpoint, trust_remote_code=job.model.trust_remote_code)
