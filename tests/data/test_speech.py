"""Layouts, segments and decoding. A clip's pitch tells which audio a row really got."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile

from snaketune.data.readers import audio
from snaketune.utils.errors import UserError
from tests.data.builders import Study, pitch, tone, write, write_audio, write_lines, write_speech, write_table

pytestmark = pytest.mark.usefixtures("brief_tones")


def heard(source, **settings):
    rows = Study("speech", {"test": source}, **settings).encode("test")
    return [(row["text"], pitch(row["audio"]), row["length"]) for row in rows]


def write_scale(path, rate=16_000):
    """A second each of 300, 500 and 700 Hz."""
    return write_audio(path, np.concatenate([tone(hertz, 1, rate) for hertz in (300, 500, 700)]), rate)


SCALE = [("low", 300, 16_000), ("high", 700, 8_000)]


@pytest.mark.parametrize(
    ("name", "rate", "channels"),
    [
        ("a.wav", 8_000, 1),
        ("a.flac", 96_000, 6),
        ("a.mp3", 32_000, 1),
        ("a.mp3", 44_100, 2),
        ("a.ogg", 48_000, 2),
    ],
)
def test_a_tone_stays_itself(name, rate, channels):
    samples = audio.decode_file(write_audio(name, np.tile(tone(440, 1, rate)[:, None], channels), rate))
    assert (pitch(samples), len(samples)) == (440, 16_000)
    assert samples.std() == pytest.approx(32768 * 0.5 / np.sqrt(2), rel=0.06)


@pytest.mark.parametrize(("name", "codec"), [("a.webm", "libopus"), ("a.m4a", "aac")])
def test_containers(name, codec):
    av = pytest.importorskip("av")
    with av.open(name, "w") as container:
        stream = container.add_stream(codec, rate=48_000, layout="stereo")
        planes = np.stack([tone(440, 1, 48_000)] * 2).astype(np.float32)
        frame = av.AudioFrame.from_ndarray(planes, format="fltp", layout="stereo")
        frame.sample_rate, frame.pts = 48_000, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    samples = audio.decode_file(name)
    assert pitch(samples) == 440
    assert len(samples) == pytest.approx(16_000, abs=400)


def test_16_khz_samples_are_kept_exactly():
    samples = np.random.default_rng(0).integers(-32768, 32768, 5000, dtype=np.int16)
    assert np.array_equal(audio.decode_file(write_audio("a.flac", samples)), samples)


def test_an_mp3_read_in_blocks_has_no_clicks(monkeypatch):
    expected = soundfile.read(write_scale("a.mp3"))[0] * 32768
    monkeypatch.setattr(audio, "_BLOCK_FRAMES", 5000)
    assert np.abs(audio.decode_file("a.mp3") - expected).max() <= 1


@pytest.mark.parametrize("content", ["", "not audio", "\x1aE\xdf\xa3", "\0\0\0 ftypM4A "])
def test_unreadable_audio_is_a_user_error(content):
    Path("a.mp3").write_bytes(content.encode("latin-1"))
    with pytest.raises(UserError, match=r"a\.mp3: unreadable audio"):
        audio.decode_file("a.mp3")


def test_an_overlong_clip_is_refused_from_a_corpus_but_can_be_transcribed():
    path = write_audio("a.wav", np.zeros(36_010), 10)
    [refusal] = audio.decode_segments(str(path), [audio.Segment()])
    assert refusal.args[0] == "audio longer than 3,600 s"
    assert len(audio.decode_file(path)) == 3601 * 16_000


@pytest.mark.parametrize(("name", "rate"), [("a.wav", 44_100), ("a.flac", 16_000), ("a.mp3", 48_000)])
def test_start_and_end_columns(name, rate):
    write_scale(name, rate)
    assert heard(write("m.csv", f"file;start;end;text\n{name};0;1;low\n{name};0:00:02,25;2,75;high\n")) == SCALE


def test_a_compressed_recording_is_decoded_once_for_all_its_segments(monkeypatch):
    rows = [(write_scale(name), start, start + 1, "a") for start in range(3) for name in ("a.ogg", "b.ogg")]
    calls, convert = [], audio._to_samples
    monkeypatch.setattr(audio, "_to_samples", lambda *arguments: calls.append(1) or convert(*arguments))
    assert len(heard(write_table("m.csv", "path,start,end,text", rows))) == 6
    assert len(calls) == 2 + 2  # One that is all in the test set is also read once whole, for long_form_wer.


def test_channels():
    write_audio("call.wav", np.stack([tone(300), tone(700)], axis=1))
    rows = [("call.wav", channel, channel) for channel in ("0", "B", "2")]
    assert heard(write_table("m.csv", "path,channel,text", rows)) == [("0", 300, 1600), ("B", 700, 1600)]


def test_segments_outside_their_recording_are_rejected():
    rows = [(write_scale("a.wav"), *times, "a") for times in [(0, 1), (5, 6), (0, 1000), (2, 1), ("x", 1), ("", 1)]]
    study = Study("speech", {"test": write_table("m.csv", "path,start,end,text", rows)}, max_broken_share=1)
    assert [row["id"] for row in study.encode("test")] == ["a.wav@0.000-1.000"]
    assert study.audit()["rejected"]["segment lies outside its recording"] == 2


def test_nemo_offsets():
    rows = [{"text": "low", "offset": 0, "duration": 1}, {"text": "high", "offset": 2.25, "duration": 0.5}]
    lines = (json.dumps({"audio_filepath": write_scale("a.wav"), **row}) for row in rows)
    assert heard(write_lines("manifest.json", lines)) == SCALE


def test_kaldi_segments():
    write_lines("data/x/wav.scp", [f"r {write_scale('wav/a b.wav')}"])
    write_lines("data/x/segments", ["u1 r 0 1", "u2 r 2.5 -1"])
    write_lines("data/x/text", ["u1 low", "u2 high"])
    assert heard("data/x") == SCALE


def test_a_command_in_wav_scp_is_never_run():
    write_lines("kaldi/wav.scp", ["u1 touch ran |"])
    write_lines("kaldi/text", ["u1 low"])
    with pytest.raises(UserError, match="never run"):
        Study("speech", "kaldi")
    assert not Path("ran").exists()


SRT = "1\r\n00:00:00,000 --> 00:00:01,000\r\n<i>low</i>\r\n2\r\n00:00:02,250 --> 00:00:02,750\r\nhigh\r\n"
VTT = "WEBVTT\n\nNOTE a\n\n00:00.000 --> 00:01.000 align:start\n<v A>low\n\nx\n00:02.250 --> 00:02.750\nhigh\n"


@pytest.mark.parametrize("source", ["talks", "talks/*.mp3", "talks/*", "talks/a.mp3"])
@pytest.mark.parametrize(("name", "content"), [("a.srt", SRT), ("a.en.vtt", VTT)], ids=["srt", "vtt"])
def test_subtitles(source, name, content):
    write_scale("talks/a.mp3")
    write(f"talks/{name}", content)
    assert heard(source) == SCALE


@pytest.mark.parametrize("source", ["set", "set/*", "set/*.wav"])
def test_a_text_file_beside_each_clip(source):
    write_audio("set/a.wav", tone(300))
    write("set/a.txt", "low,\nand so on\n")
    assert heard(source) == [("low, and so on", 300, 1600)]


def test_vivos():
    for split, speaker in (("train", "VIVOSSPK01"), ("test", "VIVOSDEV01")):
        for number in range(3):
            write_audio(f"vivos/{split}/waves/{speaker}/{speaker}_R{number}.wav", tone(440))
        write_lines(f"vivos/{split}/prompts.txt", (f"{speaker}_R{n} XIN CHÀO {n}" for n in range(3)))
        write_lines(f"vivos/{split}/genders.txt", [f"{speaker} f"])
    study = Study("speech", "vivos")
    assert (study.facts["read"], study.column("speaker", "test")) == (6, ["VIVOSDEV01"] * 3)


@pytest.mark.parametrize("kind", ["parquet", "save_to_disk"])
def test_embedded_audio(kind):
    clips = [{"bytes": Path(write_audio("a.flac", tone(hertz))).read_bytes(), "path": None} for hertz in (300, 700)]
    table = pa.table({"audio": clips, "path": ["/gone/a.flac"] * 2, "sentence": ["low", "high"]})
    Path("set").mkdir()
    if kind == "parquet":
        pq.write_table(table, "set/rows.parquet")
    else:
        import datasets

        datasets.DatasetDict({"test": datasets.Dataset(table)}).save_to_disk("set")
    assert heard("set") == [("low", 300, 1600), ("high", 700, 1600)]


def test_common_voice_split_tables_win_over_validated():
    header = "client_id\tpath\tsentence\tup_votes"
    rows = [f's{n}\t{Path(write_audio(f"cv/clips/{n}.mp3", tone(440))).name}\t"Say {n}\t2' for n in range(6)]
    for name, chosen in {
        "validated": rows,
        "train": rows[:4],
        "dev": [],
        "test": rows[4:],
        "other": rows,
    }.items():
        write_lines(f"cv/{name}.tsv", [header, *chosen])
    study = Study("speech", "cv")
    assert (study.facts["read"], study.facts["carved"]) == (6, ["validation"])
    assert study.column("text", "test") == ['"Say 4', '"Say 5']
    Path("cv/train.tsv").unlink()
    assert Study("speech", "cv").audit()["filtered"] == {"also in validation or a test set": 2}


def test_a_folder_with_other_tables_says_what_it_passed_over():
    write_speech("set", 10)
    write_table("set/speakers.csv", "name,age", [("a", 3)])
    assert "speakers.csv" in Study("speech", "set").facts["notes"][0]


def test_tables_beside_a_metadata_file_are_read():
    rows = [(write_audio(f"set/{n}.wav", tone(200 + n)).removeprefix("set/"), f"say {n}") for n in range(6)]
    tables = {"metadata": rows, "metadata_train": rows[:3], "metadata_val": rows[3:4], "metadata.test": rows[4:]}
    for name, chosen in tables.items():
        write_table(f"set/{name}.csv", "file_name,text", chosen)
    study = Study("speech", "set")
    assert (study.sizes["train"], study.column("text", "validation")) == (3, ["say 3"])
    assert (study.column("text", "test"), study.audit()["read"]) == (["say 4", "say 5"], 12)


def test_subtitles_in_several_languages_need_a_choice():
    write_scale("talks/a.mp3")
    write("talks/a.de.vtt", VTT.replace("low", "tief"))
    write("talks/a.en.vtt", VTT)
    with pytest.raises(UserError, match=r"several subtitles: a\.de\.vtt, a\.en\.vtt"):
        heard("talks")
    assert heard("talks/*.en.vtt") == SCALE


def test_an_empty_or_garbled_transcript_file_is_one_rejected_row():
    for name, content in {"a": b"fine", "b": b"", "c": "grün".encode("cp1252")}.items():
        Path(write_audio(f"set/{name}.wav", tone(440))).with_suffix(".txt").write_bytes(content)
    audit = Study("speech", {"test": "set"}, max_broken_share=1).audit()
    assert (audit["read"], audit["rejected"]) == (3, {"no transcript": 1, "transcript cannot be read as UTF-8 text": 1})


def test_columns_that_mean_something_else_can_be_ignored():
    rows = [(write_audio(f"{hertz}.wav", tone(hertz)), "News", 60, 61, "a") for hertz in (300, 700)]
    source = write_table("m.csv", "path,channel,start,end,text", rows)
    with pytest.raises(UserError, match='channel: ""'):
        heard(source)
    assert heard(source, columns={"channel": "", "start": "", "end": ""}) == [("a", 300, 1600), ("a", 700, 1600)]


@pytest.mark.parametrize("source", ["~/lists", "~/lists/*.csv", "~\\lists\\m.csv"])
def test_paths_from_the_home_folder(source, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    write_audio(f"{tmp_path}/home/far/a.wav", tone(300))
    write_table(f"{tmp_path}/home/lists/m.csv", "path,text", [("~/far/a.wav", "low")])
    assert heard(source) == [("low", 300, 1600)]
