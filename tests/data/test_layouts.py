"""Corpora laid out as they are published give the right rows, or a message that says what to do."""

import bz2
import json
import lzma
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from snaketune.data.readers import json_lines
from snaketune.utils.errors import UserError
from tests.data.builders import (
    Study,
    advised,
    pitch,
    problem_of,
    sentences,
    tone,
    write,
    write_audio,
    write_lines,
    write_table,
)

pytestmark = pytest.mark.usefixtures("brief_tones")

TEXTS = ["A fox crossed the yard.", "Nobody saw it go.", "The hens kept quiet.", "Then it began to snow."]


def clips(folder=".", count=4):
    return [Path(write_audio(f"{folder}/u{number}.wav", tone(300 + 100 * number))).stem for number in range(count)]


def heard(source, **settings):
    rows = Study("speech", {"test": source}, **settings).encode("test")
    return [(row["text"], pitch(row["audio"])) for row in rows]


HEARD = list(zip(TEXTS, (300, 400, 500, 600), strict=True))


def recording(path="talk.wav"):
    return write_audio(path, np.concatenate([tone(hertz, 1) for _, hertz in HEARD]))


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("index.tsv", "{id}\t{text}"),
        ("transcripts.txt", "{id}\t{text}"),
        ("all.tsv", "{id}\t9f{odd}c\t{text}"),
        ("rows.tsv", "12\t{id}.wav\t{text}\t{lower}\t{spelt}\t1600\tFEMALE"),
        ("voice.list", "{id}.wav|Mary Ann|EN|{text}"),
        ("m.csv", "{text};{id}"),
        ("m.csv", "{text}|{id}"),
        ("m.csv", "voice{odd}|{id}.wav|{text}"),
        ("m.csv", "{id}.wav,0.1,{text}"),
        ("m.csv", "{id}.wav|{text}|Voice No. {odd}"),
        ("m.csv", "{id}.wav|{text}|{hash}"),
        ("m.csv", "{id}.wav|{text}|The Right Honourable Member {odd}"),
    ],
)
@pytest.mark.parametrize("is_named", [True, False])
def test_tables_without_a_header(name, line, is_named):
    cells = [
        {"id": clip, "text": text, "lower": text.lower(), "spelt": " ".join(text), "odd": n % 2, "hash": f"{n}e" * 32}
        for n, (clip, text) in enumerate(zip(clips("set/audio"), TEXTS, strict=True))
    ]
    path = write_lines(f"set/{name}", (line.format(**row) for row in cells))
    assert heard(path if is_named else "set") == HEARD


def test_a_table_without_a_header_gives_way_to_a_manifest():
    names = clips("set")
    write_table("set/manifest.csv", "id,text", zip(names, TEXTS, strict=True))
    write_lines("set/french.tsv", (f"{name}\tUn renard passe {name}" for name in names))
    assert heard("set") == HEARD


@pytest.mark.parametrize(
    ("first", "line"),
    [
        ([], "{0}.wav,Well then {0}, let us go to {0}"),
        ([], "{0}.wav,Yes{0},we go to {0}"),
        (["Nr\tSatz"], "{0}\tWe go to {0}"),
    ],
)
def test_a_table_that_cannot_be_guessed_is_refused(first, line):
    with pytest.raises(UserError, match="header line"):
        heard(write_lines("m.csv", [*first, *map(line.format, clips())]))


def test_columns_by_number():
    rows = zip(clips(), TEXTS, strict=True)
    source = write_lines("m.tsv", (f"{clip}\tCe que dit le clip {clip} ici\t{text}\tme" for clip, text in rows))
    assert problem_of("speech", {"test": source}).setting == "data.columns: {text: 3}"
    assert heard(source, columns={"text": 3}) == HEARD
    study = Study("speech", {"test": source}, columns={"audio": 1, "text": 3, "speaker": 4})
    assert (study.column("text"), study.column("speaker")) == (TEXTS, ["me"] * 4)


def test_the_advice_for_text_without_a_header_loses_no_row():
    texts = [f"{text} And so it went on." for text in TEXTS]
    source = {"test": write_lines("a.tsv", (f"{number}\t{text}" for number, text in enumerate(texts)))}
    with pytest.raises(UserError, match=r"no header line.*\{text: 2\}"):
        Study("text", source)
    assert Study("text", source, columns={"text": 2}).column("text") == texts


