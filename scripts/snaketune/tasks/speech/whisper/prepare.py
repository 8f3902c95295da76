"""Whisper's tokenizer with language and task set, and transcripts as labels."""

import unicodedata
from pathlib import Path
from typing import Any

import pyarrow as pa

from snaketune.config.languages import language_code
from snaketune.config.messages import did_you_mean
from snaketune.config.tasks import base_language
from snaketune.store.rows import SAMPLE_RATE
from snaketune.tasks.encoding import Encoded
from snaketune.tasks.preparation import Metadata, Preparation, TaskSettings, saved_tokenizer
from snaketune.tasks.speech.requirements import checked_feature_extractor
from snaketune.utils.errors import UserError
from snaketune.utils.files import read_json, read_json_if_whole

_SAMPLES_A_POSITION = 320
_OTHER_CODES = {"nb": "no", "jv": "jw", "cmn": "zh", "fil": "tl", "iw": "he"}


class WhisperMetadata(Metadata):
    multilingual: bool
    language: str | None
    """Whisper's code for rows without a language of their own."""
    codes: dict[str, str]
    """Whisper's code for each value of the language column."""
    window_samples: int
    label_room: int
    """Tokens that fit after the prefix, the end token included."""
    end_id: int


def write_tokenizer(preparation: Preparation, checkpoint: Path, config: Any, folder: Path) -> None:
    from transformers import AutoTokenizer, WhisperFeatureExtractor

    params = preparation.params
    extractor = checked_feature_extractor(preparation, WhisperFeatureExtractor)
    if extractor.feature_size != config.num_mel_bins:
        raise UserError(
            f"{params.model.pretrained} takes {config.num_mel_bins} mel bins, but its preprocessor_config.json makes "
            f"{extractor.feature_size}. Copy that file from the Whisper model that this one was trained from."
        )
    multilingual, known, stand_in, language = languages(params, checkpoint)
    codes = {value: _code(value, known, stand_in) for value in preparation.corpus["languages"]}
    if preparation.corpus.get("languages_were_found") and len(spoken := set(codes.values())) == 1:
        # A column that nobody named and that changes no prefix must not make this another training.
        stored = stored_code(read_json(checkpoint / "generation_config.json").get("language"))
        usual = (language or stand_in or stored) if multilingual else "en"
        if spoken == {usual}:
            codes = {}
    if not params.language and not codes:
        language = stand_in
    prefix = {"language": language, "task": "transcribe"} if multilingual else {}
    tokenizer = AutoTokenizer.from_pretrained(checkpoint, **prefix)
    tokenizer.save_pretrained(folder)
    WhisperMetadata(
        multilingual=multilingual,
        language=language,
        codes=codes,
        window_samples=config.max_source_positions * _SAMPLES_A_POSITION,
        label_room=config.max_target_positions - (4 if multilingual else 2),
        end_id=tokenizer.eos_token_id,
    ).write(folder)


def languages(params: TaskSettings, checkpoint: Path) -> tuple[bool, list[str], str | None, str | None]:
    """Gives whether it is multilingual, its codes, and those of `stand_in_language` and `language`."""
    generation = read_json_if_whole(checkpoint / "generation_config.json")
    if "no_timestamps_token_id" not in generation:
        raise UserError(
            f"{params.model.pretrained} has no complete generation_config.json. "
            "Copy it from the Whisper model that this one was trained from."
        )
    multilingual = bool(generation.get("is_multilingual", "lang_to_id" in generation))
    known = [token.strip("<|>") for token in generation["lang_to_id"]] if multilingual else ["en"]
    stand_in = params.model.stand_in_language and _code(params.model.stand_in_language, known, None)
    language = _code(params.language, known, stand_in) if params.language else None
    return multilingual, known, stand_in, language


def stored_code(language: str | None) -> str | None:
    """A fine-tuned checkpoint may say "german" or "<|de|>"; faster-whisper takes only "de"."""
    from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

    stored = (language or "").strip("<|>").lower()
    return TO_LANGUAGE_CODE.get(stored, stored) or None


def _code(language: str, known: list[str], stand_in: str | None) -> str:
    from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

    name = language.lower() if language.lower() in TO_LANGUAGE_CODE else base_language(language)
    code = TO_LANGUAGE_CODE.get(name) or _OTHER_CODES.get(name, name)
    if code not in known and (short := language_code(name)):
        code = _OTHER_CODES.get(short, short)
    if code in known:
        return code
    if stand_in:
        return stand_in
    if known == ["en"]:
        raise UserError(f"This Whisper checkpoint is English only. For {language}, take one without `.en`.")
    raise UserError(
        f'Whisper has no token for the language "{language}".{did_you_mean(name, TO_LANGUAGE_CODE)} To train it '
        f"anyway, set model.stand_in_language to a related one of: {' '.join(sorted(known))}."
    )


class Encoder:
    def __init__(self, folder: Path) -> None:
        self.metadata = WhisperMetadata.read(folder)
        self.uses_languages = bool(self.metadata.codes)
        self.tokenizer = saved_tokenizer(folder)
        self.tokenizer.encode_special_tokens = True  # A "<|en|>" in a transcript is text.

    def encode(self, rows: pa.Table, training: bool) -> Encoded:
        # Whisper learnt every transcript with a space before it.
        texts = [
            "".join(f" {word}" for word in unicodedata.normalize("NFC", text).split())
            for text in rows["text"].to_pylist()
        ]
        encodings = self.tokenizer.encode_batch_fast(texts, add_special_tokens=False)
        labels = [[*encoding.ids, self.metadata.end_id] for encoding in encodings]
        faults = {
            index: fault
            for index, samples in enumerate(rows["length"].to_pylist())
            if (fault := self._fault(samples, len(labels[index])))
        }
        column = pa.array([None if index in faults else row for index, row in enumerate(labels)], pa.list_(pa.int32()))
        return Encoded({"labels": column}, faults if training else {})

    def _fault(self, samples: int, labels: int) -> tuple[str, str] | None:
        if samples > self.metadata.window_samples:
            limit = self.metadata.window_samples / SAMPLE_RATE
            return f"clip longer than Whisper's {limit:g} s", f"{samples / SAMPLE_RATE:.1f} s"
        if labels > self.metadata.label_room:
            return "transcript longer than Whisper's decoder", f"{labels} tokens, room for {self.metadata.label_room}"
        return None
