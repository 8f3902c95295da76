"""An implausible corpus gets a warning, a dropped row or a stop. A clean one gets none, and a setting overrules."""

import json
import shutil
import struct
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from snaketune.data.prepare.annotations import PATTERNS, spoken_text
from snaketune.data.readers.audio import decode_file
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
    write_speech,
    write_table,
)


def manifest(texts, seconds=None, path="set/m.csv", **columns):
    """Each clip lasts as long as its text takes to say, unless `seconds` says otherwise."""
    folder = Path(path).parent
    for n, length in enumerate(seconds or [len(text) / 15 + 0.2 for text in texts]):
        write_audio(f"{folder}/{n}.wav", tone(200 + 7 * n, length))
    rows = [(f"{n}.wav", f'"{text}"', *(cells[n] for cells in columns.values())) for n, text in enumerate(texts)]
    return write_table(path, ",".join(["path", "text", *columns]), rows)


def warned(modality, source, check, **settings):
    """The one warning, having seen that its check can be skipped."""

    def warnings(**more):
        study = Study(modality, source, **settings, **more)
        study.encode("test")
        return study.warnings()

    assert warnings(skip_checks=check) == {}
    found = warnings()
    assert list(found) == [check]
    assert found[check]["examples"] or check == "unused_files"
    return found[check]


def stopped(modality, source, check, **settings):
    """The one problem, having seen that it says how to skip its check, and that the audit then names that."""
    problem = problem_of(modality, source, **settings)
    assert f"data.skip_checks: [{check}]" in str(problem)
    assert problem.examples
    study = Study(modality, source, **settings, skip_checks=check)
    study.encode("test")
    assert (study.warnings(), study.audit()["skipped_checks"]) == ({}, [check])
    return problem


def varied_sentences(count):
    return [f"take {n}" + " and then some more" * (n % 6) + " to the end" for n in range(count)]


def test_a_clean_corpus_has_no_warning_and_its_unused_parts_are_named():
    manifest(varied_sentences(60), speaker=[n % 12 for n in range(60)], speaker_age=[30, 40] * 30, dur=[1] * 60)
    write_table("set/people.csv", "name,age", [("a", 3)])
    write("set/README.md", "About")
    study = Study("speech", "set")
    study.encode("size_all")
    assert study.warnings() == {}
    assert study.audit()["unused"] == {"file_count": 1, "files": ["people.csv"], "columns": ["speaker_age", "dur"]}


@pytest.mark.parametrize("name", ["more.7z", "wiki_01", "more.xlsx", "more.jsonl"])
def test_a_shard_that_is_not_read(name):
    write_lines("set/a.txt", sentences(30))
    write_lines(f"set/{name}", (json.dumps({"body": text}) for text in sentences(30, 30)))
    assert stopped("text", "set", "unused_files").examples == [name]


def test_an_archive_is_a_shard_unless_it_lies_beside_its_content():
    write_lines("set/a.txt", sentences(30))
    write_lines("set/more/b.txt", sentences(30, 30))
    shutil.move(shutil.make_archive("pack", "gztar", "set", "more"), "set")
    assert Study("text", "set").warnings() == {}
    shutil.rmtree("set/more")
    assert stopped("text", "set", "unused_files").examples == ["pack.tar.gz"]


def test_clips_that_no_row_names():
    manifest(sentences(6))
    for n in range(6):
        write_audio(f"set/week2/x{n}.wav", tone(440))
    assert (
        "12 audio files, but the rows that were read name only 6" in warned("speech", "set", "unused_files")["message"]
    )


@pytest.mark.parametrize(
    ("names", "source"),
    [
        (["rows", "rows_test"], "."),
        (["lernen", "pruefung"], "."),
        (["train", "unseen"], "."),
        (["a", "dev"], ["a.csv", "dev.csv"]),
    ],
)
def test_a_held_out_file_that_is_pooled(names, source):
    for number, name in enumerate(names):
        write_table(f"{name}.csv", "text", zip(sentences(20, 20 * number)))
    assert stopped("text", source, "file_splits").examples == [f"{names[1]}.csv"]


def test_tables_whose_names_tell_nothing_are_said_to_be_pooled():
    for number, name in enumerate(("eins", "zwei")):
        write_lines(f"set/{name}.txt", sentences(20, 20 * number))
    assert Study("text", "set").audit()["notes"][0].startswith("eins.txt, zwei.txt were pooled and split anew")


def test_a_split_column_of_any_name():
    pq.write_table(pa.table({"text": sentences(30), "teil": ["train"] * 27 + ["test"] * 3}), "a.parquet")
    assert Study("text", "a.parquet").column("text", "test") == sentences(3, 27)


