"""From a reader's table of texts with classes to rows of the corpus."""

from collections import Counter

import pyarrow as pa
import pyarrow.compute as pc

from snaketune.data.prepare.corpus import CLASS_COLUMNS, TEXT_ROWS, CorpusRows, Positions
from snaketune.data.prepare.hashing import hash_cells, one_array
from snaketune.data.prepare.text_rows import TextRows
from snaketune.data.readers.sources import Piece
from snaketune.utils.errors import UserError
from snaketune.utils.rng import keyed_bits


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
        table = table.drop_columns("text").append_column("text", pc.binary_join(texts, "\n"))
        table = super()._texts(table.append_column("texts", texts))
        # A text that was given two classes is two rows, which stay on one side of a split.
        key = keyed_bits(table["key"].to_numpy(), hash_cells(one_array(table["label"])))
        return table.drop_columns("key").append_column("key", [key])


def class_counts(corpus: CorpusRows, rows: Positions) -> dict[str, int]:
    """By name, in the order of the names."""
    return dict(sorted(Counter(corpus.take(rows, ["label"])["label"].to_pylist()).items()))
