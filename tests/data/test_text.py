import gzip
import json
import unicodedata
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from snaketune.data.limits import MAX_ROW_LENGTH
from snaketune.data.prepare.corpus import training_texts
from snaketune.utils.errors import UserError
from tests.data.builders import PATHS, Study, sentences, write, write_lines, write_table


def parquet(**columns):
    pq.write_table(pa.table(columns), "rows.parquet")
    return "rows.parquet"


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("line", [" one", "two\u2028still", "three"]),
        ("paragraph", [" one\ntwo\u2028still", "three"]),
        ("file", ["\n one\r\ntwo\u2028still\n \nthree"]),
    ],
)
def test_what_a_row_is(rows, expected):
    source = {"test": write("a.txt", "\n one\r\ntwo\u2028still\n \nthree")}
    assert Study("text", source, rows=rows).column("text") == expected


def test_every_format_gives_the_same_splits():
    texts = sentences(60)
    with gzip.open("a.jsonl.gz", "wt") as file:
        file.writelines(json.dumps({"Text": text, "other": [1]}) + "\n" for text in texts)
    write_lines("leipzig/x-sentences.txt", (f"{number}\t{text}" for number, text in enumerate(texts)))
    write_lines("leipzig/x-words.txt", ["1\tword\t7"])
    sources = [
        write_lines("a.txt", texts),
        write_table("a.csv", "n,sentence", enumerate(texts)),
        write("a.json", json.dumps([{"text": text} for text in texts], indent=1)),
        parquet(text=pa.array(texts).dictionary_encode()),
        "a.jsonl.gz",
        "leipzig",
        [write_lines("parts/1.txt", texts[30:]), write_lines("parts/2.txt", texts[:30])],
        "parts/*.txt",
    ]
    orders = [Study("text", source).column("text", "train") for source in sources]
    assert 40 < len(orders[0]) < 60
    assert all(order == orders[0] for order in orders)


def test_unicode_forms_are_duplicates_and_text_stays_as_written():
    decomposed = unicodedata.normalize("NFD", "Việt Nam")
    lines = [decomposed, "Việt Nam", "Vie\u0302\u0323t Nam", "Viet Nam"]
    held_out = {name: write_lines(f"{name}.txt", [name]) for name in ("validation", "test")}
    study = Study("text", {"train": write_lines("a.txt", lines), **held_out})
    assert set(study.column("text", "train")) == {decomposed, "Viet Nam"}
    assert study.audit()["filtered"] == {"duplicate": 2}


def test_masked_positions_go_and_labels_stay_aligned():
    source = parquet(
        input_ids=[[5, 0, 7, 99], [99, 99, 3, 4], [1, 2]],
        attention_mask=[[1, 1, 1, 0], [0, 0, 1, 1], None],
        labels=[[-100, 0, 7, -100], None, [1, 2]],
    )
    study = Study("text", {"test": source})
    rows = [(row["input_ids"], row["labels"], row["length"]) for row in study.encode("test")]
    assert rows == [([5, 0, 7], [-100, 0, 7], 3), ([3, 4], None, 2), ([1, 2], [1, 2], 2)]
    assert (study.facts["has_ids"], study.facts["max_id"], study.facts["max_id_row"]) == (
        True,
        7,
        "rows.parquet:1",
    )


def test_broken_ids_are_rejected_by_row():
    source = parquet(input_ids=[[1], [], None, [-3], [2, None], [2**40], [4, 9]], id=list("abcdefg"))
    study = Study("text", {"test": source}, max_broken_share=1)
    assert (study.column("id"), study.facts["max_id_row"]) == (["a", "g"], "g")
    assert sum(study.audit()["rejected"].values()) == 5


def test_ids_written_as_text():
    source = write("a.csv", 'input_ids\n1 2 3\n"[4, 5]"\n1.5 2\n')
    assert Study("text", {"test": source}).column("input_ids") == [[1, 2, 3], [4, 5]]


def test_repeated_ids_and_file_names_still_give_distinct_ids():
    sources = [write_table(f"{name}/a.csv", "id,text", [(1, name), (2, name * 2)]) for name in "xy"]
    assert Study("text", {"test": sources}).column("id") == ["a.csv:1", "a.csv:2", "a.csv#2:1", "a.csv#2:2"]