@pytest.mark.parametrize(
    ("header", "unit"),
    [
        ("beginTime,endTime", 1),
        ("start,stop", 1),
        ("from,to", 1),
        ("onset,offset", 1),
        ("tmin,tmax", 1),
        ("Start (ms),End (ms)", 1000),
        ("Begin Time - ss.msec,End Time - ss.msec", 1),
    ],
)
def test_times_under_other_names(header, unit):
    rows = [(recording(), n * unit, (n + 1) * unit, text) for n, text in enumerate(TEXTS)]
    assert heard(write_table("m.csv", f"path,{header},text", rows)) == HEARD


def test_times_of_clips_that_are_already_cut_are_not_applied():
    rows = [(f"{clip}.wav", 60, 61, text) for clip, text in zip(clips(), TEXTS, strict=True)]
    source = write_table("m.csv", "path,begin,stop,text", rows)
    assert heard(source) == HEARD
    assert Study("speech", {"test": source}).audit()["unused"]["columns"] == ["begin", "stop"]
    source = write_table("m.csv", "path,begin_time,end_time,text", rows)
    assert heard(source, **advised(problem_of("speech", {"test": source}))) == HEARD


def test_nested_json():
    rows = [
        {"task": {"audio": {"path": recording(), "begin": n}}, "dur": 1, "labels": [{"value": {"text": [text]}}]}
        for n, text in enumerate(TEXTS)
    ]
    assert heard(write("export.json", json.dumps(rows))) == HEARD


def test_two_nested_texts_need_a_choice():
    rows = [
        {"audio": f"{clip}.wav", "model": {"text": "a guess"}, "person": {"text": text}}
        for clip, text in zip(clips(), TEXTS, strict=True)
    ]
    source = write_lines("a.jsonl", map(json.dumps, rows))
    with pytest.raises(UserError, match=r"model\.text or person\.text could be the text"):
        heard(source)
    assert heard(source, columns={"text": "person.text"}) == HEARD


def test_a_json_list_on_one_line_may_be_longer_than_a_row(monkeypatch):
    monkeypatch.setattr("snaketune.data.readers.lines.MAX_ROW_LENGTH", 100)
    monkeypatch.setattr("snaketune.data.readers.lines._BLOCK_CHARACTERS", 10)
    monkeypatch.setattr(json_lines, "MAX_ROW_LENGTH", 100)
    monkeypatch.setattr(json_lines, "_READ_AHEAD", 7)
    texts = [f'{text} ], {{"' for text in sentences(50)]
    assert Study("text", write("a.json", json.dumps([{"text": text} for text in texts]))).column("text") == texts
    with pytest.raises(UserError, match="has a row of over"):
        Study("text", write("a.json", json.dumps([{"text": "a" * 1000}])))


@pytest.mark.parametrize("lost", [1, 9, 300])
def test_a_json_list_that_is_cut_off_is_named(lost):
    write_lines("set/a.txt", sentences(20))
    write("set/b.json", json.dumps([{"text": text} for text in sentences(20, 20)])[:-lost])
    with pytest.raises(UserError, match=r"b\.json is cut off or damaged after row"):
        Study("text", "set")


def test_compressed_shards():
    shards = ["".join(f'{{"text": "{text}"}}\n' for text in sentences(10, 10 * n)).encode() for n in range(4)]
    write("set/0.jsonl", shards[0].decode())
    Path("set/0.jsonl.xz").write_bytes(lzma.compress(shards[0]))
    Path("set/1.jsonl.bz2").write_bytes(bz2.compress(shards[1]))
    Path("set/2.jsonl.xz").write_bytes(lzma.compress(shards[2]))
    Path("set/3.jsonl.zst").write_bytes(pa.compress(shards[3], "zstd", asbytes=True))
    study = Study("text", "set")
    assert (study.column("text"), study.warnings()) == (sentences(40), {})


@pytest.mark.parametrize("source", ["bank", "bank/a.conllu"])
def test_conllu(source):
    tokens = ["1\tVa\t_", "2-3\tal\t_", "2\ta\t_", "3\tel\t_", "4\trío\tSpaceAfter=No", "4.1\tya\t_", "5\t.\t_"]
    write_lines("bank/a.conllu", ["# text = ¡Hola!", "# text_en = Hello!", "1\t¡\t_", "", "# sent_id = 2", *tokens])
    assert Study("text", {"test": source}).column("text") == ["¡Hola!", "Va al río."]


