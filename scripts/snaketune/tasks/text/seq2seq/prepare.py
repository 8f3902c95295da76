"""An encoder-decoder's tokenizer, and prompts with their completions as ids."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from snaketune.config.train import Decoding
from snaketune.store.problems import DataProblem, DataWarning, run_checks
from snaketune.store.rows import CONVERSATION_SCHEMA, IGNORED_LABEL, REFERENCE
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

_FAMILY = Family("MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES")
_NEED_LANGUAGE_TOKENS = ("mbart", "m2m_100", "nllb-moe", "plbart", "seamless_m4t", "seamless_m4t_v2")
_OVERFLOW_IN_FP16 = ("t5", "mt5", "umt5", "longt5", "switch_transformers", "t5gemma", "t5gemma2")
"""They were trained in bf16, and their activations pass fp16's largest number."""
_MANY = 0.05
_IDS = pa.list_(pa.int32())


def checked_config(params: TaskSettings, checkpoint: Path | None) -> Any:
    config = model_config(params, checkpoint, _FAMILY)
    if config.model_type in _NEED_LANGUAGE_TOKENS:
        raise UserError(
            f"{params.model.pretrained} is a {config.model_type} model, which has to be told its languages by special "
            "tokens, and text_seq2seq sets none. Take one of the T5 or BART families, such as google/mt5-small."
        )
    if not config.is_encoder_decoder:
        raise UserError(f"{params.model.pretrained} is a {config.model_type} model, which cannot do text_seq2seq.")
    return config


def write_tokenizer(preparation: Preparation, folder: Path) -> Any:
    if not preparation.corpus.get("has_conversations"):
        raise UserError(
            "text_seq2seq needs a prompt and a completion in each row. Name their columns, as in "
            "data.columns: {prompt: document, completion: summary}."
        )
    config = checked_config(preparation.params, preparation.checkpoint)
    tokenizer, metadata = make_tokenizer(preparation, _FAMILY, config, folder)
    metadata.model_copy(update={"overflows_in_fp16": config.model_type in _OVERFLOW_IN_FP16}).write(folder)
    encoder, sample = Encoder(folder), pa.Table.from_pylist(preparation.sample())
    encoded = encoder.encode(sample, training=False)
    unwritable = _unwritable(encoder, sample, encoded, tokenizer.unk_token_id)
    preparation.warnings.extend(run_checks([("tokenizer", lambda: unwritable)], preparation.skipped_checks))
    check_text_holds(preparation, encoder.tokenizer, tokenizer, config)
    if len(encoded.filtered) > _MANY * len(sample):
        message = (
            f"In about {len(encoded.filtered) / len(sample):.0%} of the rows, the prompt or the completion has more "
            f"than {metadata.max_length:,} tokens. Nothing is cut, so they are left out of training and of the scores. "
            "Raise model.max_length to keep them."
        )
        examples = [f"{sample['id'][at]}: {detail}" for at, (_, detail) in encoded.filtered.items()]
        preparation.warnings.append(DataWarning(message, examples))
    return config


def _unwritable(encoder: "Encoder", sample: pa.Table, encoded: Encoded, unknown: int | None) -> Iterator[DataWarning]:
    """T5 has no braces, so it loses few characters of JSON, and yet can get no answer right."""
    rows = zip(sample["id"], encoded.columns["reference"], encoded.columns["labels"].to_pylist(), strict=True)
    lost = [
        f"{name}: {text.as_py()[:60]} -> {encoder.tokenizer.decode([id_ for id_ in labels if id_ >= 0], False)}"
        for name, text, labels in rows
        if unknown in labels
    ]
    if lost:
        yield (DataProblem if len(lost) > _MANY * len(sample) else DataWarning)(
            f"{len(lost):,} of {len(sample):,} sampled completions have characters that the tokenizer lacks, so the "
            "model can never write them. Take a checkpoint that has them, such as BART, or write them in another way.",
            lost,
        )


def check_decoding(folder: Path, decoding: Decoding) -> None:
    prompt_ids(folder, decoding.prompts)


def prompt_ids(folder: Path, prompts: list[str]) -> list[list[int]]:
    encoder = Encoder(folder)
    encoded = [each.ids for each in encoder.tokenizer.encode_batch_fast(prompts)]
    for prompt, ids in zip(prompts, encoded, strict=True):
        if not 0 < len(ids) <= encoder.max_length:
            raise UserError(f'evaluate.prompts: "{prompt}" must have 1 to {encoder.max_length} tokens.')
    return encoded


def prompt_of(messages: list[dict[str, Any]]) -> str:
    """A system prompt stands before the user's."""
    return "\n\n".join(message["content"] for message in messages[:-1])


class Encoder:
    schema = CONVERSATION_SCHEMA.append(REFERENCE)

    def __init__(self, folder: Path) -> None:
        self.tokenizer, self.max_length = saved_tokenizer(folder), TextMetadata.read(folder).max_length

    def encode(self, rows: pa.Table, training: bool) -> Encoded:
        """A row is laid out as a conversation's: the prompt's ids, and then the completion's, which are its labels."""
        conversations = list(map(json.loads, rows["conversation"].to_pylist()))
        turns = [each["messages"] for each in conversations]
        references = [messages[-1]["content"].strip() for messages in turns]
        prompts, targets = (
            [each.ids for each in self.tokenizer.encode_batch_fast(texts)]
            for texts in (list(map(prompt_of, turns)), references)
        )
        pairs, rejections, filtered = list(zip(prompts, targets, strict=True)), {}, {}
        for at, (conversation, pair) in enumerate(zip(conversations, pairs, strict=True)):
            roles = [message["role"] for message in turns[at] if message["role"] != "system"]
            if roles != ["user", "assistant"] or "tools" in conversation or "tool_calls" in turns[at][-1]:
                rejections[at] = "more than a prompt and a completion (task: causal_lm takes conversations)", ""
            for side, ids in zip(("prompt", "completion"), pair, strict=True):
                if len(ids) > self.max_length:
                    filtered[at] = f"{side} over model.max_length", f"{len(ids):,} tokens"
        columns = {
            "input_ids": pa.array([prompt + target for prompt, target in pairs], _IDS),
            "labels": pa.array([[IGNORED_LABEL] * len(prompt) + target for prompt, target in pairs], _IDS),
            "example_starts": pa.array([[0]] * len(pairs), _IDS),
            "reference": pa.array(references, pa.string()),
        }
        return Encoded(columns, rejections, filtered=filtered)
