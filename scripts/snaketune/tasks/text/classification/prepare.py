"""A classifier's tokenizer and classes, and its rows as ids."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from snaketune.store.problems import DataWarning
from snaketune.store.rows import IGNORED_LABEL, REFERENCE, TEXT_SCHEMA
from snaketune.tasks.encoding import Encoded
from snaketune.tasks.preparation import Preparation, TaskSettings, saved_tokenizer
from snaketune.tasks.text.prepare import (
    Family,
    TextMetadata,
    check_text_holds,
    make_tokenizer,
    model_config,
)
from snaketune.utils.errors import UserError

_FAMILY = Family("MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING_NAMES")
_IDS = pa.list_(pa.int32())


def checked_config(params: TaskSettings, checkpoint: Path | None) -> Any:
    config = model_config(params, checkpoint, _FAMILY)
    if config.is_encoder_decoder:
        raise UserError(
            f"{params.model.pretrained} is an encoder-decoder. Take an encoder such as BERT, or have this one "
            "write the class with task: text_seq2seq."
        )
    return config


def write_tokenizer(preparation: Preparation, folder: Path) -> Any:
    config = checked_config(preparation.params, preparation.checkpoint)
    tokenizer, metadata = make_tokenizer(preparation, _FAMILY, config, folder)
    metadata.model_copy(update={"classes": _classes(preparation, config)}).write(folder)
    check_text_holds(preparation, saved_tokenizer(folder), tokenizer, config)
    preparation.warnings.extend(_long_texts(preparation, folder, metadata.max_length))
    return config


def has_classes(config: Any, classes: list[str]) -> bool:
    """Tells whether the config's head is for these, in this order."""
    return [name.casefold() for name in _head_classes(config)] == [name.casefold() for name in classes]


def _head_classes(config: Any) -> list[str]:
    has_head = any(name.endswith("ForSequenceClassification") for name in config.architectures or [])
    return [str(name) for _, name in sorted(config.id2label.items())] if has_head else []


def _classes(preparation: Preparation, config: Any) -> list[str]:
    """Gives those of all training rows, so that every point has the same. A head that knows all keeps its order."""
    classes, head = list(preparation.corpus["classes"]), _head_classes(config)
    spelt = {name.casefold(): name for name in classes}
    known = [spelt.get(name.casefold(), name) for name in head]
    if set(classes) <= set(known) and len(set(known)) == len(known):
        return known
    if not preparation.corpus["splits"]["train"]["rows"]:
        raise UserError(
            f"{preparation.params.model.pretrained} has no head for the classes {', '.join(classes[:5])}, so there is "
            "nothing to score untouched. Give data.source rows to train on."
        )
    if len(classes) < 2:
        raise UserError(f"All training rows have the class {classes[0]}. Name the right column as data.columns.label.")
    return classes


def _long_texts(preparation: Preparation, folder: Path, most: int) -> Iterator[DataWarning]:
    tokenizer, long, count = saved_tokenizer(folder), [], 0
    for rows in preparation.rows(None):
        count += len(rows)
        rows = rows.filter(pc.greater(pc.binary_length(rows["text"]), most // 2))  # No other can be too long.
        lengths = map(len, tokenizer.encode_batch_fast(_inputs(rows)))
        long += [
            f"{name}: {length:,} tokens" for name, length in zip(rows["id"], lengths, strict=True) if length > most
        ]
    if long:
        yield DataWarning(
            f"{len(long):,} of the {count:,} rows have more than {most:,} tokens. The model sees only their start, in "
            "training, in the scores and in `snaketune predict`. Raise model.max_length if the model has room.",
            long,
        )


def _inputs(rows: pa.Table) -> list[Any]:
    return [tuple(texts) if texts[1:] else texts[0] for texts in rows["texts"].to_pylist()]


class Encoder:
    schema = pa.schema([*TEXT_SCHEMA, ("token_type_ids", _IDS), REFERENCE])

    def __init__(self, folder: Path) -> None:
        metadata, self.tokenizer = TextMetadata.read(folder), saved_tokenizer(folder)
        self.tokenizer.enable_truncation(metadata.max_length)
        self.ids = {name: id_ for id_, name in enumerate(metadata.classes or [])}

    def encode(self, rows: pa.Table, training: bool) -> Encoded:
        """A held-out row whose class training lacks has no loss, and stays to count as an error."""
        encodings = self.tokenizer.encode_batch_fast(_inputs(rows))
        columns = {
            "input_ids": [each.ids or [0] for each in encodings],  # A tokenizer may leave nothing of a text.
            "token_type_ids": [each.type_ids or [0] for each in encodings],
            "labels": [[self.ids.get(name, IGNORED_LABEL)] for name in rows["label"].to_pylist()],
        }
        return Encoded(
            {name: pa.array(cells, _IDS) for name, cells in columns.items()} | {"reference": rows["label"]}, {}
        )
