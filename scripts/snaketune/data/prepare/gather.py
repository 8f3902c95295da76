"""Writing all valid rows into the corpus table, keeping in memory only the hashes that splitting needs."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from snaketune.config.data import ALWAYS, SPLITS
from snaketune.data.prepare.corpus import Positions
from snaketune.data.prepare.dropped_rows import DroppedRows
from snaketune.data.prepare.hashing import Hashes, hash_cells, hash_names
from snaketune.data.prepare.speech_rows import SpeechRows
from snaketune.data.prepare.splits import Index
from snaketune.data.prepare.text_rows import TextRows
from snaketune.data.readers.columns import HELD_OUT, split_in_cell
from snaketune.data.readers.records import BATCH_ROWS
from snaketune.data.readers.sources import Piece
from snaketune.store.rows import row_writer
from snaketune.utils.rng import keyed_bits

_MANY_SEQUELS = 50
NO_SPLIT = "split is not train, validation or test"
_BATCH_BYTES = 16 << 20


@dataclass(frozen=True)
class Gathered:
    index: Index
    read: int
    offered: Counter[str]
    """How many rows each part was given, valid or not."""
    left_out: dict[str, list[range]]
    """For each part, where its rows stand among the dropped ones."""
    id_column: str
    digest: str


def gather(
    pieces: Iterable[Piece],
    converter: TextRows | SpeechRows,
    dropped: DroppedRows,
    path: Path,
    split_by: str,
    keeps_given_ids: bool,
) -> Gathered:
    """Rows go by ids of their own if all have one. With `keeps_given_ids`, one that has none goes by its line."""
    hashes: dict[str, list[tuple[int, Hashes]]] = defaultdict(list)
    given: dict[str, list[Positions]] = {name: [] for name in SPLITS}
    digest = xxhash.xxh3_64()
    offered: Counter[str] = Counter()
    left_out: dict[str, list[range]] = defaultdict(list)
    count = 0
    pending: list[pa.Table] = []
    pending_bytes = pending_rows = 0
    with row_writer(path, converter.schema) as writer:
        for piece in (each for whole in pieces for each in _by_split(whole)):
            offered[piece.part or "train"] += len(piece.table)
            positions = given.setdefault(piece.part or "train", [])
            before, table = len(dropped), converter.convert(piece)
            if (piece.part == ALWAYS or keeps_given_ids) and "given_id" in converter.schema.names and len(table):
                # Whether the study's rows go by ids of their own must not depend on a fixed corpus.
                table = _named_by_line(table, even_if_given=piece.part == ALWAYS)
            if len(dropped) > before:
                left_out[piece.part or "train"].append(range(before, len(dropped)))
            positions.append(np.arange(count, count + len(table)))
            if not len(table):
                continue
            for name, values in _hashes(table, split_by).items():
                hashes[name].append((count, values))
            _add_to_digest(digest, table)
            count += len(table)
            # Thousands of small files would otherwise make as many record batches.
            pending.append(_stored(table, converter.schema))
            pending_bytes, pending_rows = pending_bytes + table.nbytes, pending_rows + len(table)
            if pending_bytes > _BATCH_BYTES or pending_rows >= BATCH_ROWS:
                writer.write_table(pa.concat_tables(pending).combine_chunks())
                pending, pending_bytes, pending_rows = [], 0, 0
        if pending:
            writer.write_table(pa.concat_tables(pending).combine_chunks())
    if HELD_OUT in given:  # Such as `eval`, which is the test set unless there is one.
        name = "validation" if offered["test"] and not offered["validation"] else "test"
        given[name] += given.pop(HELD_OUT)
        offered[name] += offered.pop(HELD_OUT)
        left_out[name] += left_out.pop(HELD_OUT, [])
    columns = {name: _joined(hashes.pop(name), count) for name in list(hashes)}
    ids = np.sort(columns.pop("given_id", np.zeros(1, np.uint64)))
    key = columns.pop("key", np.zeros(0, np.uint64))
    parts = {name: np.concatenate([np.zeros(0, np.int64), *runs]) for name, runs in given.items()}
    if "context" in columns:
        columns["prompt"] = _prompt_groups(columns["text"], columns.pop("context"), columns.pop("greets") > 0)
    index = Index(key, columns.pop("identity", key), columns, parts)
    id_column = "given_id" if ids[0] and (ids[1:] != ids[:-1]).all() else "id"
    return Gathered(index, offered.total(), offered, left_out, id_column, digest.hexdigest())


def _named_by_line(table: pa.Table, even_if_given: bool) -> pa.Table:
    is_given = "given_id" in table.column_names and not even_if_given
    ids = pc.coalesce(table["given_id"], table["id"]) if is_given else table["id"]
    return table.select([name for name in table.column_names if name != "given_id"]).append_column("given_id", ids)


def _by_split(piece: Piece) -> Iterator[Piece]:
    """Honours a `split` column."""
    if "split" not in piece.table.column_names:
        yield piece
        return
    names = pc.utf8_trim_whitespace(piece.table["split"].fill_null(""))
    for name in names.unique().to_pylist():
        table = piece.table.filter(pc.equal(names, name))
        if name and not split_in_cell(name):
            table = table.drop_columns([each for each in table.column_names if each == "problem"])
            table = table.append_column("problem", pa.repeat(NO_SPLIT, len(table)))
        yield replace(piece, table=table, part=split_in_cell(name))


def _hashes(table: pa.Table, split_by: str) -> dict[str, Hashes]:
    hashes = {"key": table["key"].to_numpy(), "text": table["sentence"].to_numpy()}
    if "conversation" in table.column_names:
        hashes |= {name: table[name].to_numpy() for name in ("context", "greets")}
    if "recording" in table.column_names:
        hashes["identity"] = table["identity"].to_numpy()
    for name, column in (
        ("speaker", "speaker"),
        ("recording", "file"),
        ("given_id", "given_id"),
        (split_by, "group"),
        ("sample_group", "sample_group"),
    ):
        if column in table.column_names and table[column].null_count < len(table):
            hashes[name] = hash_names(table[column])
    return hashes


def _prompt_groups(openings: Hashes, contexts: Hashes, greets: np.ndarray) -> Hashes:
    """Groups by the first prompt, or by all that is said where many share a greeting or a worked example."""
    _, opening, rows = np.unique(openings, return_inverse=True, return_counts=True)
    distinct = np.unique(keyed_bits(openings, contexts), return_index=True)[1]
    sequels = np.bincount(opening[distinct], minlength=len(rows))
    is_greeting = (np.bincount(opening, greets) > rows / 2) & (rows >= 0.01 * len(openings))
    is_shared = (sequels >= _MANY_SEQUELS) | ((sequels >= 3) & (is_greeting | (rows > 0.1 * len(openings))))
    return np.where(is_shared[opening], contexts, openings)


def _add_to_digest(digest: xxhash.xxh3_64, table: pa.Table) -> None:
    digest.update(table["key"].to_numpy().tobytes())
    for name in ("id", "given_id", "text", "speaker", "language"):
        if name in table.column_names:
            digest.update(hash_cells(table[name]).tobytes())


def _stored(table: pa.Table, schema: pa.Schema) -> pa.Table:
    present = table.column_names
    columns = [table[each.name] if each.name in present else pa.nulls(len(table), each.type) for each in schema]
    return pa.table(columns, schema=schema)


def _joined(runs: list[tuple[int, Hashes]], count: int) -> Hashes:
    joined = np.zeros(count, np.uint64)
    for start, values in runs:
        joined[start : start + len(values)] = values
    return joined
