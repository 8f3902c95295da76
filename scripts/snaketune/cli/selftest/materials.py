"""Corpora and checkpoints small enough to train in a second, made without a network."""

import csv
import json
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import soundfile
from numpy.typing import NDArray

from snaketune.config.load import merged

WORDS = ["alle", "bär", "dach", "eule", "fuß", "hell", "igel", "kahn"]
WHISPER_SECONDS = 2
WHISPER_POSITIONS = 32
LANGUAGES = ["en", "zh", "de"]  # in Whisper's order


def experiment(task: str, **sections: Any) -> dict[str, Any]:
    """Gives settings on the files of `build_materials`, with `sections` merged in."""
    speech = {"source": "materials/speech/manifest.csv", "language": "de"}
    by_task: dict[str, dict[str, Any]] = {
        "causal_lm": {
            "data": {"source": "materials/games.parquet"},
            "model": {
                "architecture": "gpt2",
                "config": {"n_layer": 2, "n_embd": 16, "n_head": 2, "vocab_size": 64},
                "max_length": 16,
            },
        },
        "masked_lm": {
            "data": {"source": "materials/sentences.txt"},
            "tokenizer": {"vocab_size": 280},
            "model": {
                "architecture": "roberta",
                "config": {
                    "num_hidden_layers": 2,
                    "hidden_size": 16,
                    "num_attention_heads": 2,
                    "intermediate_size": 32,
                },
                "max_length": 24,
            },
        },
        "speech_ctc": {"data": speech, "model": {"pretrained": "materials/wav2vec2"}},
        "speech_seq2seq": {"data": speech, "model": {"pretrained": "materials/whisper"}},
    }
    common = {
        "task": task,
        "data": {"validation_size": 4, "test_size": 7},
        "train": {"steps": 4, "batch_size": 6, "learning_rate": 1e-3, "precision": "fp32", "eval_steps": 100},
    }
    return merged(merged(common, by_task[task]), sections)


def build_materials(folder: Path) -> Path:
    random = np.random.default_rng(0)
    games = [(np.arange(random.integers(5, 22)) * random.integers(1, 4) + random.integers(64)) % 64 for _ in range(90)]
    pq.write_table(pa.table({"input_ids": [game.tolist() for game in games]}), folder / "games.parquet")
    lines = [" ".join(random.choice(WORDS, random.integers(4, 14))) + "." for _ in range(90)]
    (folder / "sentences.txt").write_text("\n".join(lines) + "\n", encoding="utf-8")
    sentences = list(dict.fromkeys(" ".join(random.choice(WORDS, random.integers(1, 4))) for _ in range(60)))
    write_speech(folder / "speech", [(text, spoken(text, random)) for text in sentences])
    build_wav2vec2(folder / "wav2vec2")
    build_whisper(folder / "whisper")
    return folder


def spoken(sentence: str, random: np.random.Generator) -> NDArray:
    """Makes a tone for each word."""
    words = [
        np.sin(np.arange(random.integers(4000, 6500)) * 0.1 * (1 + WORDS.index(word))) for word in sentence.split()
    ]
    wave = np.concatenate(words)
    return 0.3 * wave + 0.01 * random.standard_normal(len(wave))


