"""Tables that users write about clips of the corpus, such as another system's transcripts."""

import csv
import io
import re
import unicodedata
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterator
from pathlib import Path

from snaketune.config.data import Corpus, DataSettings, Source
from snaketune.data.readers.columns import ColumnFinder, UnknownTable
from snaketune.data.readers.delimited import read_delimited
from snaketune.data.readers.json_lines import read_json_lines
from snaketune.data.readers.listing import JSON_SUFFIXES, suffix_of
from snaketune.data.readers.reading import Reading
from snaketune.data.readers.records import Record
from snaketune.utils.errors import UserError


def plain_id(name: str) -> str:
    """Removes what saving may change, and the apostrophe that snaketune's own lists put before a formula's sign."""
    return re.sub(r"^'(?=[=+\-@])", "", unicodedata.normalize("NFC", name.strip())).replace("\\", "/")


def read_hypotheses(path: Path) -> Iterator[tuple[str, str]]:
    """Each row's id, or else its audio file, and its hypothesis."""
    for row in _rows(path):
        if row.get("problem"):
            raise UserError(f"{path}, row {row['line']}: {row['problem']}.")
        yield plain_id(row.get("id") or row.get("audio") or ""), (row.get("text") or "").strip()


def read_ids(path: Path) -> set[str]:
    """Reads the column `id`, or without one whole lines, since an id may hold a comma."""
    content = path.read_bytes()
    try:
        text = content.decode("utf-16" if content.startswith((BOM_UTF16_LE, BOM_UTF16_BE)) else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8. Save it as that.") from error
    lines = list(io.StringIO(text, newline=""))
    for delimiter in ",;\t":
        try:
            header = [name.strip().lower() for name in next(csv.reader(lines[:1], delimiter=delimiter), [])]
            if "id" in header:
                at = header.index("id")
                lines = [row[at] for row in csv.reader(lines[1:], delimiter=delimiter) if row[at:]]
                break
        except csv.Error as error:
            raise UserError(f"{path} cannot be read as a table: {error}.") from error
    return set(map(plain_id, lines)) - {""}


def _rows(path: Path) -> list[Record]:
    # No usual name such as `text` stands in for the hypothesis: in a manifest, that is the reference.
    data = DataSettings(source=Corpus(whole=[Source(path=str(path))]), columns={"text": "hypothesis"})
    reader = read_json_lines if suffix_of(path) in JSON_SUFFIXES else read_delimited
    try:
        return [row for table in reader(path, Reading(ColumnFinder("speech", data))) for row in table.to_pylist()]
    except UnknownTable as error:
        raise UserError(f"{path} needs two columns that are named id and hypothesis.") from error
