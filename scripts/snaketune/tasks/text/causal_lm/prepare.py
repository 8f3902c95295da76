"""A causal model's tokenizer, and its rows as ids."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from snaketune.config.train import Decoding
from snaketune.store.rows import IGNORED_LABEL
from snaketune.tasks.encoding import Encoded
from snaketune.tasks.preparation import Preparation, TaskSettings, saved_tokenizer
from snaketune.tasks.text.causal_lm.conversations import ConversationEncoder, conversation_warnings, has_reasoning
from snaketune.tasks.text.causal_lm.template import settle_chat_format
from snaketune.tasks.text.encoding_checks import is_shifted
from snaketune.tasks.text.long_rows import Tokens
from snaketune.tasks.text.prepare import (
    Family,
    TextEncoder,
    TextMetadata,
    check_encoding,
    make_tokenizer,
    model_config,
    special_ids,
    start_token,
)
from snaketune.utils.errors import UserError
from snaketune.utils.files import remove

_END = "<|endoftext|>"
_NO_CONVERSATIONS = (
    "This corpus was read as text or ids. If it has conversations too, name their columns, "
    "as in data.columns: {messages: NAME} or {prompt: NAME, completion: NAME}."
)
_FAMILY = Family(
    model_names="MODEL_FOR_CAUSAL_LM_MAPPING_NAMES",
    special_tokens={"bos_token": _END, "eos_token": _END},
    template=f"{_END} $A",
    id_special_tokens={},
)


def checked_config(params: TaskSettings, checkpoint: Path | None) -> Any:
    return model_config(params, checkpoint, _FAMILY)


def write_tokenizer(preparation: Preparation, folder: Path) -> Any:
    config = checked_config(preparation.params, preparation.checkpoint)
    tokenizer, metadata = make_tokenizer(preparation, _FAMILY, config, folder)
    if preparation.corpus.get("has_conversations"):
        _write_chat_format(preparation, tokenizer, config, metadata, folder)
        return config
    if preparation.params.model.chat_template:
        raise UserError(f"model.chat_template is for conversations. {_NO_CONVERSATIONS}")
    start = start_token(folder, saved_tokenizer(folder), metadata)
    if not preparation.corpus["has_ids"]:
        # With a token before it, a row's first word is scored too; with one after it, a model learns to stop.
        first = tokenizer.bos_token_id if start is None else start
        begin, end = ([] if id_ is None else [id_] for id_ in (first, tokenizer.eos_token_id))
        if preparation.params.rows != "file":
            metadata = metadata.model_copy(update={"prefix": begin or end, "suffix": end})
        elif start is not None:
            metadata = metadata.model_copy(update={"prefix": begin})
    metadata.write(folder)
    check_encoding(preparation, Encoder(folder), tokenizer, config, metadata.prefix + metadata.suffix)
    return config


def _write_chat_format(
    preparation: Preparation, tokenizer: Any, config: Any, metadata: TextMetadata, folder: Path
) -> None:
    chat = settle_chat_format(tokenizer, preparation.params.model.chat_template, has_reasoning(preparation))
    tokenizer.chat_template = chat.template
    remove(folder / "additional_chat_templates")  # One of these would be chosen for tools.
    tokenizer.save_pretrained(folder)
    metadata.model_copy(update={"chat": chat}).write(folder)
    encoder = ConversationEncoder(folder)
    used = [*encoder.prompt_ids("a"), chat.end_id]
    check_encoding(preparation, Encoder(folder), tokenizer, config, used)
    own_ends = [tokenizer.eos_token_id, getattr(config.get_text_config(), "eos_token_id", None)]
    preparation.warnings.extend(conversation_warnings(preparation, encoder, own_ends))


def load_encoder(folder: Path) -> "Encoder | ConversationEncoder":
    return ConversationEncoder(folder) if TextMetadata.read(folder).chat else Encoder(folder)


def check_decoding(folder: Path, decoding: Decoding) -> None:
    metadata = TextMetadata.read(folder)
    if decoding.exact_match and not metadata.chat:
        raise UserError(f"Answers, as for exact_match and evaluate.metrics, need conversations. {_NO_CONVERSATIONS}")
    if decoding.stride and metadata.chat:
        raise UserError("evaluate.stride is for text. A conversation is scored whole.")
    checked_stride(metadata, decoding)
    prompt_ids(folder, decoding.prompts)


def checked_stride(metadata: TextMetadata, decoding: Decoding | None) -> int:
    stride = (decoding and decoding.stride) or metadata.max_length
    if stride > metadata.max_length:
        raise UserError(f"evaluate.stride is {stride}, which would skip text between windows of {metadata.max_length}.")
    return stride


def prompt_ids(folder: Path, prompts: list[str]) -> list[list[int]]:
    if not prompts:
        return []
    encoder, limit = load_encoder(folder), TextMetadata.read(folder).max_length
    encoded = list(map(encoder.prompt_ids, prompts))
    for prompt, ids in zip(prompts, encoded, strict=True):
        if not 0 < len(ids) < limit:
            raise UserError(f'evaluate.prompts: "{prompt}" must have 1 to {limit - 1} tokens.')
    return encoded


class Encoder(TextEncoder):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.special = special_ids(self.tokenizer) | {*self.metadata.prefix, *self.metadata.suffix}

    def encode(self, rows: pa.Table, training: bool) -> Encoded:
        encoded = super().encode(rows, training)
        ids = encoded.columns["input_ids"]
        encoded.columns["labels"] = _unshifted(ids, encoded.columns["labels"])
        if self.start is None:
            return encoded
        return replace(encoded, restarted=np.asarray(ids.value_lengths()) > self.metadata.max_length)

    def prompt_ids(self, prompt: str) -> list[int]:
        try:
            ids = self.tokenizer.encode(prompt, add_special_tokens=False).ids
        except Exception as error:  # `tokenizers` raises nothing more specific
            raise UserError(f'evaluate.prompts: "{prompt}" must be ids of the vocabulary, such as "1 2".') from error
        return self.missing_prefix(ids) + ids

    def missing_prefix(self, ids: list[int]) -> list[int]:
        """A row that went through a chat template, say, has a start of its own."""
        starts = self.special if self.start is None else {self.start}
        return [] if ids and ids[0] in starts else self.metadata.prefix

    def frame(self, ids: list[int]) -> list[int]:
        return self.missing_prefix(ids) + ids + (self.metadata.suffix if self._own_end(ids) is None else [])

    def token_bytes(self, text: str, tokens: Tokens) -> list[int]:
        """A row's own start and end count no bytes, like those that are added."""
        ids, sizes = tokens.ids, super().token_bytes(text, tokens)
        prefix, end = self.missing_prefix(ids), self._own_end(ids)
        if len(prefix) < len(self.metadata.prefix):
            sizes[0] = 0
        if end is not None and self.metadata.suffix:
            sizes[end] = 0
        return [0] * len(prefix) + sizes + [0] * (len(self.metadata.suffix) if end is None else 0)

    def _own_end(self, ids: list[int]) -> int | None:
        """Finds where the row's own end token stands. Chat templates put a line break after it."""
        if ids and ids[-1] in self.special:
            return -1
        return -2 if len(ids) > 1 and ids[-2] in self.special and not self.tokenizer.decode(ids[-1:]).strip() else None


def _unshifted(ids: pa.Array, labels: pa.Array) -> pa.Array:
    """Labels that are already the next id, as some training loops want them, go back to their own positions."""
    given = labels.flatten().to_numpy()
    if (
        not len(given)
        or ((given == ids.filter(labels.is_valid()).flatten().to_numpy()) | (given == IGNORED_LABEL)).all()
    ):
        return labels
    rows = zip(ids.to_numpy(zero_copy_only=False), labels.to_numpy(zero_copy_only=False), strict=True)
    moved = [
        np.insert(row[:-1], 0, IGNORED_LABEL) if row is not None and is_shifted(own, row) else row for own, row in rows
    ]
    return pa.array(moved, labels.type)
