"""Inputs that look like a known layout, but hold more than it does."""

import json

import pytest
from pympi.Elan import Eaf

from snaketune.utils.errors import UserError
from tests.data.builders import (
    Study,
    advised,
    problem_of,
    sentences,
    tone,
    write,
    write_audio,
    write_lines,
    write_table,
)

pytestmark = pytest.mark.usefixtures("brief_tones")


def write_rows(rows, path="rows.jsonl"):
    return write_lines(path, map(json.dumps, rows))


def turns(*texts):
    return [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)]


def targets(study):
    messages = (message for cell in study.column("conversation") for message in json.loads(cell)["messages"])
    return [each["content"] for each in messages if each["role"] == "assistant" and each.get("weight") != 0]


@pytest.mark.parametrize("name", ["training_data/{}.txt", "asr-train-set/news_{}.txt", "training/{}/part.txt"])
def test_splits_within_a_folder_that_is_named_for_training_stay_apart(name):
    for split, start in (("train", 0), ("dev", 100), ("test", 200)):
        write_lines(f"corpus/{name.format(split)}", sentences(40, start))
    study = Study("text", "corpus")
    assert study.column("text", "test") == sentences(40, 200) and study.column("text", "validation") == sentences(
        40, 100
    )


def test_a_document_in_the_training_folder_is_no_test_set():
    for at, name in enumerate(["train/test-drive", "train/train-station", "train/test", "test/other"]):
        write_lines(f"corpus/{name}.txt", sentences(20, 100 * at))
    assert Study("text", "corpus").column("text", "test") == sentences(20, 300)


def write_log(of_answer, **of_all):
    """Odd conversations have one bad answer, and even ones a bad and a good one."""
    said = ((n, text) for n in range(40) for text in [f"ask {n}", "bad", "again", f"good {n}"][: 4 - 2 * (n % 2)])
    return write_rows(
        {"chat": f"c{n}", "text": text, **of_all}
        | ({"role": "assistant", **of_answer(text != "bad")} if text[0] in "bg" else {"role": "user"})
        | dict.fromkeys(of_answer(True) if text[0] not in "bg" else ())
        for n, text in said
    )


@pytest.mark.parametrize(
    "of_answer",
    [lambda good: {"feedback": "thumbs_up" if good else "thumbs_down"}, lambda good: {"weight": int(good)}],
)
def test_bad_answers_in_a_log_are_not_trained_on(of_answer):
    log = write_log(of_answer)
    assert targets(Study("text", log, **advised(problem_of("text", log)))) == [f"good {n}" for n in range(0, 40, 2)]


def test_a_log_keeps_its_system_prompt():
    first = json.loads(Study("text", write_log(lambda _: {}, system="Be brief.")).column("conversation")[0])
    assert first["messages"][0] == {"role": "system", "content": "Be brief."}


@pytest.mark.parametrize("answer", [lambda n: {"answer": f"is {n}"}, lambda n: {"chosen": turns("", f"is {n}")[1]}])
def test_the_answer_beside_open_conversations_is_the_target(answer):
    rows = write_rows({"messages": turns(f"hello {n}", "an example", f"what is {n}?"), **answer(n)} for n in range(40))
    assert targets(Study("text", rows, **advised(problem_of("text", rows)))) == [f"is {n}" for n in range(40)]


def test_a_mask_beside_the_messages_stops_the_run():
    rows = ({"messages": turns(f"ask {n}", "bad", "again", f"good {n}"), "loss_mask": [0, 0, 0, 1]} for n in range(40))
    assert "loss_mask" in problem_of("text", write_rows(rows)).message


def test_accepted_answers_beside_the_answer_never_go_into_the_prompt():
    rows = write_rows(
        {"question": f"who is {n}?", "answer": f"one {n}", "answers": [f"one {n}", "x"]} for n in range(40)
    )
    assert advised(problem_of("text", rows)) == {"columns": {"answers": "answers"}}
    assert Study("text", rows, columns={"answers": "answers"}).facts["has_accepted_answers"]
    assert targets(Study("text", rows, columns={"answers": ""}))[0] == "one 0"


