"""A masked model's tokenizer, and its rows as ids."""

from pathlib import Path

from snaketune.errors import UserError
from snaketune.tasks.preparation import Preparation
from snaketune.tasks.text.prepare import Family, TextEncoder, make_tokenizer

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


def write_tokenizer(preparation: Preparation, folder: Path) -> None:
    tokenizer, facts = make_tokenizer(preparation, _FAMILY, folder)
    if tokenizer.mask_token_id is None:
        raise UserError(f"The tokenizer of {preparation.job.model.pretrained} has no mask token.")
    if not preparation.corpus["has_ids"] and preparation.job.rows != "file":
        framed = tokenizer(tokenizer.mask_token)["input_ids"]
        middle = framed.index(tokenizer.mask_token_id)
        facts = facts.model_copy(update={"prefix": framed[:middle], "suffix": framed[middle + 1 :]})
    facts.write(folder)


class Encoder(TextEncoder):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.tokenizer.encode_special_tokens = True  # A "<mask>" in the corpus is text.
