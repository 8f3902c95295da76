"""A CTC model's symbols, and transcripts as labels."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import pyarrow as pa
import regex

from snaketune.config.model import TokenizerSettings
from snaketune.config.tasks import base_language
from snaketune.config.train import TrainConfig
from snaketune.store.problems import DataWarning
from snaketune.tasks.encoding import Encoded
from snaketune.tasks.preparation import Metadata, Preparation, TaskSettings, checkpoint_config, saved_tokenizer
from snaketune.tasks.speech.ctc.checkpoint import (
    checkpoint_tokenizer,
    choose_adapter,
    find_blank,
    is_marker,
    missing_space,
)
from snaketune.tasks.speech.ctc.labels import SPACE, clean
from snaketune.tasks.speech.requirements import SUBWORD_MODEL, checked_feature_extractor
from snaketune.utils.errors import UserError
from snaketune.utils.files import write_json

FILTER_BANK_MODEL = "wav2vec2-bert"
# Others, such as wav2vec2-conformer, run further convolutions over the padding.
_WAVEFORM_MODELS = ("wav2vec2", "hubert", "wavlm", "unispeech", "unispeech-sat")
_FILTER_BANK_WINDOW = (400, 160)
_BLANK, _UNKNOWN = "<pad>", "<unk>"
_TURKIC_LANGUAGES = {"tr", "tur", "turkish", "az", "aze", "azj", "azerbaijani", "crh", "gag"}
_MISSING_SHARE = 0.05


class CtcMetadata(Metadata):
    cleaning: TokenizerSettings
    ids: dict[str, int]
    """By symbol, the space included."""
    unknown_id: int | None
    convolutions: list[tuple[int, int]]
    """Kernel and stride of each layer between samples and frames."""
    fewest_frames: int
    adapter_layers: int = 0
    """How many of the convolutions come after the encoder."""
    turkic: bool = False
    """Whether I is the capital of ı even in a row that has no other sign of Turkish."""
    adapter: str | None = None
    """The language of the checkpoint's adapter, where its weights hold another."""
    blank: str | None = None
    """The checkpoint's blank, where that is not its tokenizer's padding token."""
    has_subwords: bool = False

    def trains_adapter_only(self, train: TrainConfig) -> bool:
        is_usual = self.adapter is not None and train.freeze == "features" and not train.lora
        return is_usual if train.adapter_only is None else train.adapter_only

    def frames(self, samples: Any) -> Any:
        return _convolved(samples, self.convolutions)

    def encoder_frames(self, samples: Any) -> Any:
        return _convolved(samples, self.convolutions[: len(self.convolutions) - self.adapter_layers])

    def can_align(self, samples: int, labels: Sequence[int]) -> bool:
        """CTC needs a frame for each label, and a blank between two that are the same."""
        return self.frames(samples) >= len(labels) + sum(left == right for left, right in pairwise(labels))


def _convolved(length: Any, layers: list[tuple[int, int]]) -> Any:
    for kernel, stride in layers:
        length = (length - kernel) // stride + 1
    return length


def checked_config(params: TaskSettings, checkpoint: Path) -> Any:
    config = checkpoint_config(params, checkpoint)
    takes_waveform = config.model_type in _WAVEFORM_MODELS and not getattr(config, "add_adapter", False)
    if not takes_waveform and config.model_type not in (FILTER_BANK_MODEL, SUBWORD_MODEL):
        raise UserError(
            f"{params.model.pretrained} is a {config.model_type} model. speech_ctc takes {SUBWORD_MODEL}, "
            f"{FILTER_BANK_MODEL}, and {', '.join(_WAVEFORM_MODELS)} without a convolutional adapter."
        )
    return config


def check_language_model(folder: Path) -> None:
    if CtcMetadata.read(folder).has_subwords:
        raise UserError("evaluate.language_model searches letter by letter, and this model writes subwords.")


