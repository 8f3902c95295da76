"""From a reader's table of text, classes, ids or conversations to rows of the corpus, a column at a time."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from snaketune.data.limits import MAX_ROW_LENGTH
from snaketune.data.prepare.corpus import CLASS_COLUMNS, TEXT_ROWS, CorpusRows, Positions
from snaketune.data.prepare.dropped_rows import DroppedRows
from snaketune.data.prepare.hashing import hash_cells, hash_texts, one_array
from snaketune.data.readers.conversations import has_conversations, with_conversations
from snaketune.data.readers.lines import too_long
from snaketune.data.readers.reading import Reading
from snaketune.data.readers.sources import Piece
from snaketune.data.readers.values import verdict_in
from snaketune.store.rows import IGNORED_LABEL
from snaketune.utils.errors import UserError
from snaketune.utils.rng import keyed_bits

_LARGEST_ID = 2**31 - 1
_LONGEST_GREETING = 20
_PADDED_SHARE = 0.1


class TextRows:
    schema = TEXT_ROWS

    def __init__(self, dropped: DroppedRows, reading: Reading) -> None:
        self._dropped, self._reading = dropped, reading
        self.padding_id: int | None = None
        """It was removed from the ends of rows."""
        self.kind: str | None = None
        """What the rows hold: `text`, `ids` or `conversations`."""
        self.max_id: tuple[int, int] | None = None
        """The largest id, and the position of a row that holds it."""
        self._count = 0

    def convert(self, piece: Piece) -> pa.Table:
        """The valid rows, with the columns of the schema that apply, and `identity` and `sentence`."""
        table = piece.table.rename_columns(["given_id" if n == "id" else n for n in piece.table.column_names])
        ids = pc.binary_join_element_wise(piece.label, table["line"].cast(pa.string()), ":")
        table = table.append_column("id", ids)
        kind = "conversations" if has_conversations(table) else "ids" if "input_ids" in table.column_names else "text"
        if kind == "conversations":
            table = with_conversations(self._liked(table), self._reading.messages)
        if "problem" in table.column_names:
            for problem in table["problem"].drop_null().unique().to_pylist():
                table = self._reject(table, pc.equal(table["problem"], problem).fill_null(False), problem)
        if kind == "text" and "text" not in table.column_names:
            return self._reject(table, np.ones(len(table), bool), "no text")
        if self.kind not in (None, kind):
            one, other = sorted([kind, str(self.kind)], reverse=True)
            raise UserError(f"{piece.file.path} cannot be joined to the rest: one has {one}, the other {other}.")
        self.kind = kind
        table = {"text": self._texts, "ids": self._ids, "conversations": self._conversations}[kind](table)
        if len(table) and pc.max(table["size"]).as_py() > MAX_ROW_LENGTH:
            raise too_long(piece.file.path)
        self._count += len(table)
        return table.append_column("identity", table["key"])

    def _reject(self, table: pa.Table, is_broken: pa.ChunkedArray | NDArray, reason: str) -> pa.Table:
        mask = np.asarray(is_broken, dtype=bool)
        if not mask.any():
            return table
        broken = table.filter(mask)
        ids = pc.coalesce(broken["given_id"], broken["id"]) if "given_id" in table.column_names else broken["id"]
        self._dropped.add_all("rejected", reason, ids)
        return table.filter(~mask)

    def _liked(self, table: pa.Table) -> pa.Table:
        cells = table["liked"].to_pylist() if "liked" in table.column_names else []
        if not (is_disliked := np.array([verdict_in(cell) is False for cell in cells])).any():
            return table
        self._dropped.add_all("filtered", "disliked answer", table["id"].filter(is_disliked))
        self._reading.note("Rows whose answer is marked as a bad one were left out.")
        return table.filter(~is_disliked)

    def _texts(self, table: pa.Table) -> pa.Table:
        is_blank = pc.or_(pc.utf8_is_space(table["text"]), pc.equal(table["text"], "")).fill_null(True)
        if (blank := table.filter(is_blank)).num_rows:
            # Not broken: the Hub's copies of line-based corpora keep their blank lines as rows.
            self._dropped.add_all("filtered", "no text", blank["id"])
            table = table.filter(pc.invert(is_blank))
        exact, sentence = hash_texts(one_array(table["text"]))
        return _with(table, key=exact, sentence=sentence, size=pc.utf8_length(table["text"]))

    def _conversations(self, table: pa.Table) -> pa.Table:
        exact, prompt = hash_texts(one_array(table["conversation"]))[0], hash_texts(one_array(table["prompt"]))[1]
        context, size = hash_texts(one_array(table["context"]))[1], pc.utf8_length(table["conversation"])
        # A system prompt may differ where nothing else does, but a greeting has further turns after it.
        has_more = pc.count_substring(table["conversation"], '{"role": "user"').to_numpy() > 1
        is_brief = has_more & (pc.utf8_length(table["prompt"]).to_numpy() <= _LONGEST_GREETING)
        return _with(table, key=exact, sentence=prompt, size=size, context=context, greets=is_brief.astype(np.uint64))

    def _ids(self, table: pa.Table) -> pa.Table:
        table = self._reject(table, _lengths(table["input_ids"]) == 0, "input_ids is no list of whole numbers")
        for name in ("attention_mask", "labels"):
            if name in table.column_names:
                differs = _lengths(table[name]) != _lengths(table["input_ids"])
                is_given = np.asarray(table[name].is_valid())
                table = self._reject(table, differs & is_given, f"{name} and input_ids differ in length")
        if {"attention_mask", "labels"}.isdisjoint(table.column_names) and self._reading.checks("padding"):
            table = self._with_padding_masked(table)
        if "attention_mask" in table.column_names:
            table = _without_masked(table)
            table = self._reject(table, _lengths(table["input_ids"]) == 0, "attention_mask hides every id")
        table = self._reject(table, _out_of_range(table["input_ids"]), "a negative, missing or huge id")
        if "labels" in table.column_names:
            is_broken = _out_of_range(table["labels"], IGNORED_LABEL)
            table = self._reject(table, is_broken, "a label that is neither an id nor -100")
        names = [name for name in ("input_ids", "labels") if name in table.column_names]
        lists = {name: one_array(table[name]).cast(pa.list_(pa.int32()), safe=False) for name in names}
        for cells in lists.values():
            self._note_largest(cells)
        sentence = hash_cells(lists["input_ids"])
        labels = hash_cells(lists["labels"]) if "labels" in lists else 0
        size = _lengths(lists["input_ids"])
        return _with(table, **lists, key=keyed_bits(sentence, labels), sentence=sentence, size=size)

    def _with_padding_masked(self, table: pa.Table) -> pa.Table:
        ids = one_array(table["input_ids"]) if len(table) else None
        if ids is None or ids.flatten().null_count:
            return table
        if self.padding_id is None:
            self.padding_id = _padding_id(ids)
        if self.padding_id is None:
            return table
        self._reading.note(f"The id {self.padding_id} is padding, and was removed from the ends of the rows.")
        offsets = np.append(0, np.cumsum(_lengths(ids))).astype(np.int32)
        is_seen = (~_edge_runs(ids, self.padding_id)).astype(np.int8)
        return table.append_column("attention_mask", pa.ListArray.from_arrays(offsets, is_seen))

    def _note_largest(self, cells: pa.Array) -> None:
        values = cells.flatten().to_numpy()
        if len(values) and (self.max_id is None or values.max() > self.max_id[0]):
            row = np.searchsorted(np.cumsum(_lengths(cells)), values.argmax(), side="right")
            self.max_id = int(values.max()), self._count + int(row)


class ClassRows(TextRows):
    schema = pa.schema([*TEXT_ROWS, *CLASS_COLUMNS])
    has_pairs: bool | None = None

    def convert(self, piece: Piece) -> pa.Table:
        names = piece.table.column_names
        if "text" in names and "label" not in names:
            raise UserError(
                f"{piece.file.path} has no classes. text_classification takes a table with a header line, such as a "
                "CSV file with the columns text and label."
            )
        if "text" in names:
            if self.has_pairs not in (None, "text_pair" in names):
                raise UserError(f"{piece.file.path} cannot be joined to the rest: only one has pairs of texts.")
            self.has_pairs = "text_pair" in names
        return super().convert(piece)

    def _texts(self, table: pa.Table) -> pa.Table:
        """`text` joins a pair, so that two rows are the same just if both of their texts are."""
        table = self._reject(table, pc.equal(pc.utf8_trim_whitespace(table["label"].fill_null("")), ""), "no class")
        parts = [table[name].fill_null("") for name in ("text", "text_pair") if name in table.column_names]
        texts = pa.array(zip(*(part.to_pylist() for part in parts), strict=True), pa.list_(pa.string()))
        table = super()._texts(_with(table, text=pc.binary_join(texts, "\n"), texts=texts))
        # A text that was given two classes is two rows, which stay on one side of a split.
        return _with(table, key=keyed_bits(table["key"].to_numpy(), hash_cells(table["label"])))


def class_counts(corpus: CorpusRows, rows: Positions) -> dict[str, int]:
    """Counts the rows of each class, in the order of the names."""
    return dict(sorted(Counter(corpus.take(rows, ["label"])["label"].to_pylist()).items()))


def _with(table: pa.Table, **columns: pa.Array | NDArray) -> pa.Table:
    return pa.table({name: table[name] for name in table.column_names} | columns)


def _lengths(cells: pa.Array | pa.ChunkedArray) -> NDArray[np.int32]:
    return np.asarray(pc.list_value_length(cells).fill_null(0))


def _out_of_range(cells: pa.ChunkedArray, allowed: int = 0) -> NDArray[np.bool_]:
    ids = one_array(cells).flatten()
    values = np.asarray(ids.fill_null(-1) if ids.null_count else ids)
    is_broken = np.zeros(len(cells), bool)
    if len(values) and (values.min() < 0 or values.max() > _LARGEST_ID):
        wrong = np.flatnonzero(((values < 0) & (values != allowed)) | (values > _LARGEST_ID))
        is_broken[np.searchsorted(np.cumsum(_lengths(cells)), wrong, side="right")] = True
    return is_broken


def _without_masked(table: pa.Table) -> pa.Table:
    mask = one_array(table["attention_mask"])
    lengths = _lengths(table["input_ids"])
    is_seen = np.ones(lengths.sum(), bool)
    is_seen[np.repeat(np.asarray(mask.is_valid()), lengths)] = np.asarray(mask.flatten().fill_null(0)) != 0
    seen_before = np.concatenate([[0], np.cumsum(is_seen)])
    seen_lengths = np.diff(seen_before[np.concatenate([[0], np.cumsum(lengths)])])
    lists = {}
    for name in {"input_ids", "labels"} & set(table.column_names):
        cells = one_array(table[name])
        is_given = np.asarray(cells.is_valid())
        offsets = np.concatenate([[0], np.cumsum(seen_lengths * is_given)]).astype(np.int32)
        values = cells.flatten().filter(is_seen[np.repeat(is_given, lengths)])
        lists[name] = pa.ListArray.from_arrays(offsets, values, mask=pa.array(~is_given))
    return _with(table, **lists)


def _padding_id(ids: pa.ListArray) -> int | None:
    """Finds an id that many rows start or end with runs of, of several lengths, and that stands nowhere else."""
    values, ends = np.asarray(ids.flatten()), np.cumsum(np.asarray(ids.value_lengths()))
    starts = np.append(0, ends[:-1])
    is_long = ends - starts > 1
    for outer, inner in ((ends[is_long] - 1, ends[is_long] - 2), (starts[is_long], starts[is_long] + 1)):
        doubled, counts = np.unique(values[outer][values[outer] == values[inner]], return_counts=True)
        if len(counts) and counts.max() >= max(2, _PADDED_SHARE * len(ids)):
            is_padding = _edge_runs(ids, candidate := int(doubled[counts.argmax()]))
            lengths = np.unique(np.add.reduceat(is_padding, starts, dtype=np.int64))
            if is_padding.sum() == (values == candidate).sum() and len(lengths) > 1:
                return candidate
    return None


def _edge_runs(ids: pa.ListArray, id_: int) -> NDArray[np.bool_]:
    """Tells for each of all rows' ids whether nothing but `id_` lies between it and an end of its row."""
    is_id, lengths = np.asarray(ids.flatten()) == id_, np.asarray(ids.value_lengths())
    others, ends = np.append(0, np.cumsum(~is_id)), np.cumsum(lengths)
    before_row, through_row = (np.repeat(others[edge], lengths) for edge in (ends - lengths, ends))
    return is_id & ((others[1:] == before_row) | (others[1:] == through_row))
