"""What the search for a rate has to know of a model and its examples, before any rank has loaded them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from snaketune.config.base import LANGUAGE_MODELS
from snaketune.store.rows import Rows
from snaketune.tasks.speech.ctc.prepare import CtcMetadata
from snaketune.tasks.text.prepare import TextMetadata
from snaketune.workflow.params import TrainParams
from snaketune.workflow.paths import pool_part
from snaketune.workflow.prepared import pretrained_folder

# An update of a given size per weight changes a layer's output in proportion to its width (Yang et al. 2022).
_RATE_TIMES_WIDTH, _USUAL_RATE_TIMES_WIDTH = {"speech_seq2seq": 0.008, "text_classification": 0.04}, 0.08
_NEW_WEIGHTS_RATE_TIMES_WIDTH, _HIGHEST_FIRST_RATE = 0.6, 3e-3
_LORA_RATE, _ADAPTER_RATE = 5e-4, 1e-3
_ROWS_PER_CLASS = 2


def first_rate(params: TrainParams) -> float:
    """Gives a usual rate for this kind and width of model, at which the search starts."""
    if params.train.lora:
        return _LORA_RATE
    if params.task == "speech_ctc" and CtcMetadata.read(params.paths.tokenizer).trains_adapter_only(params.train):
        return _ADAPTER_RATE
    scale = _RATE_TIMES_WIDTH.get(params.task, _USUAL_RATE_TIMES_WIDTH)
    scale = scale if params.model.pretrained else _NEW_WEIGHTS_RATE_TIMES_WIDTH
    config = _model_config(params).get_text_config()
    width = getattr(config, "hidden_size", None) or config.encoder_config.hidden_size
    return min(_HIGHEST_FIRST_RATE, float(f"{scale / width:.1g}"))


def with_first_rate(params: TrainParams) -> TrainParams:
    """Settles the rate of a training that is no point of the curve, and is not worth a search."""
    return params.trial({"learning_rate": first_rate(params)}) if params.train.learning_rate == "auto" else params


def examples_by_row(params: TrainParams, sample: NDArray) -> NDArray:
    """Gives about how many examples each row of the sample makes: a long text is cut into windows."""
    if params.task not in LANGUAGE_MODELS:
        return np.ones(len(sample), np.int64)
    lengths = Rows(params.paths.rows(pool_part(params.point.dataset_size))).column("length")[sample]
    return -(-lengths.astype(np.int64) // TextMetadata.read(params.paths.tokenizer).max_length)


def fewest_examples(params: TrainParams) -> int:
    """A pilot that lacks most classes has a loss that tells of the missing ones, and not of its rate."""
    is_classifier = params.task == "text_classification"
    return _ROWS_PER_CLASS * len(TextMetadata.read(params.paths.tokenizer).classes or []) if is_classifier else 0


def _model_config(params: TrainParams) -> Any:
    from transformers import AutoConfig

    if not (checkpoint := pretrained_folder(params.paths)):
        return AutoConfig.for_model(str(params.model.architecture), **params.model.config)
    return AutoConfig.from_pretrained(checkpoint, trust_remote_code=params.model.trust_remote_code)
