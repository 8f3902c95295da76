"""A CTC checkpoint's own symbols, blank and language adapter."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import regex

from snaketune.config.messages import did_you_mean
from snaketune.config.tasks import base_language
from snaketune.store.problems import DataWarning
from snaketune.store.rows import SAMPLE_RATE
from snaketune.tasks.preparation import Preparation
from snaketune.utils.errors import UserError

_MARKER = regex.compile(r"<.+>|\[.+\]")


def is_marker(symbol: str) -> bool:
    """Tells symbols such as <pad> or [UNK] from letters and phonemes."""
    return bool(_MARKER.fullmatch(symbol))


def has_adapter(checkpoint: Path, language: str | None) -> bool:
    return any((checkpoint / f"adapter.{language}.{suffix}").exists() for suffix in ("safetensors", "bin"))


def checkpoint_tokenizer(checkpoint: Path, adapter: str | None = None, blank: str | None = None) -> Any:
    """Gives None for a checkpoint that was only pretrained."""
    from transformers import Wav2Vec2CTCTokenizer

    if not (checkpoint / "vocab.json").exists():
        return None
    tokenizer = Wav2Vec2CTCTokenizer.from_pretrained(checkpoint)
    if has_adapter(checkpoint, adapter):
        tokenizer.set_target_lang(adapter)
    if blank in tokenizer.get_vocab():
        tokenizer.pad_token = blank
    return tokenizer


def choose_adapter(preparation: Preparation, checkpoint: Path) -> str | None:
    """Gives the language whose adapter must be loaded. MMS has one for each, and its weights hold English."""
    tokenizer = checkpoint_tokenizer(checkpoint)
    if tokenizer is None or tokenizer.target_lang is None or len(tokenizer.vocab) == 1:
        return None
    name, loaded = preparation.params.model.pretrained, tokenizer.target_lang
    languages = [preparation.params.language] if preparation.params.language else preparation.corpus["languages"]
    is_known = len(languages) == 1 and not tokenizer.vocab.keys().isdisjoint([*languages, base_language(languages[0])])
    if (stand_in := preparation.params.model.stand_in_language) and not is_known:
        languages = [stand_in]
    if len(languages) != 1:
        several = f", and the corpus has several: {', '.join(languages)}" * bool(languages)
        raise UserError(
            f"{name} has an adapter for each language, and takes one at a time{several}. Name it by its ISO 639-3 "
            f"code, as in data.language: {loaded}"
        )
    [language] = languages
    code = language if language in tokenizer.vocab else base_language(language)
    if {"en": "eng", "english": "eng"}.get(code, code) == loaded:
        return None
    if code not in tokenizer.vocab:
        raise UserError(
            f'{name} has no adapter for the language "{language}".{did_you_mean(code, tokenizer.vocab)} Set '
            "data.language to a key of its vocab.json: an ISO 639-3 code, such as deu for German. For a language "
            "that it lacks, give a related one as model.stand_in_language."
        )
    if not has_adapter(checkpoint, code):
        raise UserError(
            f"The adapter of {name} for {code}, adapter.{code}.safetensors, is not in {checkpoint}. Put it into the "
            f"folder with the checkpoint. For a model on the Hub, data.language: {code} fetches it."
        )
    return code


def find_blank(preparation: Preparation, checkpoint: Path, config: Any, extractor: Any) -> str | None:
    """Gives the blank, where it is not the tokenizer's padding token.

    In checkpoints converted from fairseq it is row 0 under any name, and config and tokenizer may each be wrong.
    """
    tokenizer = checkpoint_tokenizer(checkpoint)
    if tokenizer is None:
        return None
    symbols = {id_: symbol for symbol, id_ in tokenizer.get_vocab().items() if id_ < (config.vocab_size or 0)}
    if "pad_token_id" in preparation.params.model.config:
        candidates = [config.pad_token_id]
        if config.pad_token_id not in symbols:
            raise UserError(f"model.config.pad_token_id, the blank, must be from 0 to {len(symbols) - 1}.")
    else:
        named = dict.fromkeys([config.pad_token_id, tokenizer.pad_token_id, 0])
        candidates = [id_ for id_ in named if id_ in symbols]
        candidates = [id_ for id_ in candidates if id_ == tokenizer.pad_token_id or is_marker(symbols[id_])]
    if len(candidates) > 1:
        heard = _symbols_in_silence(checkpoint, extractor)
        candidates = [id_ for id_ in candidates if heard[id_] > 0.5] or candidates
    return symbols[candidates[0]] if candidates and candidates[0] != tokenizer.pad_token_id else None


def _symbols_in_silence(checkpoint: Path, extractor: Any) -> list[float]:
    """Measures the mean probability of each symbol in a second without speech."""
    from transformers import AutoModelForCTC

    hiss = np.random.default_rng(0).normal(0, 1e-4, SAMPLE_RATE).astype(np.float32)
    model = AutoModelForCTC.from_pretrained(checkpoint, dtype="float32").requires_grad_(False)
    logits = model(**extractor(hiss, sampling_rate=SAMPLE_RATE, return_tensors="pt")).logits
    return logits[0].softmax(dim=-1).mean(dim=0).tolist()


def missing_space(preparation: Preparation, tokenizer: Any) -> Iterator[DataWarning]:
    """Checkpoints for phonemes or for Chinese often have no symbol between words."""
    if tokenizer is None or preparation.corpus.get("metric") == "cer":
        return
    if tokenizer.encoder.keys().isdisjoint({tokenizer.word_delimiter_token, " "}):
        yield DataWarning(
            f"{preparation.params.model.pretrained} has no symbol for a space, so untouched it runs all words "
            "together. Much of the gain in WER over it is for writing spaces; its CER shows how well it hears."
        )