def test_a_speaker_column_of_another_name():
    source = manifest(sentences(12), readerName=["Ann", "Bo"] * 6)
    study = Study("speech", source)
    assert (study.column("speaker"), study.warnings()) == (["Ann", "Bo"] * 6, {})


@pytest.mark.parametrize(("name", "cell"), [("response", "{n}"), ("Antwort", "It is number {n}, as I said.")])
def test_more_text_in_another_column(name, cell):
    rows = [{"text": f"Which is {n}?", "url": f"https://x.test/{n}", name: cell.format(n=n)} for n in range(20)]
    source = write_lines("a.jsonl", map(json.dumps, rows))
    study = Study("text", source, **advised(stopped("text", source, "unused_columns")))
    assert study.column("text") == [f"{row['text']}\n{row[name]}" for row in rows]
    assert study.warnings() == Study("text", source, columns={"text": "text"}).warnings() == {}


def test_a_column_that_the_text_was_made_from_is_no_doubt():
    rows = [{"text": f"Q: what? A: {text}", "output": text} for text in sentences(20)]
    assert Study("text", write_lines("a.jsonl", map(json.dumps, rows))).warnings() == {}


@pytest.mark.parametrize("header", ["von,bis", "start,bis", "von,end"])
def test_segments_whose_times_are_not_understood_are_refused(header):
    write_audio("a.wav", np.concatenate([tone(200 + 50 * n, 1) for n in range(5)]))
    rows = [("a.wav", n, n + 1, text) for n, text in enumerate(sentences(5))]
    source = {"test": write_table("m.csv", f"path,{header},text", rows)}
    with pytest.raises(UserError, match=r"not used to cut the audio|share their audio.*columns of m.csv are: von"):
        Study("speech", source)
    assert Study("speech", source, skip_checks=["shared_audio", "unused_columns"]).sizes["test"] == 5
    named = dict(zip(("start", "end"), header.split(","), strict=True))
    assert [row["length"] for row in Study("speech", source, columns=named).encode("test")] == [16_000] * 5


def test_several_transcripts_for_one_clip():
    rows = [(write_audio("a.wav", tone(440, 1)), text) for text in sentences(3)]
    stopped("speech", {"test": write_table("m.csv", "path,text", rows)}, "shared_audio")


def test_cues_that_repeat_each_other():
    words = [f"word{letter}" for letter in "abcdefghijklmnopq"]
    rows = [(write_audio("a.wav", tone(440, 12)), 2 * n, 2 * n + 2, " ".join(words[2 * n :][:5])) for n in range(6)]
    stopped("speech", {"test": write_table("m.csv", "path,start,end,text", rows)}, "repeated_cues")


def test_few_transcripts():
    warned("speech", {"test": manifest(["Anna Berg", "Carl Dahl"] * 5)}, "few_transcripts")


def test_as_many_speakers_as_clips():
    warned("speech", manifest(sentences(20), speaker=range(100, 120)), "speakers")
    source = manifest(sentences(20), speaker=range(20))
    assert not any(Study("speech", source, **advised(stopped("speech", source, "speakers"))).column("speaker"))


def test_transcripts_that_are_the_speakers():
    stopped("speech", {"test": manifest(["Anna Berg", "Carl Dahl"] * 5, speaker=[1, 2] * 5)}, "few_transcripts")


@pytest.mark.parametrize(("count", "seconds"), [(10, 0.6), (10, 30), (3, 0.6), (3, 30), (10, 0.05)])
def test_a_whole_corpus_at_a_rate_that_no_language_has(count, seconds):
    texts = [f"{text} and on" for text in sentences(count)]
    stopped("speech", {"test": manifest(texts, [seconds] * count)}, "speech_rate")


def test_single_words_that_were_cut_closely_are_speech():
    study = Study("speech", {"test": manifest(["seven", "three", "stop", "left"], [0.25] * 4)})
    assert (len(study.encode("test")), study.warnings()) == (4, {})


@pytest.mark.parametrize("copy", ["{}_speed1.1", "noisy/{}", "{}-phone"])
def test_altered_copies_on_both_sides(copy):
    names = [(form.format(f"clip{n}"), n) for n in range(20) for form in ("{}", copy)]
    rows = [(write_audio(f"{name}.wav", tone(200 + 9 * at, 1)), f"say {n}") for at, (name, n) in enumerate(names)]
    source = write_table("m.csv", "path,text", rows)
    warning = stopped("speech", source, "augmented_copies", split_by="row")
    assert Study("speech", source, **advised(warning)).warnings() == {}


