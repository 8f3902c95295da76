"""Tokenizers and encoding for the tasks of text."""

from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import regex
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from snaketune.config.base import LANGUAGE_MODELS, Settings
from snaketune.config.messages import did_you_mean
from snaketune.tasks.encoding import Encoded
from snaketune.tasks.preparation import (
    Metadata,
    Preparation,
    TaskSettings,
    checkpoint_config,
    refuse_unknown_entries,
    saved_tokenizer,
)
from snaketune.tasks.text.encoding_checks import check_ids, check_text, refuse_tokens_without_embeddings
from snaketune.tasks.text.long_rows import PIECE, Tokens, cut_at_spaces, in_pieces
from snaketune.utils.console import log
from snaketune.utils.errors import UserError
from snaketune.utils.files import read_json

_DEFAULT_VOCABULARY = 8_000
_DEFAULT_LENGTH = 128
_LONGEST_DEFAULT_LENGTH = 1_024
_LONGEST_DEFAULT_CONVERSATION = 4_096  # What is longer is left out, and not cut into windows.
_TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json", "vocab.json", "vocab.txt", "tokenizer.model")
# These count positions from the padding id on.
_POSITIONS_AFTER_PADDING = {
    *("roberta", "roberta-prelayernorm", "xlm-roberta", "xlm-roberta-xl", "camembert", "data2vec-text"),
    *("longformer", "mpnet", "ibert", "xmod", "esm", "luke"),
}
_BYTE_LEVEL_WORD = regex.compile(r"\p{L}+|\p{N}+|[^\s\p{L}\p{N}]+")
_LONGEST_WORD = 5_000
_PIECE_OF_WORD = 250
_IDS = pa.list_(pa.int32())


class ChatFormat(Settings):
    template: str
    end_id: int
    """The token that ends an answer."""
    tail: str
    """What the template writes after that token."""
    appends_end: bool = False
    """The template has no such token, so it is added to each answer."""


class TextMetadata(Metadata):
    max_length: int
    prefix: list[int]
    suffix: list[int]
    """Special tokens around a row (causal) or around each of its windows (masked)."""
    derived_config: dict[str, Any]
    """For new weights: the entries of the model's config that follow from the tokenizer."""
    chat: ChatFormat | None = None
    """For a corpus of conversations."""
    classes: list[str] | None = None
    """A classifier's, in the order of its head."""
    overflows_in_fp16: bool = False


@dataclass(frozen=True)
class Family:
    """How the tasks differ in their tokenizers. One that takes no new weights needs only the first."""

    model_names: str
    """The mapping of transformers that lists the architectures which can do the task."""
    special_tokens: dict[str, str] = field(default_factory=dict)
    """Of a new BPE, in the order of their ids."""
    template: str = ""
    id_special_tokens: dict[str, str] = field(default_factory=dict)
    """What is appended to a vocabulary of given ids."""


def make_tokenizer(preparation: Preparation, family: Family, config: Any, folder: Path) -> tuple[Any, TextMetadata]:
    """Saves the tokenizer and completes `config`. The metadata have no prefix and suffix yet."""
    is_new = preparation.checkpoint is None
    if not is_new and any((preparation.checkpoint / name).exists() for name in _TOKENIZER_FILES):  # type: ignore[operator]
        tokenizer = _checkpoint_tokenizer(preparation)
    elif preparation.corpus["has_ids"]:
        tokenizer = _id_tokenizer(preparation, family, config)
    elif is_new:
        tokenizer = _learn_bpe(preparation, family)
    else:
        raise UserError(f"{preparation.params.model.pretrained} has no tokenizer, which a corpus of text needs.")
    derived: dict[str, Any] = {}
    if is_new:
        if config.model_type in _POSITIONS_AFTER_PADDING and tokenizer.pad_token is None:
            tokenizer.add_special_tokens({"pad_token": "<pad>"})
        derived = {f"{name}_token_id": getattr(tokenizer, f"{name}_token_id") for name in ("bos", "eos", "pad")}
        derived["vocab_size"] = max(len(tokenizer), preparation.params.model.config.get("vocab_size", 0))
        config.update(derived)
    _check_ids(preparation, config.get_text_config().vocab_size)
    max_length, positions = _lengths(preparation, config)
    if is_new and positions:
        derived["max_position_embeddings"] = config.max_position_embeddings = positions
    tokenizer.model_max_length = max_length
    tokenizer.save_pretrained(folder)
    return tokenizer, TextMetadata(max_length=max_length, prefix=[], suffix=[], derived_config=derived)


def check_encoding(
    preparation: Preparation, encoder: "TextEncoder", tokenizer: Any, config: Any, used: list[int]
) -> None:
    """`used` are the ids that the task adds to the rows."""
    refuse_tokens_without_embeddings(preparation, encoder.tokenizer, config.get_text_config().vocab_size, used)
    if preparation.corpus["has_ids"]:
        preparation.warnings.extend(check_ids(preparation, tokenizer, encoder.start))
    elif preparation.checkpoint:  # A new byte-level BPE holds any text.
        preparation.warnings.extend(check_text(preparation, encoder.tokenizer, tokenizer.unk_token))


