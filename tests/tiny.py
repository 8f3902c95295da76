"""The tests train the tiny corpora and checkpoints of the selftest."""

from snaketune.selftest.materials import (  # noqa: F401
    LANGUAGES,
    TINY_WAV2VEC2,
    TINY_WHISPER,
    WHISPER_POSITIONS,
    WHISPER_SECONDS,
    WORDS,
    build_materials,
    build_wav2vec2,
    build_whisper,
    experiment,
    spoken,
    write_speech,
)

TASKS = ["causal_lm", "masked_lm", "speech_ctc", "speech_seq2seq"]
