"""A CTC model's characters, and transcripts as labels."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import pyarrow as pa

from snaketune.config.model import TokenizerSettings
from snaketune.errors import UserError
from snaketune.files import write_json
from snaketune.tasks.encoding import Encoded
from snaketune.tasks.preparation import Metadata, Preparation
from snaketune.tasks.speech.ctc.labels import SPACE, clean

# Others, such as the conformer, run further convolutions over the padding.
_MODEL_TYPES = ("wav2vec2", "hubert", "wavlm", "unispeech", "unispeech-sat")
_BLANK, _UNKNOWN = "<pad>", "<unk>"


class CtcMetadata(Metadata):
    cleaning: TokenizerSettings
    ids: dict[str, int]
    """By character, the space included."""
    unknown_id: int | None
    convolutions: list[tuple[int, int]]
    """Kernel and stride of each layer between samples and frames."""
    fewest_frames: int

    def frames(self, samples: Any) -> Any:
        for kernel, stride in self.convolutions:
            samples = (samples - kernel) // stride + 1
        return samples

    def can_align(self, samples: int, labels: Sequence[int]) -> bool:
        """CTC needs a frame for each label, and a blank between two that are the same."""
        return self.frames(samples) >= len(labels) + sum(left == right for left, right in pairwise(labels))


def checkpoint_tokenizer(checkpoint: Path) -> Any:
    """None for a checkpoint that was only pretrained."""
    from transformers import Wav2Vec2CTCTokenizer

    return Wav2Vec2CTCTokenizer.from_pretrained(checkpoint) if (checkpoint / "vocab.json").exists() else None


def write_tokenizer(preparation: Preparation, folder: Path) -> None:
    from transformers import Wav2Vec2CTCTokenizer

    job, checkpoint = preparation.job, preparation.checkpoint
    assert checkpoint, "the settings allow no new weights for speech"
    config = preparation.checkpoint_config()
    if config.model_type not in _MODEL_TYPES or getattr(config, "add_adapter", False):
        raise UserError(
            f"{job.model.pretrained} is a {config.model_type} model. speech_ctc takes "
            f"{', '.join(_MODEL_TYPES)}, without a convolutional adapter."
        )
    cleaning = job.tokenizer
    if cleaning.vocabulary == "checkpoint":
        tokenizer = checkpoint_tokenizer(checkpoint)
        if tokenizer is None:
            raise UserError(f"{job.model.pretrained} has no vocabulary to keep: set tokenizer.vocabulary: data.")
        letters = "".join(symbol for symbol in tokenizer.get_vocab() if len(symbol) == 1)
        if letters.isupper() or letters.islower():
            cleaning = cleaning.model_copy(update={"case": "upper" if letters.isupper() else "lower"})
    else:
        seen = {char for texts in preparation.texts() for text in texts for char in clean(text, cleaning)}
        symbols = [_BLANK, _UNKNOWN, SPACE, *sorted(seen - {" "})]
        write_json(folder / "vocab.json", {symbol: id_ for id_, symbol in enumerate(symbols)})
        tokenizer = Wav2Vec2CTCTokenizer(folder / "vocab.json", bos_token=None, eos_token=None)
    tokenizer.save_pretrained(folder)
    vocabulary = tokenizer.get_vocab()
    ids = {symbol: id_ for symbol, id_ in sorted(vocabulary.items()) if len(symbol) == 1}
    if tokenizer.word_delimiter_token in vocabulary:
        ids[" "] = vocabulary[tokenizer.word_delimiter_token]
    CtcMetadata(
        cleaning=cleaning,
        ids={symbol: id_ for symbol, id_ in ids.items() if id_ != tokenizer.pad_token_id},
        unknown_id=tokenizer.unk_token_id,
        convolutions=list(zip(config.conv_kernel, config.conv_stride, strict=True)),
        fewest_frames=config.mask_time_length,
    ).write(folder)


class Encoder:
    def __init__(self, folder: Path) -> None:
        self.facts = CtcMetadata.read(folder)

    def encode(self, rows: pa.Table, training: bool) -> Encoded:
        labels: list[list[int] | None] = []
        rejections = {}
        for index, row in enumerate(rows.select(["text", "length"]).to_pylist()):
            text = clean(row["text"], self.facts.cleaning)
            ids = [id_ for char in text if (id_ := self.facts.ids.get(char, self.facts.unknown_id)) is not None]
            has_labels = bool(ids) or not row["text"]  # Silence is learnt from no labels at all.
            labels.append(ids if has_labels and self.facts.can_align(row["length"], ids) else None)
            if training and (fault := self._fault(text, ids, has_labels, row["length"])):
                rejections[index] = fault
        return Encoded({"labels": pa.array(labels, pa.list_(pa.int32()))}, rejections)

    def _fault(self, text: str, ids: list[int], has_labels: bool, samples: int) -> tuple[str, str] | None:
        frames = max(0, self.facts.frames(samples))
        if unknown := sorted(set(text) - self.facts.ids.keys()):
            return "character outside the vocabulary (see tokenizer.replacements)", " ".join(unknown)
        if not has_labels:
            return "no text left after clean-up", ""
        if not self.facts.can_align(samples, ids):
            return "clip too short for its transcript", f"{frames} frames for {len(ids)} labels"
        if frames < self.facts.fewest_frames:
            return "clip too short for time masking", f"{frames} frames"
        return None