def check_text_holds(preparation: Preparation, saved: Tokenizer, tokenizer: Any, config: Any) -> None:
    """Does as `check_encoding`, for a task that leaves the special tokens to the checkpoint's tokenizer."""
    refuse_tokens_without_embeddings(preparation, saved, config.get_text_config().vocab_size, saved.encode("").ids)
    preparation.warnings.extend(check_text(preparation, saved, tokenizer.unk_token))


def special_ids(tokenizer: Tokenizer) -> set[int]:
    """Leaves out the unknown token, which stands for text."""
    added = tokenizer.get_added_tokens_decoder()
    return {id_ for id_, token in added.items() if token.special and token.content.strip("<[|]>").lower() != "unk"}


def start_token(folder: Path, tokenizer: Tokenizer, metadata: TextMetadata) -> int | None:
    """Finds what a checkpoint's tokenizer puts before any text, so that the model has seen no sequence without it.

    One that is also the end token only separates documents, and windows began anywhere between two of them.
    """
    if metadata.derived_config:
        return None
    text, placeholder = tokenizer.encode("", add_special_tokens=False), 2**31
    text.pad(1, pad_id=placeholder)
    framed, end = tokenizer.post_process(text), read_json(folder / "tokenizer_config.json").get("eos_token")
    return None if framed.ids[0] == placeholder or framed.tokens[0] == end else framed.ids[0]


def model_config(params: TaskSettings, checkpoint: Path | None, family: Family) -> Any:
    from transformers import AutoConfig
    from transformers.models.auto import modeling_auto

    model, task = params.model, params.task
    able = getattr(modeling_auto, family.model_names)
    if checkpoint:
        config = checkpoint_config(params, checkpoint)
        if config.model_type not in able and not model.trust_remote_code:
            raise UserError(f"{model.pretrained} is a {config.model_type} model, which cannot do {task}.")
        return config
    if model.architecture not in able:
        hint = did_you_mean(str(model.architecture), able)
        raise UserError(f"model.architecture: transformers has no {model.architecture} for {task}.{hint}")
    refuse_unknown_entries(AutoConfig.for_model(model.architecture), model.config)
    return AutoConfig.for_model(model.architecture, **model.config)


def _checkpoint_tokenizer(preparation: Preparation) -> Any:
    from transformers import AutoTokenizer

    model = preparation.params.model
    tokenizer = AutoTokenizer.from_pretrained(preparation.checkpoint, trust_remote_code=model.trust_remote_code)
    if not tokenizer.is_fast:
        raise UserError(f"{model.pretrained} has no tokenizer that the `tokenizers` library can run.")
    return tokenizer


def _id_tokenizer(preparation: Preparation, family: Family, config: Any) -> Any:
    """Reads "19 26 20" as those ids, so that prompts and pipelines work on a model of given ids."""
    from transformers import PreTrainedTokenizerFast

    params = preparation.params
    if preparation.checkpoint:
        size = config.vocab_size
    else:
        size = params.model.config.get("vocab_size") or params.tokenizer.vocab_size or preparation.corpus["max_id"] + 1
    _check_ids(preparation, size)
    backend = Tokenizer(models.WordLevel({str(id_): id_ for id_ in range(size)}))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return PreTrainedTokenizerFast(tokenizer_object=backend, **family.id_special_tokens)


def _learn_bpe(preparation: Preparation, family: Family) -> Any:
    from transformers import PreTrainedTokenizerFast

    params = preparation.params
    model_size = params.model.config.get("vocab_size")
    size = params.tokenizer.vocab_size or model_size or _DEFAULT_VOCABULARY
    names = list(dict.fromkeys(family.special_tokens.values()))
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    needed = max(size, len(alphabet) + len(names))
    if model_size and model_size < needed:
        raise UserError(f"model.config.vocab_size is {model_size}, but the byte-level BPE needs {needed}.")
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    # A word's token holds the space before it, so the mask that stands for one must swallow that space.
    mask = family.special_tokens.get("mask_token")
    specials = [AddedToken(name, special=True, lstrip=name == mask) for name in names]
    trainer = trainers.BpeTrainer(
        vocab_size=size, special_tokens=specials, initial_alphabet=alphabet, show_progress=False
    )
    backend.train_from_iterator((_without_long_words(cut_at_spaces(each)) for each in preparation.texts()), trainer)
    backend.post_processor = processors.TemplateProcessing(
        single=family.template, special_tokens=[(name, backend.token_to_id(name)) for name in names]
    )
    if backend.get_vocab_size() < size:
        log.warning("The training text gives %d tokens of the %d asked for.", backend.get_vocab_size(), size)
    return PreTrainedTokenizerFast(tokenizer_object=backend, **family.special_tokens)


