"""The tests train the tiny corpora and checkpoints of the selftest, and a few more."""

from snaketune.cli.selftest import materials
from snaketune.cli.selftest.materials import (  # noqa: F401
    LANGUAGES,
    TINY_WAV2VEC2,
    TINY_WHISPER,
    WHISPER_POSITIONS,
    WHISPER_SECONDS,
    WORDS,
    build_wav2vec2,
    build_whisper,
    spoken,
    write_speech,
)
from tests.text_models import build_text_materials, text_experiment

TASKS = ["causal_lm", "masked_lm", "speech_ctc", "speech_seq2seq"]
FURTHER_TASKS = ["text_classification", "text_seq2seq"]


def build_materials(folder):
    build_text_materials(folder)
    return materials.build_materials(folder)


def experiment(task, **sections):
    return (text_experiment if task in FURTHER_TASKS else materials.experiment)(task, **sections)
