"""What each task is called, and what it does unless told otherwise."""

from typing import Any, Literal, NamedTuple

from snaketune.config.base import SPEECH, TaskName
from snaketune.config.metrics import ERROR_RATES, Metric

Modality = Literal["speech", "text"]


class Description(NamedTuple):
    title: str
    pipeline: str
    """The task's name on the Hub, and in `transformers.pipeline` where that has it."""
    limits: str
    """For the model card."""
    metrics: tuple[Metric, ...] = ERROR_RATES
    """Those that can be the main one without `evaluate.metrics`. The first is by default."""


DESCRIPTIONS = {
    "speech_seq2seq": Description(
        "Speech to text",
        "automatic-speech-recognition",
        "Other languages and translation may have got worse. Pass `generate_kwargs={'num_beams': 1}` to a pipeline "
        "to get the greedy transcripts that are scored by default.",
    ),
    "speech_ctc": Description(
        "Speech to text (CTC)",
        "automatic-speech-recognition",
        "It writes only the characters of its vocabulary.",
    ),
    "masked_lm": Description(
        "Masked language model",
        "fill-mask",
        "The perplexity is that of masked tokens, and compares only with models of the same tokenizer.",
        ("perplexity",),
    ),
    "causal_lm": Description(
        "Causal language model",
        "text-generation",
        "The perplexity compares only with models of the same tokenizer.",
        ("perplexity", "exact_match"),
    ),
    "text_classification": Description(
        "Text classification",
        "text-classification",
        "It answers with one of its classes, also for a text that belongs to none.",
        ("accuracy", "macro_f1"),
    ),
    "text_seq2seq": Description(
        "Text to text",
        "text2text-generation",
        "The perplexity is that of the completions, and compares only with models of the same tokenizer.",
        ("perplexity", "exact_match"),
    ),
}
_UNSPACED_LANGUAGES = {
    *("zh", "cmn", "yue", "nan", "wuu", "ja", "th", "lo", "my", "km", "bo", "dz"),
    *("chinese", "mandarin", "cantonese", "japanese", "thai", "lao", "myanmar", "burmese", "khmer", "tibetan"),
}
_SPEECH_TRAINING: dict[str, dict[str, Any]] = {
    "speech_seq2seq": {"batch_size": 16, "subsample_silence": True, "timestamps": "auto"},
    "speech_ctc": {"batch_size": 8, "freeze": "features"},
}
_FINE_TUNING = {"batch_size": 16}
_NEW_WEIGHTS = {"batch_size": 64, "optimizer": "muon", "weight_decay": 0.1}


def modality(task: TaskName) -> Modality:
    return "speech" if task in SPEECH else "text"


def base_language(language: str) -> str:
    """`zh` of `zh-CN` or `zh_cn`."""
    return language.lower().replace("_", "-").split("-")[0]


def usual_metric(task: TaskName, language: str | None) -> Metric:
    return "cer" if language and base_language(language) in _UNSPACED_LANGUAGES else DESCRIPTIONS[task].metrics[0]


def task_defaults(task: str, pretrained: bool) -> dict[str, Any]:
    return _SPEECH_TRAINING.get(task, _FINE_TUNING if pretrained else _NEW_WEIGHTS)


def with_training_defaults(task: str, pretrained: bool, given: dict[str, Any]) -> dict[str, Any]:
    length = {"epochs": "auto"} if given.get("steps") is None else {}
    return length | task_defaults(task, pretrained) | given
