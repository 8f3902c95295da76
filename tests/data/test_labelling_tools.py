"""What Label Studio, ELAN, Praat, Audacity and subtitle editors write."""

import json

import numpy as np
import pytest
from pympi.Elan import Eaf

from snaketune.utils.errors import UserError
from tests.data.builders import PATHS, Study, pitch, problem_of, tone, write, write_audio, write_lines, write_table

TEXTS = ['He said "stop".', "Nobody saw it go.", "Schön ist es."]
HEARD = list(zip(TEXTS, (300, 400, 500), strict=True))
SPANS = [(2 * n, 2 * n + 2, text) for n, text in enumerate(TEXTS)]


def recording(path="set/talk.wav"):
    return write_audio(path, np.concatenate([tone(hertz, 2) for _, hertz in HEARD]))


def heard(source="set", **settings):
    rows = Study("speech", {"test": source}, **settings).encode("test")
    assert {row["length"] for row in rows} == {32_000}
    return [(row["text"], pitch(row["audio"])) for row in rows]


def praat(tiers):
    lines = ['File type = "ooTextFile"', 'Object class = "TextGrid"', "", 0, 7, "<exists>", len(tiers)]
    for name, spans in tiers.items():
        lines += ['"IntervalTier"', f'"{name}"', 0, 7, len(spans) + 1]
        for start, end, text in [*spans, (6, 7, "")]:
            lines += [start, end, '"{}"'.format(text.replace('"', '""'))]
    with open("set/talk.TextGrid", "w", encoding="utf-16") as file:  # noqa: PTH123
        file.writelines(f"{line}\n" for line in lines)


def elan(tiers):
    document = Eaf()
    for name, spans in tiers.items():
        document.add_tier(name, part=name.partition("@")[2] or None)
        for start, end, text in spans:
            document.add_annotation(name, 1000 * start, 1000 * end, text)
    document.to_file("set/talk.eaf")


@pytest.mark.parametrize("save", [praat, elan])
def test_of_several_tiers_the_user_names_one(save):
    recording()
    save({"spoken": SPANS, "French": [(0, 2, "Il a dit stop.")]})
    with pytest.raises(UserError, match=r"text in spoken, French.*data\.tier: \[spoken\]"):
        heard()
    assert heard(tier="spoken") == HEARD
    assert Study("speech", {"test": "set"}, tier="spoken").audit()["unused"]["tiers"] == ["French"]


@pytest.mark.parametrize("save", [praat, elan])
def test_one_tier_needs_no_setting(save):
    recording()
    save({"spoken": SPANS, "empty": []})
    assert heard() == HEARD


def test_a_tier_for_each_speaker():
    recording()
    elan({"text@Ann": SPANS[:2], "text@Bo": SPANS[2:], "gloss@Bo": [(4, 6, "nice")]})
    assert Study("speech", {"test": "set"}, tier="text").column("speaker") == ["Ann", "Ann", "Bo"]


@pytest.mark.parametrize("suffix", ["eaf", "TextGrid"])
def test_a_damaged_file_of_tiers(suffix):
    recording()
    write(f"set/talk.{suffix}", "<ANNOTATION")
    with pytest.raises(UserError, match=f"talk.{suffix} cannot be read"):
        heard()


def test_audacitys_labels():
    recording()
    write_lines("set/talk.txt", (f"{a:.6f}\t{b:.6f}\t{text}\r\n\\\t100.0\t900.0" for a, b, text in SPANS))
    assert heard() == HEARD


def test_transcripts_in_a_folder_of_their_own():
    for n, (text, hertz) in enumerate(HEARD):
        for speaker in ("p1", "p2"):
            write_audio(f"set/wav/{speaker}/{speaker}_{n}.wav", tone(hertz + (speaker == "p2"), 2))
            write(f"set/txt/{speaker}/{speaker}_{n}.txt", text)
    assert heard() == HEARD * 2
    assert Study("speech", {"test": "set"}).column("speaker") == ["p1"] * 3 + ["p2"] * 3
    write("set/translation/p1/p1_0.txt", "Il a dit stop.")
    with pytest.raises(UserError, match="not clear which"):
        heard()


