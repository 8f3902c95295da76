"""The two ways out: a reader of the user's, and a template over the columns."""

import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pydantic import ValidationError

from snaketune.config.data import DataSettings
from snaketune.data.source_state import changed_corpus
from snaketune.utils.errors import UserError
from tests.data.builders import PATHS, Study, advised, pitch, problem_of, tone, write, write_audio, write_lines

READER = """
from xml.etree import ElementTree

def rows(path):
    for each in ElementTree.parse(path / "index.xml").getroot():
        yield {"audio": each.get("clip"), "text": each.text, "speaker": each.get("by"), "mic": "left one"}
"""
OWN = {"test": {"path": "set", "reader": "read.py:rows"}}


def own_corpus():
    names = [Path(write_audio(f"set/a/{n}.wav", tone(300 + 100 * n))).name for n in range(3)]
    write("set/index.xml", "<all>{}</all>".format("".join(f'<u clip="a/{n}" by="B">say {n}</u>' for n in names)))
    write("read.py", READER)


@pytest.mark.usefixtures("brief_tones")
def test_a_reader_gives_the_rows_of_any_layout():
    own_corpus()
    with pytest.raises(UserError, match=r"reader: read\.py:rows"):
        Study("speech", "set")
    study = Study("speech", OWN)
    heard = [(row["id"], row["text"], row["speaker"], pitch(row["audio"])) for row in study.encode("test")]
    assert heard == [(f"a/{n}.wav", f"say {n}.wav", "B", 300 + 100 * n) for n in range(3)]
    assert study.audit()["unused"]["columns"] == ["mic"]


@pytest.mark.parametrize("file", ["read.py", "set/index.xml"])
def test_the_reader_and_any_file_that_it_may_open_trigger_a_rerun(file):
    own_corpus()
    study = Study("speech", OWN)
    assert changed_corpus(PATHS.sources("preprocess"), study.data) is None
    write(file, Path(file).read_text() + "\n")
    assert changed_corpus(PATHS.sources("preprocess"), study.data) == file


def test_a_reader_may_yield_paths_bytes_arrays_and_splits():
    own_corpus()
    write("read.py", "def rows(p):\n yield {'audio': p / 'a/0.wav', 'text': 'a'}")
    assert pitch(Study("speech", OWN).encode("test")[0]["audio"]) == 300
    write("read.py", "def rows(p):\n yield {'audio': (p / 'a/1.wav').read_bytes(), 'text': 'a'}")
    assert pitch(Study("speech", OWN).encode("test")[0]["audio"]) == 400
    rows = "({'input_ids': numpy.arange(n, n + 2), 'split': ('test', 'dev', 'train')[n]} for n in range(3))"
    write("read.py", f"import numpy\ndef rows(p):\n return {rows}")
    assert Study("text", OWN["test"]).column("input_ids", "validation") == [[1, 2]]


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("import json\ndef rows(p):\n yield json.loads('{')", r"read\.py, line 3 \(yield json.*JSONDecodeError"),
        ("def rows(p)", r"SyntaxError.*line 1"),
        ("def row(p): ...", "no function rows. Did you mean row"),
        ("def rows(p): ...", "returns nothing"),
        ("def rows(p): return []", "yields no rows"),
        ("def rows(p): yield 'a'", "row 1 is a str"),
        ("def rows(p): yield {'txt': 'a'}", "no column for text"),
    ],
)
def test_a_readers_faults_are_told_plainly(code, message):
    write("set/a", "")
    write("read.py", code)
    with pytest.raises(UserError, match=message):
        Study("text", OWN)


def prompts(study):
    return [json.loads(row)["messages"][0]["content"] for row in study.column("conversation")]


@pytest.mark.parametrize("form", ["jsonl", "parquet"])
def test_a_template_over_the_columns(form):
    rows = [{"q": "Which {one}?", "hint": None, "choices": {"text": ["this", "that"]}, "answer": "B"}]
    write_lines("a.jsonl", map(json.dumps, rows))
    pq.write_table(pa.Table.from_pylist(rows), "a.parquet")
    study = Study("text", {"test": f"a.{form}"}, prompt="{q}{hint} {{or}}\n{choices.text}\nB: {choices.text[1]}")
    assert prompts(study) == ["Which {one}? {or}\nthis\nthat\nB: that"]


def test_a_template_without_an_answer_makes_the_text():
    source = {"test": write("a.csv", "title,body\nRain,It fell.\n")}
    assert Study("text", source, prompt="# {title}\n{body}").column("text") == ["# Rain\nIt fell."]
    with pytest.raises(UserError, match=r"needs the column titel.*title, body"):
        Study("text", source, prompt="{titel}")
    with pytest.raises(UserError, match="plain text"):
        Study("text", {"test": write("a.txt", "words")}, prompt="{title}")


@pytest.mark.parametrize(
    ("more", "answer", "shown"),
    [
        (lambda n: {"A": f"{n}", "B": "none"}, "A", "Which is 3?\nA. 3\nB. none"),
        (lambda n: {"auswahl": [f"{n}", "none"]}, "0", "Which is 3?\n3\nnone"),
        (lambda n: {"absatz": f"The number {n} is a small one, as everybody knows."}, "yes", "Which is 3?\nThe number"),
    ],
)
def test_choices_or_a_passage_must_reach_the_prompt(more, answer, shown):
    rows = [{"question": f"Which is {n}?", **more(n), "subject": "maths", "answer": answer} for n in range(8)]
    source = {"test": write_lines("a.jsonl", map(json.dumps, rows))}
    assert prompts(Study("text", source, **advised(problem_of("text", source))))[3].startswith(shown)
    assert prompts(Study("text", source, columns={"input": ""}))[3] == "Which is 3?"
    assert prompts(Study("text", source, columns={"prompt": "question + subject"}))[3] == "Which is 3?\nmaths"


@pytest.mark.parametrize("settings", [{"prompt": "no field"}, {"source": {"path": "a", "reader": "read.py"}}])
def test_settings_that_cannot_work(settings):
    with pytest.raises(ValidationError, match=r"in braces|file\.py:function"):
        DataSettings(**{"source": "a"} | settings)
