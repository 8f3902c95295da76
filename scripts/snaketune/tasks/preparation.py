"""What the `train_tokenizer` rule hands a task, and the metadata that the task leaves beside its tokenizer."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, Self

import pyarrow as pa
from tokenizers import Tokenizer

from snaketune.config.base import Settings, TaskName
from snaketune.config.messages import did_you_mean
from snaketune.config.model import ModelSettings, TokenizerSettings
from snaketune.store.problems import DataWarning
from snaketune.utils.digests import digest_files
from snaketune.utils.errors import UserError
from snaketune.utils.files import read_json, write_json

METADATA_FILE = "snaketune.json"
_SAMPLE_PER_SPLIT = 500


class TaskSettings(Protocol):
    task: TaskName
    model: ModelSettings
    tokenizer: TokenizerSettings
    language: str | None
    rows: str
    has_lora: bool


@dataclass(frozen=True)
class Preparation:
    params: TaskSettings
    checkpoint: Path | None
    corpus: dict[str, Any]
    """The corpus's `facts.json`."""
    texts: Callable[[], Iterator[list[str]]]
    """Batches of training text."""
    rows: Callable[[int | None], Iterator[pa.Table]]
    """Batches of all rows, or of at most so many from each split, the held-out splits included."""
    warnings: list[DataWarning] = field(default_factory=list)

    @property
    def skipped_checks(self) -> list[str]:
        return self.corpus.get("skipped_checks", [])

    def sample(self) -> list[dict[str, Any]]:
        return [row for batch in self.rows(_SAMPLE_PER_SPLIT) for row in batch.to_pylist()]


def checkpoint_config(params: TaskSettings, checkpoint: Path) -> Any:
    from transformers import AutoConfig

    try:
        config = AutoConfig.from_pretrained(checkpoint, trust_remote_code=params.model.trust_remote_code)
    except (OSError, ValueError) as error:
        reason = str(error).strip().splitlines()[0]
        raise UserError(f"The config.json of {params.model.pretrained} cannot be used: {reason}") from error
    refuse_unknown_entries(config, params.model.config)
    config.update(params.model.config)
    return config


class Metadata(Settings):
    """What encoding and the model need to know beyond the tokenizer's own files."""

    def write(self, folder: Path) -> None:
        """The file's bytes name a training, so a field is left out while it has its default."""
        unused = {name for name, spec in type(self).model_fields.items() if getattr(self, name) == spec.default}
        write_json(folder / METADATA_FILE, self.model_dump(mode="json", exclude=unused))

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls.model_validate(read_json(folder / METADATA_FILE))


def saved_tokenizer(folder: Path) -> Tokenizer:
    """A tuned checkpoint's file may hold the padding and truncation of its last call, which would change labels."""
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


def tokenizer_digest(folder: Path) -> str:
    names = (METADATA_FILE, "tokenizer.json", "vocab.json")
    return digest_files(folder / name for name in names if (folder / name).exists())


def refuse_unknown_entries(config: Any, entries: Iterable[str]) -> None:
    """transformers takes any key in silence, so `n_layers: 2` would train twelve layers."""
    known = [*config.to_dict(), *config.attribute_map]
    for key in entries:
        if not hasattr(config, key):
            raise UserError(f"model.config.{key} is not a setting of {config.model_type}.{did_you_mean(key, known)}")