def result(name, text=None, **value):
    value |= {} if text is None else {"text": [text]}
    return {"id": f"r{value.get('start')}", "from_name": name, "value": value}


def export(*tasks):
    return write("set/export.json", json.dumps([{"id": n, **task} for n, task in enumerate(tasks)]))


def test_label_studios_regions():
    recording()
    results = [result("kind", start=a, end=b, labels=["Speech"]) for a, b, _ in SPANS]
    results += [result("words", text, start=a, end=b) for a, b, text in SPANS]
    task = {"data": {"file": "/data/local-files/?d=talk.wav"}, "annotations": [{"result": results}]}
    assert heard(export(task)) == HEARD
    assert PATHS.recordings("test").exists()
    results.pop()
    assert heard(export(task)) == HEARD[:2]
    assert not PATHS.recordings("test").exists()


def test_label_studios_annotation_counts_and_never_its_draft():
    tasks = [
        {
            "data": {"audio": f"/data/upload/3/{n}.wav", "text": "a draft"},
            "predictions": [{"result": [result("words", "a guess")]}],
            "annotations": [
                {"completed_by": 1, "was_cancelled": True, "result": [result("words", "skipped")]},
                {"completed_by": 2, "result": [result("words", text), result("stars", rating=4)]},
            ],
        }
        for n, (text, hertz) in enumerate(HEARD)
        if write_audio(f"set/{n}.wav", tone(hertz, 2))
    ]
    waiting = [tasks[0] | {"annotations": []}] * 5
    assert heard(export(*tasks, *waiting)) == HEARD
    tasks[1]["annotations"].append({"completed_by": 5, "result": [result("words", "Nobody saw.")]})
    with pytest.raises(UserError, match=r"task 1 was annotated by 2 and 5.*data\.annotator: 2"):
        heard(export(*tasks))
    assert heard(annotator=2) == HEARD
    assert heard(annotator=5)[1] == ("Nobody saw.", 400)


def subtitles(spans, name="talk.srt"):
    recording()
    write_lines(f"set/{name}", (f"0:00:{a:05.2f} --> 0:00:{b:05.2f}\n{text}\n" for a, b, text in spans))


def test_cues_that_stay_on_the_screen_end_where_the_next_starts():
    lingering = [(a, min(b + 2, 6), text) for a, b, text in SPANS]
    subtitles(lingering)
    assert heard() == HEARD
    rows = [("set/talk.wav", n, n + 2, f"words of cue {n}") for n in range(5)]
    assert "run far into" in problem_of("speech", {"test": write_table("m.csv", "path,start,end,text", rows)}).message


def test_people_who_talk_at_once_keep_their_times():
    subtitles([(0, 3, "<v Ann>one"), (2, 5, "<v Bo>two"), (4, 6, "<v Ann>three")], "talk.vtt")
    assert Study("speech", {"test": "set"}).column("end") == [3, 5, 6]


def test_bilingual_cues():
    subtitles([(a, b, f"{text}\nОн сказал {a}") for a, b, text in SPANS])
    with pytest.raises(UserError, match=r"two scripts, Cyrillic and Latin.*data\.language"):
        heard()
    assert heard(language="en") == HEARD
    assert heard(language="ru")[0] == ("Он сказал 0", 300)


def test_bilingual_cues_in_one_script():
    english, german = "the boat is in a bay and it", "das Boot ist mit einer Bucht und es"
    subtitles([(n / 4, (n + 1) / 4, f"{english} {n}\n{german}") for n in range(24)])
    with pytest.raises(UserError, match="different languages"):
        heard()


def test_the_readings_of_ruby_are_not_spoken_twice():
    subtitles([(0, 2, "<ruby>雨<rt>あめ</rt></ruby>が<ruby>降<rt.x>ふ</ruby>る")], "talk.vtt")
    assert heard() == [("雨が降る", 300)]
