"""Splits, nesting and row accounting, as seeded properties and as cases."""

import random

import numpy as np
import pytest

from snaketune.utils.errors import UserError
from tests.data.builders import PATHS, Study, sentences, tone, write_audio, write_lines, write_table


def parts_by_text(study):
    return {text: part for part in study.parts for text in study.column("text", part)}


@pytest.mark.parametrize("seed", range(8))
def test_properties_of_a_random_corpus(seed):
    draw = random.Random(seed)
    texts = [f"word {draw.randrange(400)} {'UNFIT' * (draw.random() < 0.03)}" for _ in range(draw.randint(150, 400))]
    size = draw.choice([None, 7, 0.2])
    settings = {"seed": seed, "test_size": size, "validation_size": draw.choice([None, 5, "15%"])}
    study = Study("text", write_lines("a.txt", texts), **settings)
    places, order = parts_by_text(study), study.column("text", "train")
    assert set(places) == set(texts)
    assert sum(study.sizes.values()) == len(set(texts))
    assert size != 7 or study.sizes["test"] == 7

    usable = [text for text in order if "UNFIT" not in text]
    for count in (1, draw.randint(2, len(usable)), len(usable)):
        pool = [bytes(row["input_ids"]).decode() for row in study.encode(f"size_{count}")]
        assert sorted(pool) == sorted(usable[:count])
    study.encode("size_all")
    audit = study.audit()
    assert audit["filtered"] == {"duplicate": len(texts) - len(set(texts))}
    assert audit["rejected"].get("unfit", 0) == len(order) - len(usable)

    shuffled = Study("text", write_lines("a.txt", draw.sample(texts, len(texts))), **settings)
    assert (parts_by_text(shuffled), shuffled.column("text", "train")) == (places, order)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("split_by", ["text", "speaker", "team"])
def test_appending_moves_no_row(seed, split_by):
    rows = [(text, f"s{n // 4}", f"t{n // 5}") for n, text in enumerate(sentences(900))]
    settings = {"seed": seed, "split_by": split_by, "test_size": 0.2, "validation_size": 0.15}
    before, after = (
        parts_by_text(Study("text", write_table("a.csv", "text,speaker,team", rows[:count]), **settings))
        for count in (302, 900)
    )
    assert before.items() <= after.items()
    column = ["text", "speaker", "team"].index(split_by)
    assert len({(row[column], after[row[0]]) for row in rows}) == len({row[column] for row in rows})
    assert list(after.values()).count("test") == pytest.approx(180, rel=0.4)


def test_past_the_default_caps_rows_only_move_into_training():
    before, after = (parts_by_text(Study("text", write_lines("a.txt", sentences(n)))) for n in (24_000, 30_000))
    assert list(after.values()).count("validation") == 2_000
    assert {(part, after[text]) for text, part in before.items() if after[text] != part} == {("validation", "train")}


def test_another_seed_gives_other_splits():
    source = write_lines("a.txt", sentences(200))
    assert parts_by_text(Study("text", source)) != parts_by_text(Study("text", source, seed=1))


def test_sentences_that_differ_in_case_and_punctuation_stay_together():
    lines = [form for text in sentences(100) for form in (text, f"{text.upper()}!")]
    places = parts_by_text(Study("text", write_lines("a.txt", lines)))
    assert all(places[text] == places[f"{text.upper()}!"] for text in sentences(100))


def test_given_splits_are_respected_capped_and_kept_out_of_training():
    source = {"train": write_lines("a.txt", sentences(100)), "test": write_lines("b.txt", sentences(30, 90))}
    study = Study("text", source, test_size=20, extra_tests={"old": write_lines("c.txt", sentences(5))})
    assert (study.sizes["test"], study.sizes["test_old"]) == (20, 5)
    assert set(study.column("text", "train") + study.column("text", "validation")) == set(sentences(85, 5))
    assert study.audit()["filtered"] == {"also in validation or a test set": 15, "beyond test_size": 10}


def test_a_given_test_set_keeps_its_repeats_and_needs_no_train():
    study = Study("text", {"test": write_lines("a.txt", ["a", "a", "b"])})
    assert len(study.encode("test")) == 3
    with pytest.raises(UserError, match="no validation rows"):
        study.encode("validation")


def test_splits_by_name_and_by_column():
    rows = list(zip(sentences(4), ["train", "Dev", "test", ""], strict=True))
    expected = dict(zip(sentences(4), ["train", "validation", "test", "train"], strict=True))
    assert parts_by_text(Study("text", write_table("a.csv", "text,split", rows))) == expected
    for text, name in rows:
        write_lines(f"set/wiki.{name}.txt", [text])
    assert parts_by_text(Study("text", "set")) == expected
    assert Study("text", {"test": "set"}).column("text") == sentences(1, 2)
    assert Study("text", {"test": {"path": "set", "split": "validation"}}).column("text") == sentences(1, 1)


def test_a_document_that_mentions_tests_is_no_test_set():
    write_lines("docs/test-driven-design.txt", sentences(50))
    write_lines("docs/other.txt", sentences(50, 50))
    assert Study("text", "docs").facts["carved"] == ["test", "validation"]


def test_a_source_of_only_test_files_is_split_anew():
    write_lines("set/test.txt", sentences(50))
    study = Study("text", "set")
    assert study.sizes["train"] > 30
    assert "split anew" in study.facts["notes"][0]