def write_tokenizer(preparation: Preparation, folder: Path) -> Any:
    from transformers import SeamlessM4TFeatureExtractor, Wav2Vec2CTCTokenizer, Wav2Vec2FeatureExtractor

    params, checkpoint = preparation.params, preparation.checkpoint
    assert checkpoint, "the settings allow no new weights for speech"
    config = checked_config(params, checkpoint)
    if config.model_type == SUBWORD_MODEL:
        _keep_subwords(preparation, config.encoder_config, folder)
        return config
    if config.model_type == FILTER_BANK_MODEL:
        extractor = checked_feature_extractor(preparation, SeamlessM4TFeatureExtractor)
        layers, adapter_layers = [_FILTER_BANK_WINDOW, (extractor.stride,) * 2], _adapter_layers(config)
    else:
        extractor = checked_feature_extractor(preparation, Wav2Vec2FeatureExtractor)
        layers, adapter_layers = list(zip(config.conv_kernel, config.conv_stride, strict=True)), []
    adapter, blank = choose_adapter(preparation, checkpoint), find_blank(preparation, checkpoint, config, extractor)
    cleaning = params.tokenizer
    if cleaning.vocabulary == "checkpoint":
        tokenizer = checkpoint_tokenizer(checkpoint, adapter, blank)
        if tokenizer is None:
            raise UserError(f"{params.model.pretrained} has no vocabulary to keep: set tokenizer.vocabulary: data.")
        cleaning = _in_case_of(_label_ids(tokenizer), cleaning)
    turkic = base_language(params.language or "") in _TURKIC_LANGUAGES and any(
        clean(text, cleaning, turkic=True) != clean(text, cleaning) for text in chain.from_iterable(preparation.texts())
    )
    if cleaning.vocabulary == "data":
        seen = {char for texts in preparation.texts() for text in texts for char in clean(text, cleaning, turkic)}
        symbols = [_BLANK, _UNKNOWN, SPACE, *sorted(seen - {" "})]
        write_json(folder / "vocab.json", {symbol: id_ for id_, symbol in enumerate(symbols)})
        tokenizer = Wav2Vec2CTCTokenizer(folder / "vocab.json", bos_token=None, eos_token=None)
    tokenizer.save_pretrained(folder)
    CtcMetadata(
        cleaning=cleaning,
        ids=_label_ids(tokenizer),
        unknown_id=tokenizer.unk_token_id,
        convolutions=layers + adapter_layers,
        adapter_layers=len(adapter_layers),
        fewest_frames=config.mask_time_length,
        turkic=turkic,
        adapter=adapter,
        blank=blank,
    ).write(folder)
    if preparation.corpus["splits"]["train"]["rows"]:
        encoder = Encoder(folder)
        if cleaning.vocabulary == "checkpoint" and not adapter:  # An adapter brings its own head.
            _refuse_symbols_without_rows(preparation, encoder, config.vocab_size)
        preparation.warnings.extend(_missing_symbols(preparation, encoder))
    preparation.warnings.extend(missing_space(preparation, checkpoint_tokenizer(checkpoint, adapter)))
    return config


def _in_case_of(symbols: Iterable[str], cleaning: TokenizerSettings) -> TokenizerSettings:
    letters = "".join(symbols)
    case = "upper" if letters.isupper() else "lower" if letters.islower() else cleaning.case
    return cleaning.model_copy(update={"case": case})


def _keep_subwords(preparation: Preparation, encoder: Any, folder: Path) -> None:
    from transformers import AutoFeatureExtractor, AutoTokenizer

    hop = checked_feature_extractor(preparation, AutoFeatureExtractor).hop_length
    tokenizer = AutoTokenizer.from_pretrained(preparation.checkpoint)
    tokenizer.save_pretrained(folder)
    ids = {piece: id_ for piece, id_ in sorted(tokenizer.get_vocab().items()) if id_ not in tokenizer.all_special_ids}
    halving = (2 - encoder.subsampling_conv_kernel_size % 2, encoder.subsampling_conv_stride)  # They are padded.
    CtcMetadata(
        cleaning=_in_case_of(ids, preparation.params.tokenizer.model_copy(update={"vocabulary": "checkpoint"})),
        ids=ids,
        unknown_id=tokenizer.unk_token_id,
        convolutions=[(hop, hop)] + [halving] * (encoder.subsampling_factor.bit_length() - 1),
        fewest_frames=1,
        has_subwords=True,
    ).write(folder)
    if preparation.corpus["splits"]["train"]["rows"]:
        preparation.warnings.extend(_missing_symbols(preparation, Encoder(folder)))


