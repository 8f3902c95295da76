"""Does the encoding hold the text? Do given ids mean what the model will take them to mean?"""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray
from tokenizers import Tokenizer

from snaketune.store.problems import MAX_EXAMPLES, DataProblem, DataWarning, run_checks
from snaketune.store.rows import IGNORED_LABEL
from snaketune.tasks.preparation import Preparation
from snaketune.utils.errors import UserError

_CHARACTERS_PER_ROW = 2_000
_UNKNOWN_SHARE = 0.02
_UNKNOWN_IDS_SHARE = 0.1  # Among ids, one that the corpus spelled out cannot be told from one that was lost.
_LOST_SHARE = 0.05  # Above the umlauts that an uncased vocabulary strips from German.
_MANY_ROWS = 0.1
_MOSTLY = 0.8


def refuse_tokens_without_embeddings(
    preparation: Preparation, tokenizer: Tokenizer, embeddings: int, always_used: list[int]
) -> None:
    """Some checkpoints have such tokens and never need them, so only their use is refused."""
    beyond = {token: id_ for token, id_ in tokenizer.get_vocab().items() if id_ >= embeddings}
    if not beyond:
        return

    def refuse(user: str, ids: list[int]) -> None:
        if (largest := max(ids, default=0)) >= embeddings:
            raise UserError(
                f"{user} the token {tokenizer.id_to_token(largest)} (id {largest}), but "
                f"{preparation.params.model.pretrained} has embeddings only for the ids 0 to {embeddings - 1}. Call "
                "model.resize_token_embeddings(len(tokenizer)) and save the checkpoint again, or use the tokenizer "
                "that it was trained with."
            )

    refuse("The task needs", always_used)
    if preparation.corpus["has_ids"]:
        return
    are_added = set(beyond.values()) <= tokenizer.get_added_tokens_decoder().keys()
    pattern = "|".join(map(re.escape, beyond))
    for rows in preparation.rows(None):
        if are_added:  # These stand in the text as they are, so few rows need tokenizing.
            rows = rows.filter(pc.match_substring_regex(rows["text"], pattern, ignore_case=True))
        encodings = tokenizer.encode_batch_fast(rows["text"].to_pylist(), add_special_tokens=False)
        for id_, encoding in zip(rows["id"].to_pylist(), encodings, strict=True):
            refuse(f"Row {id_} holds", encoding.ids)


def check_text(preparation: Preparation, tokenizer: Tokenizer, unknown_token: str | None) -> list[DataWarning]:
    checks = [("tokenizer", lambda: _lost_text(preparation, tokenizer, unknown_token))]
    return run_checks(checks, preparation.skipped_checks)


def _lost_text(preparation: Preparation, tokenizer: Tokenizer, unknown_token: str | None) -> Iterator[DataProblem]:
    rows = preparation.sample()
    # Corpora such as WikiText spell the unknown token out, which loses nothing more.
    texts = [row["text"][:_CHARACTERS_PER_ROW].replace(unknown_token or " ", " ") for row in rows]
    encoded = [encoding.ids for encoding in tokenizer.encode_batch_fast(texts, add_special_tokens=False)]
    decoded = tokenizer.decode_batch(encoded, skip_special_tokens=False)
    unknown_id = tokenizer.token_to_id(unknown_token) if unknown_token else None
    unknown = sum(id_ == unknown_id for ids in encoded for id_ in ids) / max(sum(map(len, encoded)), 1)
    given = list(map(_characters, texts))
    lost = np.array([(own - _characters(text)).total() for own, text in zip(given, decoded, strict=True)])
    lost_share = lost.sum() / max(sum(map(Counter.total, given)), 1)
    if lost_share > _LOST_SHARE or (unknown > _UNKNOWN_SHARE and lost.any()):
        cause = f"{unknown:.0%} of the tokens are {unknown_token}, the unknown token, and " * (unknown >= 0.005)
        yield DataProblem(
            f"The tokenizer does not hold this text: {cause}{lost_share:.0%} of the characters do not come back "
            "from decoding. The score would be that of what is left. Choose a checkpoint that knows this "
            "language, or for a language model new weights, which learn their own tokenizer.",
            [f"{rows[row]['id']}: {texts[row][:50]} -> {decoded[row]}" for row in np.flatnonzero(lost)[:MAX_EXAMPLES]],
        )


