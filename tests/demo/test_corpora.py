import csv
import sys
from itertools import islice

import pyarrow.parquet as pq
import pytest
import soundfile

from snaketune.demo import NAMES, generate
from snaketune.demo.phraseology import radio_calls
from snaketune.demo.python_docs import sentences_of
from snaketune.utils.digests import digest_files
from snaketune.utils.errors import UserError


def test_an_unknown_name_lists_the_known_ones(tmp_path):
    with pytest.raises(UserError) as error:
        generate("../chess", tmp_path, None)
    assert all(f"demo:{name}" in str(error.value) for name in NAMES)


@pytest.mark.parametrize(
    ("name", "rows_of"),
    [
        ("othello", lambda path: pq.read_table(path).to_pylist()),
        ("python_docs", lambda path: path.read_text(encoding="utf-8").splitlines()),
    ],
)
def test_a_corpus_is_repeatable_and_starts_every_larger_one(tmp_path, name, rows_of):
    small, again, large = (generate(name, tmp_path / str(n), rows) for n, rows in enumerate([40, 40, 1500]))

    assert small.read_bytes() == again.read_bytes()
    assert len(rows_of(large)) == 1500
    assert rows_of(small) == rows_of(large)[:40]


def test_only_prose_is_taken_from_documentation():
    text = """Return the *first* item of a
list, e.g. The one on top.  It is never copied.  Too short.

    >>> first([1, 2]) is what you would type.

+------+
| A table that has words in it. |

x = first(items) if items else None
"""
    assert list(sentences_of(text)) == ["Return the first item of a list, e.g. The one on top."]


def test_radio_calls_are_distinct_and_spell_their_numbers():
    calls = list(islice(radio_calls(), 1000))

    assert len(set(calls)) == 1000
    assert not set("".join(calls)) & set("0123456789{}")


def test_radio_calls_say_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "piper", None)
    with pytest.raises(UserError, match="pip install piper-tts"):
        generate("radio_calls", tmp_path, 2)


@pytest.mark.slow
def test_radio_calls_are_spoken_the_same_way_each_time(tmp_path, monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    pytest.importorskip("piper")
    first, second = (generate("radio_calls", tmp_path / name, 6) for name in "ab")
    rows = list(csv.DictReader(first.read_text(encoding="utf-8").splitlines()))

    assert [row["sentence"] for row in rows] == list(islice(radio_calls(), 6))
    assert {row["speaker"] for row in rows} == {"ljspeech", "john"}
    for row in rows:
        samples, rate = soundfile.read(first.parent / row["path"])
        assert rate == 16_000 and 1.5 < len(samples) / rate < 4
        assert 0.5 < abs(samples).max() < 1
    assert digest_files(first.parent.glob("clips/*")) == digest_files(second.parent.glob("clips/*"))