def _adapter_layers(config: Any) -> list[tuple[int, int]]:
    """Padding shortens a kernel, as far as the count of frames goes."""
    layer = (config.adapter_kernel_size - 2 * (config.adapter_stride // 2), config.adapter_stride)
    return [layer] * config.num_adapter_layers if config.add_adapter else []


def _label_ids(tokenizer: Any) -> dict[str, int]:
    vocabulary, special = tokenizer.get_vocab(), set(tokenizer.all_special_tokens)
    ids = {
        symbol: id_
        for symbol, id_ in sorted(vocabulary.items())
        if len(symbol) == 1 or not (is_marker(symbol) or symbol in special)
    }
    if tokenizer.word_delimiter_token in vocabulary:
        ids[" "] = vocabulary[tokenizer.word_delimiter_token]
    return {symbol: id_ for symbol, id_ in ids.items() if id_ != tokenizer.pad_token_id}


def _refuse_symbols_without_rows(preparation: Preparation, encoder: "Encoder", head_rows: int) -> None:
    if beyond := {symbol for symbol, id_ in encoder.metadata.ids.items() if id_ >= head_rows}:
        for row in chain.from_iterable(batch.to_pylist() for batch in preparation.rows(None)):
            if used := sorted(beyond.intersection(encoder.symbols(row["text"]))):
                raise UserError(
                    f'Row {row["id"]} needs the symbol "{used[0]}", for which the head of '
                    f"{preparation.params.model.pretrained} has no row. Set tokenizer.vocabulary: data."
                )


def _missing_symbols(preparation: Preparation, encoder: "Encoder") -> Iterator[DataWarning]:
    rows = [(row, encoder.symbols(row["text"])) for row in preparation.sample()]
    missing = Counter(symbol for _, symbols in rows for symbol in symbols if symbol not in encoder.metadata.ids)
    share = missing.total() / max(sum(len(symbols) for _, symbols in rows), 1)
    if share > _MISSING_SHARE:
        keeps = encoder.metadata.cleaning.vocabulary == "checkpoint"
        origin = "the checkpoint's vocabulary" if keeps else "the training text"
        commonest = ", ".join(f'"{symbol}"' for symbol, _ in missing.most_common(8))
        yield DataWarning(
            f"The model cannot write {share:.0%} of the transcripts' characters, because they are not in "
            f"{origin}: {commonest}. However well it hears, "
            "each of them in a held-out clip is an error.",
            [f"{row['id']}: {row['text']}" for row, symbols in rows if not missing.keys().isdisjoint(symbols)],
            "tokenizer.vocabulary: data" if keeps and not encoder.metadata.has_subwords else None,
        )


class Encoder:
    def __init__(self, folder: Path) -> None:
        self.metadata = CtcMetadata.read(folder)
        longer = sorted((symbol for symbol in self.metadata.ids if len(symbol) > 1), key=len, reverse=True)
        self._symbol = regex.compile("|".join([*map(regex.escape, longer), "."]))
        self._subwords = saved_tokenizer(folder) if self.metadata.has_subwords else None

    def symbols(self, text: str) -> list[str]:
        """Matches the longest first, so that a phoneme such as tʃ is one label. What no subword holds stays."""
        text = clean(text, self.metadata.cleaning, self.metadata.turkic)
        if not self._subwords:
            return self._symbol.findall(text)
        encoded = self._subwords.encode(text, add_special_tokens=False)
        pieces = zip(encoded.tokens, encoded.offsets, strict=True)
        return [piece if piece in self.metadata.ids else text[start:end] for piece, (start, end) in pieces]

    def encode(self, rows: pa.Table, training: bool) -> Encoded:
        known, unknown_id = self.metadata.ids, self.metadata.unknown_id
        labels: list[list[int] | None] = []
        rejections = {}
        for index, row in enumerate(rows.select(["text", "length"]).to_pylist()):
            symbols = self.symbols(row["text"])
            ids = [id_ for symbol in symbols if (id_ := known.get(symbol, unknown_id)) is not None]
            has_labels = bool(ids) or not row["text"].strip()  # The labels of silence are all blanks.
            labels.append(ids if has_labels and self.metadata.can_align(row["length"], ids) else None)
            if training and (fault := self._fault(symbols, ids if has_labels else None, row["length"])):
                rejections[index] = fault
        return Encoded({"labels": pa.array(labels, pa.list_(pa.int32()))}, rejections)

    def _fault(self, symbols: list[str], ids: list[int] | None, samples: int) -> tuple[str, str] | None:
        frames = max(0, self.metadata.frames(samples))
        if unknown := sorted(set(symbols) - self.metadata.ids.keys()):
            return "character outside the vocabulary (see tokenizer.replacements)", " ".join(unknown)
        if ids is None:
            return "no text left after clean-up", ""
        if not self.metadata.can_align(samples, ids):
            return "clip too short for its transcript", f"{frames} frames for {len(ids)} labels"
        if self.metadata.encoder_frames(samples) < self.metadata.fewest_frames:
            return "clip too short for time masking", f"{frames} frames"
        return None
