"""Whether a checkpoint can be asked for a transcript, and transcripts as its labels. Whisper has a path of its own."""

import inspect
import unicodedata
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from snaketune.config.languages import language_code
from snaketune.config.tasks import base_language
from snaketune.store.rows import SAMPLE_RATE
from snaketune.tasks.encoding import Encoded
from snaketune.tasks.preparation import (
    METADATA_FILE,
    Metadata,
    Preparation,
    TaskSettings,
    checkpoint_config,
    saved_tokenizer,
)
from snaketune.tasks.speech.requirements import checked_feature_extractor
from snaketune.tasks.speech.whisper import prepare as whisper
from snaketune.utils.errors import UserError, describe
from snaketune.utils.files import read_json, read_json_if_whole

_WITHOUT_PROMPT = ("moonshine", "moonshine_streaming")
"""Others whose processors make no request need tokens that nothing tells of, or do not transcribe at all."""
_LANGUAGE_PARAMETERS = ("language", "source_language")
_WINDOW_SAMPLES = 30 * SAMPLE_RATE
_MOST_LABELS, _PROMPT_ROOM = 448, 16


class Seq2SeqMetadata(Metadata):
    request: dict[str, str]
    """The arguments with which the processor is asked to transcribe."""
    window_samples: int
    label_room: int
    end_id: int


def is_whisper(tokenizer_folder: Path) -> bool:
    return "request" not in read_json(tokenizer_folder / METADATA_FILE)


def checked_config(params: TaskSettings, checkpoint: Path) -> Any:
    config = checkpoint_config(params, checkpoint)
    if config.model_type == "whisper":
        whisper.languages(params, checkpoint)
    else:
        _request_parameters(params, config.model_type)
    return config


def _request_parameters(params: TaskSettings, kind: str) -> Mapping[str, inspect.Parameter]:
    import transformers
    from transformers.models.auto.modeling_auto import MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING_NAMES
    from transformers.models.auto.processing_auto import PROCESSOR_MAPPING_NAMES

    start = f"{params.model.pretrained} is a {kind} model"
    if kind not in MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING_NAMES:
        raise UserError(f"{start}; speech_seq2seq takes Whisper and others that AutoModelForSpeechSeq2Seq loads.")
    if kind in _WITHOUT_PROMPT:
        return {}
    try:
        request = getattr(transformers, PROCESSOR_MAPPING_NAMES[kind]).apply_transcription_request
    except (KeyError, AttributeError, ImportError):
        raise UserError(f"{start}, whose processor has no apply_transcription_request to prompt it with.") from None
    parameters = inspect.signature(request).parameters
    needed = [name for name, own in parameters.items() if own.default is own.empty and own.kind is not own.VAR_KEYWORD]
    if others := [name for name in needed if name not in ("self", "audio", *_LANGUAGE_PARAMETERS)]:
        raise UserError(f"{start}, whose processor needs more than audio and a language: {', '.join(others)}.")
    return parameters


def write_tokenizer(preparation: Preparation, folder: Path) -> Any:
    from transformers import AutoFeatureExtractor, AutoTokenizer

    params, checkpoint = preparation.params, preparation.checkpoint
    assert checkpoint, "the settings allow no new weights for speech"
    config = checked_config(params, checkpoint)
    if config.model_type == "whisper":
        whisper.write_tokenizer(preparation, checkpoint, config, folder)
        return config
    checked_feature_extractor(preparation, AutoFeatureExtractor)
    try:
        tokenizer = AutoTokenizer.from_pretrained(checkpoint)
        tokenizer.backend_tokenizer.save(str(folder / "tokenizer.json"))
    except (OSError, ValueError, AttributeError) as error:
        raise UserError(
            f"{params.model.pretrained} has no tokenizer.json that can be read. {describe(error)}"
        ) from error
    ends = read_json_if_whole(checkpoint / "generation_config.json").get("eos_token_id", config.eos_token_id)
    ends, parameters = np.ravel(ends).tolist(), _request_parameters(params, config.model_type)
    positions = getattr(config.get_text_config(), "max_position_embeddings", _MOST_LABELS + _PROMPT_ROOM)
    Seq2SeqMetadata(
        request={name: _language(preparation) for name in _LANGUAGE_PARAMETERS if name in parameters},
        window_samples=_WINDOW_SAMPLES,
        label_room=min(_MOST_LABELS, positions - _PROMPT_ROOM),
        end_id=tokenizer.eos_token_id if tokenizer.eos_token_id in ends else ends[0],
    ).write(folder)
    return config


def _language(preparation: Preparation) -> str:
    """Without one, Canary takes all speech for English, and Qwen3-ASR writes its guess into the transcript."""
    params = preparation.params
    names = preparation.corpus["languages"] or [params.language] * bool(params.language)
    codes = sorted({language_code(name) or base_language(name) for name in names})
    if len(codes) > 1:
        raise UserError(
            f"{params.model.pretrained} takes one language at a time, and the corpus has {', '.join(codes)}."
        )
    if not codes:
        raise UserError(f"{params.model.pretrained} has to be told the language. Name it, as in data.language: en")
    return params.model.stand_in_language or codes[0]


def load_encoder(folder: Path) -> "Encoder | whisper.Encoder":
    return (whisper.Encoder if is_whisper(folder) else Encoder)(folder)


class Encoder:
    def __init__(self, folder: Path) -> None:
        self.metadata = Seq2SeqMetadata.read(folder)
        self.tokenizer = saved_tokenizer(folder)
        self.tokenizer.encode_special_tokens = True  # An audio token's name in a transcript is text.

    def encode(self, rows: pa.Table, training: bool) -> Encoded:
        texts = [" ".join(unicodedata.normalize("NFC", text).split()) for text in rows["text"].to_pylist()]
        encodings = self.tokenizer.encode_batch_fast(texts, add_special_tokens=False)
        labels, faults = [[*each.ids, self.metadata.end_id] for each in encodings], {}
        for index, (own, samples) in enumerate(zip(labels, rows["length"].to_pylist(), strict=True)):
            if samples > self.metadata.window_samples:
                faults[index] = "clip longer than 30 s", f"{samples / SAMPLE_RATE:.1f} s"
            elif len(own) > self.metadata.label_room:
                faults[index] = "transcript longer than the decoder", f"{len(own)} tokens"
        column = pa.array([None if index in faults else row for index, row in enumerate(labels)], pa.list_(pa.int32()))
        return Encoded({"labels": column}, faults if training else {})