def _without_long_words(texts: list[str]) -> list[str]:
    """Learning merges takes time quadratic in a word's length, and a genome is one word."""
    pieces = []
    for text in texts:
        if len(text) <= _LONGEST_WORD or max(map(len, text.split()), default=0) <= _LONGEST_WORD:
            pieces.append(text)
            continue
        words = (word for word in _BYTE_LEVEL_WORD.finditer(text) if len(word[0]) > _LONGEST_WORD)
        cuts = [cut for word in words for cut in range(word.start(), word.end(), _PIECE_OF_WORD)]
        pieces += [text[start:end] for start, end in pairwise([0, *cuts, len(text)])]
    return pieces


def _check_ids(preparation: Preparation, vocabulary_size: int) -> None:
    corpus = preparation.corpus
    if corpus["has_ids"] and corpus["max_id"] >= vocabulary_size:
        raise UserError(
            f"Row {corpus['max_id_row']} holds the id {corpus['max_id']}, but the vocabulary has the ids 0 to "
            f"{vocabulary_size - 1}. Mend the row, or raise model.config.vocab_size for new weights."
        )


def _lengths(preparation: Preparation, config: Any) -> tuple[int, int | None]:
    """Gives the window's length, and the number of positions that new weights need for it."""
    model = preparation.params.model
    positions = getattr(config, "max_position_embeddings", None)
    has_conversations = preparation.corpus.get("has_conversations")
    longest = _LONGEST_DEFAULT_CONVERSATION if has_conversations else _LONGEST_DEFAULT_LENGTH
    if not positions or positions < 0:
        # Plain text is cut into windows. Any other row that is too long is cut off or left out.
        is_window = preparation.params.task in LANGUAGE_MODELS and not (has_conversations and preparation.checkpoint)
        return model.max_length or (_DEFAULT_LENGTH if is_window else longest), None
    unusable = (config.pad_token_id or 0) + 1 if config.model_type in _POSITIONS_AFTER_PADDING else 0
    if preparation.checkpoint:
        context = positions - unusable
    elif {"max_position_embeddings", config.attribute_map.get("max_position_embeddings")} & model.config.keys():
        context = positions
    else:
        context = positions = model.max_length or _DEFAULT_LENGTH
    if model.max_length and model.max_length > context:
        raise UserError(f"model.max_length is {model.max_length}, but the model has room for {context} tokens.")
    max_length = model.max_length or min(context, longest)
    return max_length, max(positions, max_length + unusable)


class TextEncoder:
    def __init__(self, folder: Path) -> None:
        self.tokenizer = saved_tokenizer(folder)
        self.metadata = TextMetadata.read(folder)
        self.start = start_token(folder, self.tokenizer, self.metadata)

    def encode(self, rows: pa.Table, training: bool) -> Encoded:
        nothing = pa.nulls(len(rows), _IDS)
        if rows["text"].null_count:
            given = {name: rows[name].combine_chunks().cast(_IDS) for name in ("input_ids", "labels")}
            return Encoded(given | {"token_bytes": nothing}, {})
        texts = self.texts(rows)
        tokens = self._tokens(texts, with_ends=not training)
        ids = pa.array([self.frame(each.ids) for each in tokens], _IDS)
        sizes = nothing if training else pa.array(map(self.token_bytes, texts, tokens), _IDS)
        return Encoded({"input_ids": ids, "labels": nothing, "token_bytes": sizes}, {})

    def _tokens(self, texts: list[str], with_ends: bool) -> list[Tokens]:
        tokenize = self.tokenizer.encode_batch if with_ends else self.tokenizer.encode_batch_fast
        encodings = tokenize([text if len(text) <= PIECE else "" for text in texts], add_special_tokens=False)
        return [
            Tokens(encoding.ids, [end for _, end in encoding.offsets] if with_ends else [])
            if len(text) <= PIECE
            else in_pieces(self.tokenizer, text)
            for text, encoding in zip(texts, encodings, strict=True)
        ]

    def texts(self, rows: pa.Table) -> list[str]:
        return rows["text"].to_pylist()

    def frame(self, ids: list[int]) -> list[int]:
        """Adds the row's special tokens."""
        return ids

    def token_bytes(self, text: str, tokens: Tokens) -> list[int]:
        """Each byte belongs to the first token that ends at or after it, so that the sizes add up to the text's."""
        data = np.frombuffer(text.encode() + b" ", dtype=np.uint8)
        bytes_before = np.flatnonzero(data & 0xC0 != 0x80).astype(np.int32)  # Where each character begins.
        ends = np.maximum.accumulate(np.array(tokens.ends, dtype=np.int32))
        ends[-1:] = len(text)
        return np.diff(bytes_before[ends], prepend=np.int32(0)).tolist()
