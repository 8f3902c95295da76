"""Is the model what the task needs? Asked before any training, of a model without the checkpoint's weights."""

from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
import transformers

from snaketune.config.base import TaskName
from snaketune.config.model import ModelSettings
from snaketune.config.train import LoraSettings
from snaketune.tasks.adapters import adapted_layers
from snaketune.utils.errors import UserError, describe

_AUTO_CLASSES = {
    "causal_lm": "AutoModelForCausalLM",
    "masked_lm": "AutoModelForMaskedLM",
    "text_classification": "AutoModelForSequenceClassification",
    "text_seq2seq": "AutoModelForSeq2SeqLM",
    "speech_ctc": "AutoModelForCTC",
    "speech_seq2seq": "AutoModelForSpeechSeq2Seq",
}
_MOST_PARAMETERS = 100_000_000
_FEW_PARAMETERS = 10_000_000
_SMALL_VOCABULARY = 64
_ROUNDING = 1e-4


def _skeleton(task: TaskName, config: Any, settings: ModelSettings) -> Any:
    """Builds the model's layers without memory for their weights."""
    try:
        with torch.device("meta"):
            return _build(task, config, settings)
    except Exception as error:  # Each architecture raises its own.
        raise UserError(f"transformers cannot build this model. Check model.config. {describe(error)}") from error


def check_language_model(task: TaskName, config: Any, settings: ModelSettings, length: int) -> None:
    """A model that is too large to try here is tried when its training or scoring starts."""
    if settings.trust_remote_code:
        return
    is_small = _skeleton(task, config, settings).num_parameters() <= _FEW_PARAMETERS
    try:
        if not is_small:
            config = _shrunk(config)
            if _skeleton(task, config, settings).num_parameters() > _MOST_PARAMETERS:
                return
        torch.manual_seed(0)
        influence = _influence_of_later_tokens(task, _build(task, config, settings), length)
    except Exception as error:
        if is_small:
            raise UserError(f"This model cannot be run. Check model.config. {describe(error)}") from error
        return  # Not every architecture survives shrinking.
    _check_influence(task, config, influence)


def check_lora(task: TaskName, checkpoint: Path, settings: ModelSettings, lora: LoraSettings) -> None:
    if lora.modules is not None and not settings.trust_remote_code:
        config = transformers.AutoConfig.from_pretrained(checkpoint)
        config.update(settings.config)
        if task == "speech_ctc":
            config.vocab_size = config.vocab_size or 1  # Some checkpoints without a head leave it out.
        adapted_layers(_skeleton(task, config, settings), lora)


def check_is_causal(model: Any, length: int) -> None:
    _check_influence("causal_lm", model.config, _influence_of_later_tokens("causal_lm", model, length))


def _check_influence(task: TaskName, config: Any, influence: float) -> None:
    has_switch = hasattr(config, "is_decoder")
    if task == "causal_lm" and influence > _ROUNDING:
        switch = "Set model.config.is_decoder: true, choose" if has_switch else "Choose"
        raise UserError(
            f"This {config.model_type} model is not causal: its logits change with later tokens, so it would see what "
            f"it is to predict. {switch} a decoder such as gpt2, or use task: masked_lm."
        )
    if task == "masked_lm" and influence == 0:
        switch = "Set model.config.is_decoder: false, or use" if has_switch else "Use"
        raise UserError(
            f"This {config.model_type} model is causal: it does not see the tokens after a mask. "
            f"{switch} task: causal_lm."
        )


@torch.no_grad()
def _influence_of_later_tokens(task: TaskName, model: Any, length: int) -> float:
    """Measures how far the first half's logits move when the second half changes, as a share of the largest."""
    length, vocabulary = min(length, 16), min(model.config.get_text_config().vocab_size, _SMALL_VOCABULARY)
    positions = torch.arange(length, device=model.device)[None]
    half, was_training = length // 2, model.training
    options = {"use_cache": False} if task == "causal_lm" else {}
    model.eval()
    first, second = (
        model(input_ids=(positions + 5 + change * (positions >= half)) % vocabulary, **options).logits[0, :half].float()
        for change in (0, vocabulary // 2)
    )
    model.train(was_training)
    return float((first - second).abs().max() / first.abs().max().clamp(min=1e-9))


def _build(task: TaskName, config: Any, settings: ModelSettings) -> Any:
    auto_class = getattr(transformers, _AUTO_CLASSES[task])
    return auto_class.from_config(deepcopy(config), dtype=torch.float32, trust_remote_code=settings.trust_remote_code)


def _shrunk(config: Any) -> Any:
    """One block and a small vocabulary show which way attention looks."""
    config = deepcopy(config)
    text = config.get_text_config()
    text.num_hidden_layers, text.vocab_size = 1, _SMALL_VOCABULARY
    if (getattr(text, "pad_token_id", None) or 0) >= _SMALL_VOCABULARY:
        text.pad_token_id = 0
    return config
