"""All that knows a model family: one folder a task, with `prepare` (no torch) and `model` (no readers)."""

from importlib import import_module
from pathlib import Path
from types import ModuleType

from snaketune.config.base import TEXT, TaskName
from snaketune.config.train import EvaluateSettings
from snaketune.evaluation.ngram import require_kenlm
from snaketune.tasks.encoding import Encoder

_PACKAGES = {
    "speech_seq2seq": "speech.seq2seq",
    "speech_ctc": "speech.ctc",
    "masked_lm": "text.masked_lm",
    "causal_lm": "text.causal_lm",
    "text_classification": "text.classification",
    "text_seq2seq": "text.seq2seq",
}


def task_module(task: TaskName, part: str) -> ModuleType:
    return import_module(f"{__name__}.{_PACKAGES[task]}.{part}")


def load_encoder(task: TaskName, tokenizer_folder: Path) -> Encoder:
    prepare = task_module(task, "prepare")
    return getattr(prepare, "load_encoder", prepare.Encoder)(tokenizer_folder)


def check_decoding(task: TaskName, tokenizer_folder: Path, decoding: EvaluateSettings) -> None:
    """Refuse `evaluate` settings that would fail only once a model has been trained."""
    if decoding.language_model:
        task_module(task, "prepare").check_language_model(tokenizer_folder)
        require_kenlm()
    if task in TEXT and (decoding.stride or decoding.prompts or decoding.exact_match):
        task_module(task, "prepare").check_decoding(tokenizer_folder, decoding)