def test_a_description_or_a_wordy_topic_is_no_passage():
    rows = [{"question": f"who is {n}?", "answer": f"one {n}"} for n in range(1200)]
    write("a.json", json.dumps({"description": "Questions of customers, exported from our desk", "data": rows}))
    assert Study("text", "a.json").facts["unused"]["columns"] == ["description"]
    topics = ["Science and natural history questions", "Business, finance and management"]
    rows = write_rows({"messages": turns(f"who is {n}?", f"one {n}"), "category": topics[n % 2]} for n in range(40))
    assert Study("text", rows).facts["unused"]["columns"] == ["category"]


@pytest.mark.parametrize("beside", [{"test_ids": [1, 2]}, {"splits": {"train": [0], "test": [1, 2]}}])
def test_lists_of_held_out_rows_beside_the_rows_stop_the_run(beside):
    write("a.json", json.dumps({"data": [{"text": text} for text in sentences(40)], **beside}))
    with pytest.raises(UserError, match=f"the key {min(beside)} seems"):
        Study("text", "a.json")
    assert any(min(beside) in note for note in Study("text", "a.json", skip_checks=["unused_columns"]).facts["notes"])


@pytest.mark.parametrize("cell", [lambda n: "test" * (n > 1100), lambda n: "tr" if n % 4 else "te"])
def test_a_split_that_is_marked_late_or_briefly_stops_the_run(cell):
    table = write_table("a.csv", "text,set", ((text, cell(n)) for n, text in enumerate(sentences(1200))))
    assert "looks like a split" in problem_of("text", table).message


def test_the_missing_value_of_r_is_no_input():
    table = write_table("a.csv", "instruction,input,output", ((f"say {n}", "NA", f"it is {n}") for n in range(40)))
    assert Study("text", table).column("text")[0] == "say 0\nit is 0"


@pytest.mark.parametrize("names", [("en", "haw"), ("English", "Haitian Creole"), ("en_us", "cmn_hans_cn")])
def test_rare_languages_in_a_column_are_not_passed_over(names):
    rows = ((write_audio(f"{n}.wav", tone(200 + n)), text, names[n % 2]) for n, text in enumerate(sentences(20)))
    table = write_table("a.csv", "path,sentence,language", rows)
    assert Study("speech", table, **advised(problem_of("speech", table))).facts["languages"] == sorted(names)


def write_clips(marks, folder=lambda _: "corpus"):
    for n, text in enumerate(sentences(36)):
        write_audio(f"{folder(n)}/u{n}.wav", tone(200 + n))
        for mark in marks:
            write(f"{folder(n)}/u{n}{mark}.txt", text)
    return "corpus"


@pytest.mark.parametrize("marks", [(".de", ".en"), ("", ".corrected")])
def test_a_translation_or_a_draft_is_not_taken_for_the_transcript(marks):
    assert f"{marks[1]}.txt" in problem_of("speech", write_clips(marks)).examples[0]


def test_two_spellings_of_a_transcript_stop_nothing():
    assert Study("speech", write_clips([".normalized", ".original"])).facts["unused"]["file_count"] == 36


def test_folders_that_are_named_for_speakers_stay_on_one_side():
    corpus = write_clips([""], lambda n: f"corpus/speaker{n % 12}")
    study = Study("speech", corpus)
    assert study.facts["split_by"] == "speaker" and len(set(study.column("speaker"))) == 12
    assert Study("speech", corpus, columns={"speaker": ""}).facts["split_by"] == "text"


def write_elan(**origins):
    write_audio("corpus/talk.wav", tone(300, 30))
    document = Eaf()
    for name, origin in origins.items():
        document.add_linked_file(f"file:///media/talk.{name}", mimetype="audio/x-wav", time_origin=origin)
    document.add_tier("text")
    for n, text in enumerate(sentences(12)):
        document.add_annotation("text", 2000 * n, 2000 * n + 1500, text)
    document.to_file("corpus/talk.eaf")
    return "corpus"


def test_elans_times_start_at_the_origin_of_their_recording():
    assert Study("speech", write_elan(mp4=1000, wav=5000)).column("start")[:2] == [5, 7]
    with pytest.raises(UserError, match="start at different times"):
        Study("speech", write_elan(mp4=1000, mov=5000))


def test_subtitles_do_not_win_over_tiers_in_silence():
    write(
        "corpus/talk.srt", "".join(f"{n}\n00:00:{n:02},000 --> 00:00:{n:02},900\ndraft {n}\n\n" for n in range(1, 13))
    )
    assert Study("speech", **advised(problem_of("speech", write_elan()))).column("text") == sentences(12)
