"""The experiments that are timed: on real corpora, or on generated data and random weights."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from snaketune.cli.selftest import materials
from snaketune.config.load import merged
from snaketune.utils.files import remove

Settings = dict[str, Any]

_HAS_GPU = torch.cuda.is_available()
_ENDLESS = {"steps": 100_000, "optimizer": "adamw", "learning_rate": 1e-5}
_HELD_OUT = {"validation_size": 4, "test_size": 4}
_SHAPES: dict[str, Settings] = {
    "whisper": {
        "task": "speech_seq2seq",
        "data": {"language": "de", "validation_size": 4, "test_size": 256 if _HAS_GPU else 24},
        "train": _ENDLESS | {"batch_size": 16},
        "dataset_size": 320,
    },
    "masked_lm": {
        "task": "masked_lm",
        "data": _HELD_OUT,
        "tokenizer": {"vocab_size": 32_000},
        "model": {
            "architecture": "roberta",
            "config": {"num_hidden_layers": 6, "hidden_size": 768, "num_attention_heads": 12, "vocab_size": 32_000},
            "max_length": 128,
        },
        "train": _ENDLESS | {"batch_size": 200},
        "dataset_size": 40_000,
    },
    "ctc": {
        "task": "speech_ctc",
        "data": _HELD_OUT | {"language": "de"},
        "model": {"config": {"layerdrop": 0}},  # Skipped layers would make the time of a step a matter of luck.
        "train": _ENDLESS | {"batch_size": 8},
        "dataset_size": 480,
    },
    "causal_lm": {
        "task": "causal_lm",
        "data": _HELD_OUT,
        "model": {
            "architecture": "gpt2",
            "config": {"n_layer": 8, "n_embd": 768, "n_head": 16, "n_positions": 64, "vocab_size": 64},
        },
        "train": _ENDLESS | {"batch_size": 128},
        "dataset_size": 16_000,
    },
    "curve": {
        "task": "causal_lm",
        "data": {"validation_size": 500, "test_size": 2000},
        "model": {
            "architecture": "gpt2",
            "config": {"n_head": 4, "n_positions": 64, "vocab_size": 64}
            | ({"n_layer": 4, "n_embd": 128} if _HAS_GPU else {"n_layer": 2, "n_embd": 64}),
        },
        "dataset_size": 4000 if _HAS_GPU else 1600,
        "percent_sample": [0.0625, 0.125, 0.25, 0.5, 1],
    },
}


def real(corpora: Path) -> dict[str, Settings]:
    return _experiments(
        speech=str(corpora / "speech/kerstin-de"),
        sentences=str(corpora / "text/deu_news_20*"),
        games=str(corpora / "games/othello.parquet"),
        whisper="openai/whisper-tiny",
        wav2vec2="facebook/wav2vec2-base-960h",
    )


def generated(folder: Path) -> dict[str, Settings]:
    """Gives the same shapes with no network. Lengths are drawn like those of the real corpora."""
    if not (folder / "sentences.txt").exists():
        _generate(folder)
    names = {"speech": "speech", "sentences": "sentences.txt", "whisper": "whisper", "wav2vec2": "wav2vec2"}
    experiments = _experiments(games="demo:othello", **{role: str(folder / name) for role, name in names.items()})
    return merged(experiments, {"curve": {"data": {"max_rows": 7000}}})


def _experiments(speech: str, sentences: str, games: str, whisper: str, wav2vec2: str) -> dict[str, Settings]:
    inputs = {
        "whisper": {"data": {"source": speech}, "model": {"pretrained": whisper}},
        "masked_lm": {"data": {"source": sentences}},
        "ctc": {"data": {"source": speech}, "model": {"pretrained": wav2vec2}},
        "causal_lm": {"data": {"source": games}},
        "curve": {"data": {"source": games}},
    }
    return merged(_SHAPES, inputs)


def _generate(folder: Path) -> None:
    remove(folder / "speech")  # of an interrupted run
    random = np.random.default_rng(0)

    def word() -> str:
        return "".join(random.choice(list("abcdefghiklmnoprstuwz"), 6))

    seconds = random.lognormal(1.45, 0.35, 600).clip(1.5, 15)
    clips = [(f"{word()} {word()} {word()}", 0.1 * random.standard_normal(int(16_000 * size))) for size in seconds]
    materials.write_speech(folder / "speech", clips)
    materials.build_whisper(folder / "whisper", seconds=30, shape=_WHISPER_TINY)
    materials.build_wav2vec2(folder / "wav2vec2", shape={})
    words = np.array([word() for _ in range(8_000)])
    lengths = random.lognormal(3, 0.45, 50_000).clip(4, 100).astype(int)
    lines = (" ".join(words[random.integers(len(words), size=length)]) + "\n" for length in lengths)
    (folder / "sentences.txt").write_text("".join(lines))


_WHISPER_TINY = {"vocab_size": 51_865, "d_model": 384}
_WHISPER_TINY |= {
    f"{side}_{name}": size
    for side in ("encoder", "decoder")
    for name, size in {"layers": 4, "attention_heads": 6, "ffn_dim": 1536}.items()
}
