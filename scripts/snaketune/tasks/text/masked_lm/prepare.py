"""A masked model's tokenizer, and its rows as ids."""

from pathlib import Path
from typing import Any

import pyarrow as pa

from snaketune.config.train import Decoding
from snaketune.tasks.preparation import Preparation, TaskSettings, saved_tokenizer
from snaketune.tasks.text.prepare import (
    Family,
    TextEncoder,
    TextMetadata,
    check_encoding,
    make_tokenizer,
    model_config,
)
from snaketune.utils.errors import UserError
from snaketune.utils.files import read_json

_FAMILY = Family(
    model_names="MODEL_FOR_MASKED_LM_MAPPING_NAMES",
    special_tokens={
        "bos_token": "<s>",
        "pad_token": "<pad>",
        "eos_token": "</s>",
        "unk_token": "<unk>",
        "mask_token": "<mask>",
    },
    template="<s> $A </s>",
    id_special_tokens={"pad_token": "<pad>", "mask_token": "<mask>"},
)


def checked_config(params: TaskSettings, checkpoint: Path | None) -> Any:
    return model_config(params, checkpoint, _FAMILY)


def write_tokenizer(preparation: Preparation, folder: Path) -> Any:
    if preparation.corpus.get("has_conversations"):
        raise UserError(
            "The corpus holds conversations, which are for task: causal_lm. To read columns as plain text, "
            "name them, as in data.columns: {text: prompt + completion}."
        )
    config = checked_config(preparation.params, preparation.checkpoint)
    tokenizer, metadata = make_tokenizer(preparation, _FAMILY, config, folder)
    if tokenizer.mask_token_id is None:
        raise UserError(f"The tokenizer of {preparation.params.model.pretrained} has no mask token.")
    # A checkpoint expects its special tokens around every window, even of one long file.
    if not preparation.corpus["has_ids"] and (preparation.checkpoint or preparation.params.rows != "file"):
        framed = tokenizer(tokenizer.mask_token)["input_ids"]
        middle = framed.index(tokenizer.mask_token_id)
        metadata = metadata.model_copy(update={"prefix": framed[:middle], "suffix": framed[middle + 1 :]})
    metadata.write(folder)
    used = [tokenizer.mask_token_id, *metadata.prefix, *metadata.suffix]
    check_encoding(preparation, Encoder(folder), tokenizer, config, used)
    return config


def check_decoding(folder: Path, decoding: Decoding) -> None:
    prompt_ids(folder, decoding.prompts)


def prompt_ids(folder: Path, prompts: list[str]) -> list[list[int]]:
    if not prompts:
        return []
    tokenizer, limit = saved_tokenizer(folder), TextMetadata.read(folder).max_length
    mask, encoded = read_json(folder / "tokenizer_config.json")["mask_token"], []
    for prompt in prompts:
        try:
            encoded.append(tokenizer.encode(prompt.replace("<mask>", mask)).ids)
        except Exception as error:  # `tokenizers` raises nothing more specific
            raise UserError(
                f'evaluate.prompts: "{prompt}" must be ids of the vocabulary, such as "1 <mask>".'
            ) from error
        if sum(id_ == tokenizer.token_to_id(mask) for id_ in encoded[-1]) != 1 or len(encoded[-1]) > limit:
            raise UserError(f'evaluate.prompts: "{prompt}" must have one <mask> and at most {limit} tokens.')
    return encoded


class Encoder(TextEncoder):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.tokenizer.encode_special_tokens = True  # A "<mask>" in the corpus is text.

    def texts(self, rows: pa.Table) -> list[str]:
        """Strips a start and an end token of their own, since each window gets those."""
        start, end = (
            self.tokenizer.decode(ids, skip_special_tokens=False)
            for ids in (self.metadata.prefix, self.metadata.suffix)
        )
        texts = super().texts(rows)
        bare = (text.removeprefix(start).removesuffix(end) for text in texts)
        return [text if len(own) == len(text) else own.strip() for own, text in zip(bare, texts, strict=True)]
