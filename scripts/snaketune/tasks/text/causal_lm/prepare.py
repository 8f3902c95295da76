"""A causal model's tokenizer, and its rows as ids."""

from pathlib import Path

from snaketune.tasks.preparation import Preparation
from snaketune.tasks.text.prepare import Family, TextEncoder, TextMetadata, make_tokenizer

_END = "<|endoftext|>"
_FAMILY = Family(
    model_names="MODEL_FOR_CAUSAL_LM_MAPPING_NAMES",
    special_tokens={"bos_token": _END, "eos_token": _END},
    template=f"{_END} $A",
    id_special_tokens={},
)


def write_tokenizer(preparation: Preparation, folder: Path) -> None:
    tokenizer, facts = make_tokenizer(preparation, _FAMILY, folder)
    if not preparation.corpus["has_ids"] and preparation.job.rows != "file":
        # With a token before it, a row's first word is scored too; with one after it, a model learns to stop.
        begin, end = ([] if id_ is None else [id_] for id_ in (tokenizer.bos_token_id, tokenizer.eos_token_id))
        facts = facts.model_copy(update={"prefix": begin or end, "suffix": end})
    facts.write(folder)


class Encoder(TextEncoder):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        facts = TextMetadata.read(folder)
        self.prefix, self.suffix = facts.prefix, facts.suffix
