"""Names that only resemble a split, a copy or an answer, beside those that are one."""

import json

import pytest

from snaketune.utils.errors import UserError
from tests.data.builders import Study, problem_of, sentences, tone, write, write_audio, write_lines, write_table

REPORTS = [f"report-{number}" for number in range(12)]


def folder_of(names):
    for number, name in enumerate(names):
        write_lines(f"set/{name}.txt", sentences(30, 30 * number))
    return Study("text", "set")


def messages(study):
    return " ".join(warning["message"] for warning in study.audit()["warnings"])


def test_a_document_with_evaluation_in_its_title_is_no_test_set():
    study = folder_of([*REPORTS, "staff-training-plan", "annual-evaluation-2020"])
    assert len({name.partition(":")[0] for name in study.column("id", "test")}) > 5
    assert not messages(study)


def test_a_held_out_file_among_many_shards_stops_the_run():
    with pytest.raises(UserError, match="1 of the files may be meant as validation or test"):
        folder_of([*REPORTS, "heldout"])


def test_copies_that_are_named_by_their_speed_alone_stop_the_run():
    rows = []
    for number, text in enumerate(sentences(60)):
        for index, factor in enumerate(("", "_0.9", "_1.1")):
            write_audio(f"set/u{number}{factor}.wav", tone(200 + 10 * number + index))
            rows.append((f"u{number}{factor}.wav", text, f"s{number % 12}{factor}"))
    assert (
        "altered copy in training" in problem_of("speech", write_table("set/m.csv", "path,text,speaker", rows)).message
    )


@pytest.mark.parametrize(
    ("name", "cell", "is_doubted"),
    [
        ("target", lambda row: row % 2, False),
        ("answer_type", lambda row: ("yes or no", "a number")[row % 2], False),
        ("Answer_Text", lambda row: f"it is {row}", True),
        ("is_test", lambda row: int(row > 1200), True),
    ],
)
def test_an_unused_column_is_judged_by_its_name_and_its_cells(name, cell, is_doubted):
    rows = [{"text": f"{text} {text} {text}", name: cell(row)} for row, text in enumerate(sentences(1500))]
    source = write("set.jsonl", "\n".join(map(json.dumps, rows)))
    if is_doubted:
        assert f"the column {name} is not used" in problem_of("text", source).message
    else:
        assert Study("text", source).audit()["unused"]["columns"] == [name]


@pytest.mark.parametrize(("cap", "is_cut"), [(50, True), (500, False)])
def test_the_audit_says_whether_max_rows_left_rows_out(cap, is_cut):
    assert Study("text", write_lines("set.txt", sentences(100)), max_rows=cap).audit()["cut_by_max_rows"] is is_cut