def test_a_word_processors_file_is_refused():
    with pytest.raises(UserError, match="format that is not read"):
        Study("text", write("a.rtf", r"{\rtf1 Hello\par}"))


@pytest.mark.parametrize("folder", ["set/recordings", "set/media/16k"])
def test_clips_in_a_folder_of_any_name(folder):
    rows = zip((f"{clip}.wav" for clip in clips(folder)), TEXTS, strict=True)
    assert heard(write_table("set/m.csv", "path,text", rows)) == HEARD


def test_a_namesake_elsewhere_does_not_stand_in_for_a_lost_clip():
    clips("set/old")
    rows = zip((f"{clip}.wav" for clip in clips("set")), TEXTS, strict=True)
    Path("set/u0.wav").unlink()
    assert heard(write_table("set/m.csv", "path,text", rows)) == HEARD[1:]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["list_train", "list_eval"], {"test": "list_eval"}),
        (["train", "eval", "test"], {"validation": "eval", "test": "test"}),
        (["trainset", "devset", "held-out"], {"validation": "devset", "test": "held-out"}),
    ],
)
def test_other_names_for_held_out_files(names, expected):
    for name in names:
        write_lines(f"set/{name}.txt", (f"{name} {text}" for text in sentences(20)))
    study = Study("text", "set")
    for part, name in expected.items():
        assert study.column("text", part) == [f"{name} {text}" for text in sentences(20)]


@pytest.mark.parametrize("suffix", ["vtt", "srt"])
def test_rolling_captions_give_each_line_once(suffix):
    recording("talks/a.wav")
    cues = []
    for n, text in enumerate(TEXTS):
        cues.append(f"00:00:0{n}.000 --> 00:00:0{n}.990\n{TEXTS[n - 1] if n else ' '}\n{text}\n")
        cues.append(f"00:00:0{n}.990 --> 00:00:0{n + 1}.000\n{text}\n \n")
    write_lines(f"talks/a.{suffix}", cues)
    assert [(text, round(hertz, -2)) for text, hertz in heard("talks")] == HEARD


def test_a_chorus_is_not_rolling():
    recording("talks/a.wav")
    write_lines("talks/a.srt", (f"{n}\n00:00:0{n},000 --> 00:00:0{n + 1},000\nla la\nlo lo\n" for n in range(4)))
    assert [text for text, _ in heard("talks")] == ["la la lo lo"] * 4


def test_sample_numbers_go_and_spoken_numbers_stay():
    for clip, text in zip(clips("set", 2), ("0 1600 she had it", "0 800 is free to call"), strict=True):
        write(f"set/{clip}.TXT", text)
    assert heard("set") == [("she had it", 300), ("0 800 is free to call", 400)]


def test_the_speaker_of_ids_with_underscores():
    for speaker in ("7", "8"):
        names = [f"{speaker}_1_{number}" for number in range(3)]
        write_lines(f"set/{speaker}/{speaker}_1.trans.txt", (f"{name} say {name}" for name in names))
        for name in names:
            write_audio(f"set/{speaker}/{name}.flac", tone(440))
    assert Study("speech", "set").column("speaker") == list("777888")


@pytest.mark.parametrize(("prefix", "has_utt2uniq"), [("sp0.9-", False), ("hall-", True)])
def test_kaldis_copies_stay_with_their_originals(prefix, has_utt2uniq):
    rows = [(f"{copy}u{n}", f"{copy}s{n}", f"u{n}") for n in range(15) for copy in ("", prefix)]
    write_lines("k/wav.scp", (f"{name} {write_audio(f'{name}.wav', tone(440))}" for name, *_ in rows))
    write_lines("k/text", (f"{name} say {original}" for name, _, original in rows))
    write_lines("k/utt2spk", (f"{name} {speaker}" for name, speaker, _ in rows))
    if has_utt2uniq:
        write_lines("k/utt2uniq", (f"{name} {original}" for name, _, original in rows))
    audit = Study("speech", "k").audit()
    assert (audit["split_by"], audit["overlap"]["sentences"], audit["warnings"]) == ("speaker", 0, [])