def write_speech(folder: Path, clips: list[tuple[str, NDArray]], **columns: list[str]) -> str:
    folder.mkdir(parents=True)
    with (folder / "manifest.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["path", "sentence", *columns])
        for index, (text, wave) in enumerate(clips):
            soundfile.write(folder / f"{index}.wav", wave, 16_000)
            writer.writerow([f"{index}.wav", text.capitalize() + ".", *(values[index] for values in columns.values())])
    return str(folder / "manifest.csv")


TINY_WAV2VEC2 = {
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 32,
    "conv_dim": [8, 8, 8],
    "conv_kernel": [10, 8, 8],
    "conv_stride": [5, 8, 8],
    "num_conv_pos_embeddings": 8,
    "num_conv_pos_embedding_groups": 2,
    "mask_time_length": 3,
    "layerdrop": 0.3,
    "initializer_range": 0.2,
}
TINY_WHISPER = {
    "d_model": 16,
    "encoder_layers": 1,
    "decoder_layers": 1,
    "encoder_attention_heads": 2,
    "decoder_attention_heads": 2,
    "encoder_ffn_dim": 32,
    "decoder_ffn_dim": 32,
    "dropout": 0.1,
    "init_std": 0.2,
}


def build_wav2vec2(
    folder: Path, kind: str = "wav2vec2", head: bool = True, shape: dict[str, Any] = TINY_WAV2VEC2, **entries: Any
) -> str:
    """Saves a model like wav2vec2-base-960h: group norm, capital letters, and no `masked_spec_embed`."""
    import torch
    import transformers

    torch.manual_seed(0)
    symbols = ["<pad>", "<s>", "</s>", "<unk>", "|", *"ETAONIHSRDLUMWCFGYPBVK'XJQZ"]
    config = transformers.AutoConfig.for_model(kind, vocab_size=len(symbols), **shape, **entries)
    model = (transformers.AutoModelForCTC if head else transformers.AutoModel).from_config(config)
    weights = {name: value for name, value in model.state_dict().items() if "masked_spec_embed" not in name}
    model.save_pretrained(folder, state_dict=weights)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(folder)
    if head:
        (folder / "vocab.json").write_text(json.dumps({symbol: id_ for id_, symbol in enumerate(symbols)}))
        transformers.Wav2Vec2CTCTokenizer(folder / "vocab.json").save_pretrained(folder)
    return str(folder)


def build_whisper(
    folder: Path,
    multilingual: bool = True,
    seconds: int = WHISPER_SECONDS,
    shape: dict[str, Any] = TINY_WHISPER,
    positions: int = WHISPER_POSITIONS,
    codes: list[str] = LANGUAGES,
) -> str:
    """Saves a Whisper in fp16, with a token a byte."""
    import torch
    import transformers
    from tokenizers.pre_tokenizers import ByteLevel

    torch.manual_seed(0)
    names = ["startoftranscript", *codes, "translate", "transcribe", "startofprev", "nospeech", "notimestamps"]
    specials = [f"<|{name}|>" for name in names]
    vocabulary = {token: id_ for id_, token in enumerate([*sorted(ByteLevel.alphabet()), "<|endoftext|>"])}
    tokenizer = transformers.WhisperTokenizer(vocab=vocabulary, merges=[], pad_token="<|endoftext|>")
    tokenizer.add_special_tokens({"extra_special_tokens": specials})
    tokenizer.add_tokens([f"<|{index * 0.02:.2f}|>" for index in range(50 * seconds + 1)])
    ids = tokenizer.get_vocab()
    end, start = ids["<|endoftext|>"], ids["<|startoftranscript|>"]
    tokens = {"bos_token_id": end, "eos_token_id": end, "pad_token_id": end, "decoder_start_token_id": start}
    config = transformers.WhisperConfig(
        **{"vocab_size": len(tokenizer)} | shape,
        max_source_positions=50 * seconds,
        max_target_positions=positions,
        begin_suppress_tokens=None,
        **tokens,
    )
    model = transformers.WhisperForConditionalGeneration(config).half()
    languages = {
        "lang_to_id": {f"<|{code}|>": ids[f"<|{code}|>"] for code in codes},
        "task_to_id": {task: ids[f"<|{task}|>"] for task in ("transcribe", "translate")},
    }
    model.generation_config = transformers.GenerationConfig(
        is_multilingual=multilingual,
        no_timestamps_token_id=ids["<|notimestamps|>"],
        prev_sot_token_id=ids["<|startofprev|>"],
        max_length=positions,
        suppress_tokens=[ids["#"], *(ids[token] for token in specials)],
        begin_suppress_tokens=[end],
        **tokens,
        **(languages if multilingual else {}),
    )
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    transformers.WhisperFeatureExtractor(config.num_mel_bins, chunk_length=seconds).save_pretrained(folder)
    return str(folder)