def test_copies_between_training_and_a_fixed_corpus_leak_nothing():
    def table(file, form, numbers, pitch):
        rows = [(write_audio(f"{form.format(n)}.wav", tone(pitch + 9 * n, 1)), f"say {n}") for n in numbers]
        return write_table(file, "path,text", rows)

    source = {"train": table("a.csv", "clip{}", range(20), 200), "test": table("b.csv", "clip{}", range(20, 30), 200)}
    study = Study("speech", source, always=table("c.csv", "clip{}_speed1.1", range(20), 900), validation_size=2)
    assert "augmented_copies" not in study.warnings()


def test_one_prompt_in_many_voices_is_no_copy():
    names = [(speaker, n) for speaker in range(12) for n in range(15)]
    rows = [(write_audio(f"s{who}/p{n}.wav", tone(440, 0.01)), f"say {n}", who) for who, n in names]
    assert "augmented_copies" not in Study("speech", write_table("m.csv", "path,text,speaker", rows)).warnings()


ANNOTATED = {
    "%HESITATION it(2) ++NOISE++ rains *sighs* .": "it rains.",
    "SIL it rains xxx spn": "it rains",
    ">> MR SMITH: It rains (laughter)": "It rains",
    "Speaker 2: It rains.": "It rains.",
    "- It rains. - Again?": "It rains. Again?",
    "00:12 00:15 it rains": "it rains",
}


@pytest.mark.parametrize(("written", "spoken"), ANNOTATED.items())
def test_annotations_are_named_and_can_be_stripped(written, spoken):
    source = {"test": manifest([written])}
    study = Study("speech", source, **advised(stopped("speech", source, "annotations")))
    assert ([row["text"] for row in study.encode("test")], study.warnings()) == ([spoken], {})


@pytest.mark.parametrize(
    ("written", "spoken"),
    [
        ("OH <COMMA> IT RAINS <EXCLAMATIONPOINT>", "OH, IT RAINS!"),
        ("[cough] it (( rains )) {breath} <unk> now %HESITATION ♪", "it rains now"),
        ("雨<SPK>が<ruby>降<rp>(</rp><rt>ふ</rt><rp>)</rp></ruby>る", "雨 が降る"),
        ("｜東京《とうきょう》の空(そら)", "東京の空"),
        ("下 xia4 雨 yu3 了 le5", "下雨了"),
        ("下(xià)雨(yǔ)", "下雨"),
        ("我有 mp3 和 mp4 的文件", "我有 mp3 和 mp4 的文件"),
        ("*hb <lY Almdrsp >ms", "*hb <lY Almdrsp >ms"),
    ],
)
def test_plain_tags_and_readings_go_by_default(written, spoken):
    source = {"test": manifest([written])}
    texts = Study("speech", source, skip_checks="annotations").column("text")
    assert (texts, spoken_text(written, [])) == ([written], spoken)
    if written != spoken:
        study = Study("speech", source)
        assert study.column("text") == [spoken]
        assert study.facts["notes"] == ["Tags, readings or other annotations were left out of 1 transcript."]


@pytest.mark.parametrize("is_a_table", [True, False])
def test_words_in_brackets_go_only_if_they_are_tags(is_a_table):
    read_out = ["He [Wales] basically lied to us"] * 3 + ["She said [that it] was so"]
    texts = [*read_out, "[kohina] it rains", "it snows [kohina]", "it [loud noise] hails"]
    source = manifest(texts)
    for n, text in enumerate(texts):
        write(f"set/{n}.txt", text)
    if not is_a_table:
        Path(source).unlink()
    assert Study("speech", {"test": "set"}).column("text") == [*read_out, "it rains", "it snows", "it hails"]


def test_words_in_parentheses_that_differ_each_time_were_read_out():
    texts = [f"the town (once called {name}) is small" for name in "abcdefghijkl"]
    assert Study("speech", {"test": manifest(texts)}).column("text") == texts


@pytest.mark.parametrize("text", ["It's 5 < 7,  isn't it?", "C# and 50% of R&D", "a well-known e-mail - at 9:30"])
def test_speech_is_not_stripped(text):
    assert spoken_text(text, list(PATTERNS)) == text


def test_control_tokens_and_unscored_stretches_always_go():
    texts = ["<|en|><|0.00|> It rains.<|1.20|><|1.20|> Again.<|2.5|>", "IGNORE_TIME_SEGMENT_IN_SCORING", "<|nospeech|>"]
    study = Study("speech", {"test": manifest(texts)})
    assert study.column("text") == ["It rains. Again."]
    assert study.audit()["filtered"] == {"marked as not to be scored": 1, "nothing but annotations": 1}