@pytest.mark.parametrize(("speakers", "expected"), [(20, "speaker"), (3, "text")])
def test_speakers_are_kept_apart_where_there_are_enough(speakers, expected):
    rows = [(text, f"s{n % speakers}") for n, text in enumerate(sentences(200))]
    audit = Study("text", write_table("a.csv", "text,speaker", rows)).audit()
    assert (audit["split_by"], audit["overlap"]["speakers"]) == (expected, 0 if speakers == 20 else 3)


def test_segments_are_split_by_recording():
    names = [write_audio(f"{n}.wav", tone(440)) for n in range(8)]
    rows = [(name, start, start + 1, "yes") for name in names for start in range(3)]
    study = Study("speech", write_table("m.csv", "path,start,end,text", rows))
    assert study.facts["split_by"] == "recording"
    assert sum(len(set(study.column("audio", part))) for part in study.parts) == 8
    assert study.audit()["overlap"] == {"speakers": None, "sentences": 1}


def test_too_few_rows_to_split():
    with pytest.raises(UserError, match="No row is left for training"):
        Study("text", write_lines("a.txt", ["a", "b"]))


def test_a_split_column_holds_in_a_file_named_train():
    rows = list(zip(sentences(4), ["train", "val", "test", "news"], strict=True))
    table = write_table("set/training_data/rows.csv", "text,split", rows)
    expected = dict(zip(sentences(4), ["train", "validation", "test", "train"], strict=True))
    assert parts_by_text(Study("text", "set")) == expected
    study = Study("text", {"test": table})
    assert study.sizes["test"] == 4
    assert study.facts["notes"] == ["All of rows.csv was read as test, though its split column differs."]


def talks(speaker_of):
    names = [write_audio(f"{n}.wav", tone(440)) for n in range(48)]
    rows = [(name, at, at + 1, f"say {n} {at}", speaker_of(n, at)) for n, name in enumerate(names) for at in range(2)]
    return Study("speech", write_table("m.csv", "path,start,end,text,speaker", rows))


@pytest.mark.parametrize("speaker_of", [lambda n, at: n // 3, lambda n, at: f"{n // 4}-{at}"], ids=["alone", "pairs"])
def test_speakers_and_recordings_both_stay_on_one_side(speaker_of):
    study = talks(speaker_of)
    for name in ("speaker", "audio"):
        assert sum(len(set(study.column(name, part))) for part in study.parts) == len(set(study.column(name)))
    assert (study.facts["split_by"], all(study.sizes.values())) == ("speaker", True)


def test_speakers_with_one_recording_each_are_split_as_recordings_are():
    assert talks(lambda n, at: f"{n}-{at}").column("id", "train") == talks(lambda n, at: "").column("id", "train")


def test_a_host_who_is_in_every_recording_is_owned_up_to():
    study = talks(lambda n, at: n if at else "host")
    assert (study.facts["split_by"], study.facts["overlap"]["speakers"]) == ("recording", 1)
    assert "have speakers of training" in study.facts["notes"][0]


def test_training_loses_a_test_sentence_in_other_case_but_not_another_sum():
    held_out = ["It rains, again!", "11 - 2 = 9", "1.5 km", "x * y"]
    kept = ["11 * 2 = 9", "15 km", "x - y", "1 1 - 2 = 9"]
    source = {
        "train": write_lines("a.txt", [*kept, "it rains again", "11-2=9."]),
        "test": write_lines("b.txt", held_out),
    }
    study = Study("text", source | {"validation": write_lines("c.txt", ["other"])})
    assert (set(study.column("text", "train")), study.facts["overlap"]["sentences"]) == (set(kept), 0)


def test_the_limit_on_broken_rows_holds_for_each_split():
    write_table("set/train.csv", "text", zip(sentences(600)))
    write_table("set/test.csv", "text", [(text, *["x"] * (n > 9)) for n, text in enumerate(sentences(50, 600))])
    with pytest.raises(UserError, match="40 of 50 test rows are broken"):
        Study("text", "set")


@pytest.mark.parametrize(("middle", "is_whole"), [("", False), ("[music]", True), ("words", True)])
def test_a_recording_with_a_rejected_row_is_not_whole(middle, is_whole):
    write_audio("a.wav", np.concatenate([tone(300, 1), 0.01 * tone(400, 1), tone(500, 1)]))
    rows = [("a.wav", n, n + 1, text) for n, text in enumerate(["one", middle, "three"])]
    Study("speech", {"test": write_table("m.csv", "path,start,end,text", rows)}).encode("test")
    assert PATHS.recordings("test").exists() == is_whole


@pytest.mark.parametrize(("form", "split_by"), [("go {}", "row"), ("go {} and come back", "text")])
def test_commands_are_tested_on_the_words_that_were_trained(form, split_by):
    texts = [form.format(letter) for letter in "abcdefghij"] * 12
    rows = [(write_audio(f"{n}.wav", tone(200 + 9 * n)), text) for n, text in enumerate(texts)]
    study = Study("speech", write_table("m.csv", "path,text", rows))
    heard = set(study.column("text", "test")) <= set(study.column("text", "train"))
    assert (study.facts["split_by"], heard) == (split_by, split_by == "row")
