"""Real corpora, with their rows counted from the files."""

import os
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import soundfile

from snaketune.config.data import DataSettings
from snaketune.data.readers.columns import ColumnFinder
from snaketune.data.readers.delimited import read_delimited
from snaketune.data.readers.reading import Reading
from snaketune.utils.errors import UserError
from tests.data.builders import Study

CORPORA = Path(os.environ.get("SNAKETUNE_CORPORA", "")).absolute()
pytestmark = pytest.mark.skipif(
    not os.environ.get("SNAKETUNE_CORPORA"), reason="set SNAKETUNE_CORPORA to a folder of the real corpora"
)


def rows_in(folder, patterns):
    count = 0
    for path in (path for pattern in patterns.split() for path in (CORPORA / folder).glob(pattern)):
        if path.suffix == ".parquet":
            count += pq.read_metadata(path).num_rows
        else:
            has_header = path.suffix in (".csv", ".tsv") and "pipe" not in folder
            count += sum(bool(line.strip()) for line in path.read_bytes().split(b"\n")) - has_header
    return count


@pytest.mark.parametrize(
    ("folder", "patterns"),
    [
        ("speech/kerstin-de", "manifest.csv"),
        ("speech/LibriSpeech", "**/*.trans.txt"),
        *((f"speech/commonvoice/{language}", "validated.tsv") for language in ("de", "vi", "ja")),
        ("speech/commonvoice/tw", "train.tsv dev.tsv test.tsv"),
        ("speech/fleurs-de", "manifest.csv"),
        ("formats/nemo-an4", "*.json"),
        ("formats/pipe-metadata", "metadata.csv"),
        ("formats/kaldi-plain", "text"),
        ("formats/hf-parquet", "data/*"),
        ("formats/hf-audiofolder", "*/metadata.csv"),
        ("text/deu_news_2015_30K", "*"),
        ("text/deu_news_2020_30K", "*"),
        ("text/wikitext-2", "*"),
        ("games", "*"),
    ],
)
def test_every_row_is_read_and_none_is_broken(folder, patterns):
    study = Study("text" if folder.startswith(("text", "games")) else "speech", str(CORPORA / folder))
    study.encode("size_all")
    audit = study.audit()
    assert (audit["read"], audit["rejected"]) == (rows_in(folder, patterns), {})
    assert audit["warnings"] == []
    assert all(split["rows"] for split in audit["splits"].values())
    assert len(set(study.column("id"))) == audit["read"]


def test_durations_match_the_files():
    folder = CORPORA / "speech/commonvoice/de"
    for row in Study("speech", {"test": str(folder)}, test_size=20).encode("test"):
        samples, rate = soundfile.read(folder / "clips" / row["id"])
        assert row["length"] == pytest.approx(len(samples) * 16_000 / rate, abs=1)


@pytest.mark.parametrize(
    ("folder", "reason"), [("commonvoice-tables", "audio file not found"), ("kaldi-piped", "never run")]
)
def test_refusals(folder, reason):
    with pytest.raises(UserError, match=reason):
        Study("speech", str(CORPORA / "formats" / folder))


def test_common_voice_sentences_are_verbatim():
    paths = list(CORPORA.glob("formats/commonvoice-tables/*/*.tsv"))
    assert paths
    for path in paths:
        header, *rows = (line.split("\t") for line in path.read_text("utf-8").removesuffix("\n").split("\n"))
        tables = read_delimited(path, Reading(ColumnFinder("speech", DataSettings(source="."))))
        texts = [text for table in tables for text in table["text"].to_pylist()]
        assert texts == [row[header.index("sentence")].lstrip(" ") for row in rows]


def test_a_file_as_one_row_is_verbatim():
    path = CORPORA / "text/wikitext-2/test.txt"
    assert Study("text", {"test": str(path)}, rows="file").column("text") == [path.read_bytes().decode()]