def test_text_and_ids_cannot_be_joined():
    with pytest.raises(UserError, match="one has text, the other ids"):
        Study("text", [parquet(input_ids=[[1]]), write_lines("a.txt", ["a"])])


def test_a_broken_json_line_is_one_rejected_row():
    lines = [json.dumps({"text": text}) for text in sentences(30)] + ['{"text": "cut', '{"text": "\\ud800"}']
    audit = Study("text", write_lines("a.jsonl", lines)).audit()
    assert (audit["kept"], audit["rejected"]) == (30, {"not a JSON object": 1, "text is not text": 1})


def test_an_endless_line_is_refused():
    Path("a.txt.gz").write_bytes(gzip.compress(b"a" * 2 * MAX_ROW_LENGTH, 1))
    with pytest.raises(UserError, match="row of over 10,000,000"):
        Study("text", "a.txt.gz")


def test_a_gzipped_file_that_expands_too_far_is_refused():
    Path("a.txt.gz").write_bytes(gzip.compress(b"\n" * 10**6) * 300)
    with pytest.raises(UserError, match="over 200 times its size"):
        Study("text", "a.txt.gz")


def test_a_dead_link_is_named():
    write_lines("set/a.txt", sentences(20))
    Path("set/b.txt").symlink_to("gone")
    with pytest.raises(UserError, match=r"b\.txt cannot be read"):
        Study("text", "set")


def test_a_damaged_parquet_file_is_named():
    with pytest.raises(UserError, match=r"a\.parquet cannot be read"):
        Study("text", write("a.parquet", "PAR1 and no more"))


def test_the_tokenizer_sees_the_start_of_the_training_order():
    study = Study("text", write_lines("a.txt", sentences(100)))
    seen = [text for batch in training_texts(PATHS, 20) for text in batch]
    assert sorted(seen) == sorted(study.column("text", "train")[:20])


def test_max_rows_draws_from_all_over_each_split_of_a_sorted_table():
    rows = [(text, "train" if n < 900 else "test") for n, text in enumerate(sentences(1000))]
    study = Study("text", write_table("a.csv", "text,split", rows), max_rows=80)
    numbers = sorted(int(text.split()[-1]) for text in study.column("text"))
    assert (len(numbers), study.sizes["test"]) == (160, 80)
    assert {number // 100 for number in numbers} == set(range(10))
    assert study.facts["notes"] == ["data.max_rows kept 80 rows of each split, drawn at random."]


def test_rare_characters_are_counted():
    held_out = {name: write_lines(f"{name}.txt", [name]) for name in ("validation", "test")}
    study = Study("text", {"train": write_lines("a.txt", ["aaaaa€", "a€😀"]), **held_out})
    assert study.audit()["rare_characters"] == {"😀": 1, "€": 2}


def test_max_rows_reads_a_file_again_only_if_its_rows_cannot_be_held(monkeypatch):
    source = write_table("a.csv", "text,split", zip(sentences(300), ["train", "train", "test"] * 100, strict=True))
    monkeypatch.setattr("snaketune.data.readers.records.BATCH_ROWS", 32)
    with monkeypatch.context() as once:
        once.setattr("snaketune.data.readers.sources._read_again", lambda *_: ())
        held = Study("text", source, max_rows=40).facts
    monkeypatch.setattr("snaketune.data.readers.quota._HELD_BYTES", 0)
    assert (held, held["read"]) == (Study("text", source, max_rows=40).facts, 80)


def test_max_rows_opens_no_file_that_it_does_not_need(monkeypatch):
    for number in range(5):
        write_lines(f"set/{number}.txt", sentences(30, 30 * number))
    opened = []
    monkeypatch.setattr("snaketune.data.readers.sources.has_content", lambda path: opened.append(path) or True)
    audit = Study("text", "set", max_rows=60).audit()
    assert (audit["read"], len(opened)) == (60, 2)
    assert "not a uniform sample" in audit["notes"][0]
