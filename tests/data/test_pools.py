"""What a size takes, what it costs, and what is sampled from it."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from snaketune.config.sweep import Point
from snaketune.data.prepare.sample import sample
from snaketune.data.readers import audio
from snaketune.store.rows import Rows
from snaketune.utils.errors import UserError
from snaketune.workflow.params import SampleParams
from tests.data.builders import (
    PATHS,
    Study,
    read_sheet,
    sentences,
    tone,
    write,
    write_audio,
    write_speech,
    write_table,
)
from tests.tiny import experiment

pytestmark = pytest.mark.usefixtures("brief_tones")


def ids(rows):
    return {row["id"] for row in rows}


def sample_job(share, seed=0, size="all"):
    return SampleParams(
        experiment=PATHS.name, version=1, point=Point(dataset_size=size, percent_sample=share, seed=seed)
    )


def sampled(*point):
    sample(params := sample_job(*point))
    return [row["id"] for row in read_sheet(PATHS.point(params.point).sample_ids)]


def test_a_pool_costs_as_many_decodes_as_it_has_clips(monkeypatch):
    study = Study("speech", write_speech("set", 60))
    study.encode("size_1")
    calls, decode = [], audio.decode_segments
    monkeypatch.setattr(audio, "decode_segments", lambda *arguments: calls.append(1) or decode(*arguments))
    assert ids(study.encode("size_10")) == set(study.column("id", "train")[:10])
    assert len(calls) == 10


def test_hours():
    study = Study("speech", write_speech("set", 60, seconds=0.5))
    assert ids(study.encode("size_0.001h")) == set(study.column("id", "train")[:8])  # 3.6 s
    assert study.audit()["splits"]["train"]["hours"] == pytest.approx(study.sizes["train"] / 7200, abs=1e-6)
    with pytest.raises(UserError, match=f"only 0.00[67] hours in {study.sizes['train']} usable"):
        study.encode("size_1h")


def test_minutes_and_tokens_take_the_fewest_rows_that_reach_them(project):
    study = Study("speech", write_speech("set", 60, seconds=0.5))
    assert ids(study.encode("size_0.06min")) == set(study.column("id", "train")[:8])

    prepared = project.prepare(experiment("causal_lm", dataset_size=["0.2k tokens", "all"]), "text")
    some, every = (Rows(prepared.paths.rows(part)).column("length") for part in ("size_200tokens", "size_all"))
    assert 200 <= some.sum() < 200 + some.max()
    with pytest.raises(UserError, match=f"only {every.sum():,} tokens in {len(every)} usable"):
        project.prepare(experiment("causal_lm", dataset_size="2M tokens"), "large")


def test_broken_and_copied_clips_are_replaced_and_counted_once():
    study = Study("speech", write_speech("set", 60))
    order, files = study.column("id", "train"), study.column("audio", "train")
    write(files[0], "not audio")
    shutil.copy(files[1], files[2])
    shutil.copy(study.column("audio", "test")[0], files[3])
    assert ids(study.encode("size_5")) == {order[1], *order[4:8]}
    assert ids(study.encode("size_all")) == {order[1], *order[4:]}
    audit = study.audit()
    assert audit["rejected"] == {"unreadable audio": 1}
    assert audit["filtered"] == {"duplicate audio": 1, "same audio in validation or a test set": 1}
    assert {(row["id"], row["stage"]) for row in read_sheet(PATHS.rejected)} == {
        (order[n], "encode") for n in (0, 2, 3)
    }
    with pytest.raises(UserError, match=f"only {len(order) - 3} usable training rows"):
        study.encode(f"size_{len(order)}")
    with pytest.raises(UserError, match=f"only {len(order)} training rows"):
        study.encode("size_1000")


def test_one_broken_clip_never_stops_a_run_but_many_do():
    manifest = write_speech("set", 6)
    Path("set/0.wav").unlink()
    assert Study("speech", manifest).audit()["rejected"] == {"audio file not found": 1}
    Path("set/1.wav").unlink()
    with pytest.raises(UserError, match=r"2 of 6 rows are broken.*audio file not found.*0\.wav"):
        Study("speech", manifest)
    study = Study("speech", write_speech("set", 40))
    for file in study.column("audio", "train")[:10]:
        write(file, "not audio")
    with pytest.raises(UserError, match="unreadable audio"):
        study.encode("size_all")


def test_filters_apply_to_training_only():
    clips = [(0.1, "a b"), (0.5, "a b"), (0.9, "a b"), (0.5, "a"), (0.5, "a b c")]
    source = {}
    for offset, part in enumerate(("train", "validation", "test")):
        rows = [
            (write_audio(f"{part}{n}.wav", tone(200 + 100 * offset + n, seconds)), text)
            for n, (seconds, text) in enumerate(clips)
        ]
        source[part] = write_table(f"{part}.csv", "path,text", rows)
    study = Study("speech", source, min_seconds=0.2, max_seconds=0.5, min_words=2, max_words=2)
    assert ids(study.encode("size_all")) == {"train1.wav"}
    audit = study.audit()
    assert (len(audit["filtered"]), audit["rejected"], audit["kept"]) == (4, {}, 11)
    assert audit["splits"]["test"]["lengths"] == {
        "unit": "seconds",
        "min": 0.1,
        "median": 0.5,
        "p95": 0.82,
        "max": 0.9,
    }


def test_the_digest_follows_audio_and_text_and_the_key_does_not():
    write_audio("a.wav", tone(300))

    def row(text):
        return Study("speech", {"test": write_table("m.csv", "path,text", [("a.wav", text)])}).encode("test")[0]

    rows = [row("a"), row("b")]
    write_audio("a.wav", tone(400))
    rows.append(row("a"))
    assert (len({row["key"] for row in rows}), len({row["digest"] for row in rows})) == (1, 3)


def test_samples_nest_and_ignore_file_order():
    rows = list(enumerate(sentences(200)))
    pool = Study("text", write_table("a.csv", "id,text", rows)).encode("size_100")
    small, large = sampled("0.29", 0, "100"), sampled("1", 0, "100")
    assert (len(small), small) == (29, large[:29])
    positions = np.load(PATHS.point_at("100", "29", "0").sample_rows)
    assert [pool[position]["id"] for position in positions] == small
    assert set(sampled("0.29", 1, "100")) != set(small)
    Study("text", write_table("a.csv", "id,text", rows[::-1])).encode("size_100")
    assert sampled("0.29", 0, "100") == small
    with pytest.raises(UserError, match="no row at all"):
        sampled("0.001", 0, "100")


def test_ids_are_no_formulas_in_a_spreadsheet():
    rows = [(f"={n}+1", text) for n, text in enumerate([*sentences(30), "sentence number 0"])]
    study = Study("text", write_table("a.csv", "id,text", rows))
    study.encode("size_all")
    study.audit()
    assert read_sheet(PATHS.rejected)[0]["id"] == "'=30+1"
    assert all(name.startswith("'=") for name in sampled("1"))


def test_a_rerun_gives_the_same_bytes():
    def run():
        Study("speech", "set").encode("size_10")
        return {path: path.read_bytes() for path in PATHS.data.rglob("*") if path.is_file()}

    write_speech("set", 30)
    first = run()
    assert run() == first


def test_validation_gives_way_to_test_audio_under_another_name():
    tones = {hertz: np.rint(tone(hertz, hertz / 3000) * 32767).astype(np.int16) for hertz in (300, 400, 500, 600)}
    test = [(write_audio(f"t{hertz}.wav", tones[hertz]), f"tone {hertz}") for hertz in (300, 400, 500)]
    validation = [
        (shutil.copy("t300.wav", "copy.wav"), "written anew"),
        (write_audio("converted.flac", tones[400]), "Tone 400."),
        (write_audio("other_voice.wav", tones[600]), "tone 500"),
    ]
    source = {
        name: write_table(f"{name}.csv", "path,text", rows)
        for name, rows in (("test", test), ("validation", validation))
    }
    study = Study("speech", source)
    assert ids(study.encode("validation")) == {"other_voice.wav"}
    assert len(study.encode("test")) == 3
    assert study.audit()["filtered"] == {"same audio in a test set": 2}


def test_a_given_test_set_that_is_all_broken_is_not_replaced():
    test = write_table("test.csv", "path,text", [("gone/a.wav", "a"), ("gone/b.wav", "b")])
    with pytest.raises(UserError, match=r"None of the 2 test rows is usable.*audio file not found"):
        Study("speech", {"train": write_speech("set", 30), "test": test})