def _characters(text: str) -> Counter[str]:
    return Counter("".join(unicodedata.normalize("NFKC", text.casefold()).split()))


@dataclass(frozen=True)
class _GivenRows:
    names: list[str]
    ids: list[NDArray]
    labels: list[NDArray]

    def share_of_ids(self, counts: NDArray) -> float:
        return counts.sum() / sum(map(len, self.ids))

    def examples(self, chosen: ArrayLike, at_end: bool = False) -> list[str]:
        def shown(ids: NDArray) -> str:
            return f"… {' '.join(map(str, ids[-12:]))}" if at_end else f"{' '.join(map(str, ids[:12]))} …"

        return [f"{self.names[row]}: {shown(self.ids[row])}" for row in np.flatnonzero(chosen)[:MAX_EXAMPLES]]


def check_ids(preparation: Preparation, tokenizer: Any, start: int | None) -> list[DataWarning]:
    """`start` is the id that the checkpoint expects first, if any."""
    sample = preparation.sample()
    rows = _GivenRows(
        names=[row["id"] for row in sample],
        ids=[np.array(row["input_ids"]) for row in sample],
        labels=[np.array(row["labels"] or row["input_ids"]) for row in sample],
    )
    is_causal = preparation.params.task == "causal_lm"
    removed, special = preparation.corpus.get("padding_id"), set(tokenizer.all_special_ids)
    checks: dict[str, Callable[[], Iterator[DataWarning]]] = {
        "padding": lambda: chain(_ends_as_padding(rows, removed, tokenizer), _padding(rows, special, is_causal)),
        "given_ids": lambda: chain(
            _misplaced_labels(rows, is_causal),
            () if start is None else _missing_start(rows, tokenizer, start, is_causal),
        ),
        "tokenizer": lambda: _unknown_ids(rows, tokenizer),
    }
    return run_checks(checks.items(), preparation.skipped_checks)


def _ends_as_padding(rows: _GivenRows, removed: int | None, tokenizer: Any) -> Iterator[DataProblem]:
    if removed is not None and removed in (tokenizer.bos_token_id, tokenizer.eos_token_id):
        yield DataProblem(
            f"The rows are padded with the id {removed}, which is also the token that starts or ends a text, so it "
            "is not clear which of these ids belong to a row. Add an attention_mask column that is 0 on the padding.",
            rows.examples([True] * len(rows.ids), at_end=True),
        )


def _padding(rows: _GivenRows, special: set[int], is_causal: bool) -> Iterator[DataProblem]:
    # No earlier token of a causal model sees padding at the end, so that is harmless once it is no target.
    ends = [own[given != IGNORED_LABEL] if is_causal else own for own, given in zip(rows.ids, rows.labels, strict=True)]
    for edges, at_end in ((rows.ids, False), ([own[::-1] for own in ends], True)):
        if found := _leading_run(edges, special):
            id_, lengths = found
            yield DataProblem(
                f"{np.mean(lengths > 1):.0%} of the rows {'end in' if at_end else 'begin with'} a run of the id {id_}, "
                f"which makes {rows.share_of_ids(lengths):.0%} of all ids. That looks like padding or a doubled "
                "special token, but it would be scored as text. Remove it, or add an attention_mask column that "
                "is 0 there.",
                rows.examples(lengths > 1, at_end),
            )