@pytest.mark.parametrize(
    "line", ["word{n}\tNOUN\tB-NP", "word{n} NN B-LOC", "The/DT boat{n}/NN waits/VBZ", "Das BÃ¶tchen {n}"]
)
def test_text_that_is_not_prose(line):
    stopped("text", write_lines("a.txt", (line.format(n=n) for n in range(30))), "annotations")


@pytest.mark.parametrize(
    "line", ["<p>Boat {n} waits.</p>", r"Boat {n} waits.\par", '{{"body": "Boat {n} waits."}}', "{n} boats wait."]
)
def test_markup_may_be_what_a_model_is_to_learn(line):
    warned("text", write_lines("a.txt", (line.format(n=n) for n in range(30))), "annotations")


def test_empty_transcripts_can_be_kept_and_fall_on_both_sides():
    source = manifest([*sentences(20), *[""] * 20])
    write_audio("set/39.wav", np.zeros(1600))
    with pytest.raises(UserError, match="keep_empty_transcripts: true"):
        Study("speech", source)
    study = Study("speech", source, keep_empty_transcripts=True, test_size=15)
    assert all("" in [row["text"] for row in study.encode(part)] for part in ("test", "size_all"))
    assert (study.audit()["kept"], study.warnings()) == (40, {})


@pytest.mark.parametrize("seconds", [0.5, 40])
def test_a_clip_far_from_the_corpuss_rate(seconds):
    texts = varied_sentences(12)
    lengths = [seconds if n == 5 else len(text) / 15 for n, text in enumerate(texts)]
    [example] = warned("speech", {"test": manifest(texts, lengths)}, "speech_rate")["examples"]
    assert example.startswith("5.wav")


def test_transcripts_that_slipped_by_some_rows():
    texts = varied_sentences(62)
    source = {"test": manifest(texts[:60], [len(text) / 15 for text in texts[2:]])}
    assert "belong to other clips" in stopped("speech", source, "speech_rate").message


def test_segments_that_were_cut_in_the_wrong_unit():
    rows = [(write_audio("a.wav", tone(440, 1)), n / 100, (n + 1) / 100, text) for n, text in enumerate(sentences(4))]
    source = {"test": write_table("m.csv", "path,start,end,text", rows)}
    assert "another unit" in stopped("speech", source, "speech_rate").message


@pytest.mark.parametrize(("gain", "what"), [(20, "heavily clipped"), (0.002, "nearly silent")])
def test_extreme_levels(gain, what):
    source = {"test": manifest(sentences(3))}
    write_audio("set/1.wav", np.clip(gain * tone(440, 1), -1, 1))
    assert what in warned("speech", source, "audio_level")["message"]


def cut_off(path):
    Path(write_audio(path, tone(440, 3))).write_bytes(Path(path).read_bytes()[: Path(path).stat().st_size // 2])
    return path


def with_length(path, size):
    content = Path(write_audio(path, tone(440, 3))).read_bytes()
    Path(path).write_bytes(content[:40] + struct.pack("<I", size) + content[44:])
    return path


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: write_audio("x.wav", np.zeros(8000)), "audio is silent"),
        (
            lambda: write_audio("x.flac", np.stack([tone(440), -0.98 * tone(440)], 1)),
            "audio channels cancel each other",
        ),
        (lambda: write_audio("x.wav", 30_000 * tone(440), subtype="FLOAT"), "audio is far beyond full scale"),
        (lambda: cut_off("x.wav"), "audio is shorter than its header says"),
        (lambda: cut_off("x.aiff"), "audio is shorter than its header says"),
        (lambda: cut_off("x.mp3"), "audio is shorter than its header says"),
        (lambda: with_length("x.wav", 32_002), "audio file is longer than its header says"),
    ],
)
@pytest.mark.usefixtures("brief_tones")
def test_damaged_audio_is_dropped_and_counted(make, reason):
    source = {"test": [write_speech("set", 3), write_table("m.csv", "path,text", [(make(), "words")])]}
    study = Study("speech", source)
    assert (len(study.encode("test")), study.audit()["rejected"]) == (3, {reason: 1})
    assert len(Study("speech", source, skip_checks="damaged_audio").encode("test")) == 4
    assert len(decode_file(make()))


def test_unusual_audio_that_is_whole_stays():
    one_sided = write_audio("a.wav", np.stack([tone(440), 0 * tone(440)], 1))
    streamed = with_length("b.wav", 0xFFFF_FFFF)
    source = write_table("m.csv", "path,text", [(one_sided, "a"), (streamed, "b")])
    assert [row["length"] for row in Study("speech", {"test": source}).encode("test")] == [1600, 48_000]