def _misplaced_labels(rows: _GivenRows, is_causal: bool) -> Iterator[DataWarning]:
    pairs = list(zip(rows.ids, rows.labels, strict=True))
    differing = np.array([((given != own) & (given != IGNORED_LABEL)).sum() for own, given in pairs])
    if is_causal and differing.any():
        if are_shifted := all(is_shifted(*pairs[row]) for row in np.flatnonzero(differing)):
            message = (
                "The labels are already shifted: each is the next id. They were moved back, since the loss shifts "
                "them itself. The last label of a row, which has no id of its own, is not scored."
            )
        else:
            message = (
                f"In {np.mean(differing > 0):.0%} of the rows, labels differ from the ids at the same position. A "
                "label is predicted from the ids before its position, so it should be that position's id, or -100."
            )
        # A few may be meant, and are scored as transformers scores them. Misaligned labels differ nearly everywhere.
        are_misaligned = not are_shifted and 2 * differing.sum() > sum(
            (row != IGNORED_LABEL).sum() for row in rows.labels
        )
        yield (DataProblem if are_misaligned else DataWarning)(message, rows.examples(differing))
    elif (share := rows.share_of_ids(differing)) > 0.5:
        yield DataProblem(
            f"{share:.0%} of all labels differ from the ids at the same position, so they are shifted or meant for "
            "another task. A masked model takes each of them for a masked token.",
            rows.examples(differing),
            'data.columns: {labels: ""}',
        )


def _unknown_ids(rows: _GivenRows, tokenizer: Any) -> Iterator[DataWarning]:
    if tokenizer.unk_token_id in (None, tokenizer.eos_token_id, tokenizer.bos_token_id, tokenizer.pad_token_id):
        return
    unknown = np.array([(own == tokenizer.unk_token_id).sum() for own in rows.ids])
    if (share := rows.share_of_ids(unknown)) > _UNKNOWN_IDS_SHARE:
        yield DataProblem(
            f"{share:.0%} of the ids are {tokenizer.unk_token}, the unknown token. The perplexity would say little "
            "about the text behind them.",
            rows.examples(unknown),
        )


def _missing_start(rows: _GivenRows, tokenizer: Any, start: int, is_causal: bool) -> Iterator[DataWarning]:
    expected = f"{tokenizer.convert_ids_to_tokens(start)} (id {start}), which this checkpoint expects first"
    if np.mean(lacking := [own[0] != start for own in rows.ids]) > 0.5:
        yield DataProblem(
            f"{np.mean(lacking):.0%} of the rows do not begin with {expected}. Without it the perplexity can be "
            "far too high. Given ids are used as they are, so add it to them.",
            rows.examples(lacking),
        )
    elif not is_causal and np.mean(cut := [len(own) > tokenizer.model_max_length for own in rows.ids]) > _MANY_ROWS:
        yield DataProblem(
            f"{np.mean(cut):.0%} of the rows are cut into windows of {tokenizer.model_max_length} ids, of which only "
            f"the first begins with {expected}. Cut the rows yourself, or give them as text.",
            rows.examples(cut),
        )


def is_shifted(ids: NDArray, labels: NDArray) -> bool:
    """Tells whether each label is the next id, and not its own."""
    is_target = labels[:-1] != IGNORED_LABEL
    targets = labels[:-1][is_target]
    return bool((targets == ids[1:][is_target]).all() and (targets != ids[:-1][is_target]).any())


def _leading_run(rows: list[NDArray], special: set[int]) -> tuple[int, NDArray] | None:
    """Finds an id whose run begins many rows, if it is special or stands hardly anywhere else, and those runs."""
    repeated = Counter(int(row[0]) for row in rows if len(row) > 1 and row[0] == row[1])
    for id_, count in repeated.most_common(1):
        lengths = np.array([np.argmax(np.append(row, -1) != id_) for row in rows])
        occurrences = sum(int((row == id_).sum()) for row in rows)
        if count >= _MANY_ROWS * len(rows) and (id_ in special or lengths.sum() >= _MOSTLY * occurrences):
            return id_, lengths
    return None
