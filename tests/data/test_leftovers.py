"""Whatever a reader leaves over is harmless and in the audit, or is used, or stops the run by its name."""

import json
import random
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from snaketune.utils.errors import UserError
from tests.data.builders import Study, advised, problem_of, tone, write, write_audio, write_lines, write_table

COUNT = 60
WORDS = ["river", "stone", "walks", "under", "bright", "window", "seven", "quiet", "garden", "falls", "near", "old"]
NAMES = ["Ann", "Bo", "Cem", "Dana", "Eli", "Fay", "Gus", "Hana", "Ivo", "Jun", "Kai", "Lea"]


def sentence(n, salt=0):
    return " ".join(random.Random(n + 1000 * salt).choices(WORDS, k=6))


def chat(n, **keys):
    return [{"role": "user", "content": sentence(n)}, {"role": "assistant", "content": sentence(n, 1), **keys}]


LAYOUTS = {
    "speech": lambda n: {"audio": f"{n}.wav", "text": sentence(n)},
    "text": lambda n: {"text": sentence(n)},
    "ids": lambda n: {"input_ids": random.Random(n).sample(range(50), 6)},
    "pairs": lambda n: {"prompt": sentence(n), "completion": sentence(n, 1)},
    "messages": lambda n: {"messages": chat(n)},
}
HARMLESS = {
    "uid": lambda n: f"{n * 2654435761:032x}",
    "row_number": lambda n: n,
    "recorded": lambda n: f"2021-03-{1 + n % 20:02}",
    "licence": lambda n: "CC BY 4.0",
    "topic": lambda n: WORDS[n % 12],
    "origin": lambda n: f"https://example.org/{n}",
    "score": lambda n: round(random.Random(n).random(), 3),
    "is_synthetic": lambda n: n % 3 == 0,
    "thema": lambda n: ("sport", "news")[n % 2],
}
# For each, the layouts in which it matters.
WEIGHTY = {
    "splits": (lambda n: ("train", "train", "test")[n % 3], LAYOUTS),
    "foreign splits": (lambda n: ("entrenamiento", "prueba")[n % 5 == 0], LAYOUTS),
    "some splits": (lambda n: ("train", "test", "extra")[n % 3], LAYOUTS),
    "numbered speakers": (lambda n: f"spk{n % 12}", ["speech"]),
    "named speakers": (lambda n: NAMES[n % 12], ["speech"]),
    "languages": (lambda n: ("en", "de")[n % 2], ["speech"]),
    "languages by name": (lambda n: ("French", "German")[n % 2], ["speech"]),
    "answers": (lambda n: sentence(n, 2), ["text", "pairs", "messages"]),
    "lists of answers": (lambda n: [sentence(n, 2), sentence(n, 3)], ["text"]),
}


def write_rows(rows, form):
    Path("set").mkdir(exist_ok=True)
    for old in Path("set").glob("rows.*"):
        old.unlink()
    if form == "parquet":
        pq.write_table(pa.Table.from_pylist(rows), "set/rows.parquet")
    else:
        write_lines("set/rows.jsonl", map(json.dumps, rows))


def corpus(layout, form="jsonl", **columns):
    for n in range(COUNT if layout == "speech" and not Path("set/0.wav").exists() else 0):
        write_audio(f"set/{n}.wav", tone(200 + 9 * n, 3, 1000), 1000)
    write_rows([LAYOUTS[layout](n) | {name: cell(n) for name, cell in columns.items()} for n in range(COUNT)], form)
    return "speech" if layout == "speech" else "text", "set"


def result(study):
    names = ["key", "speaker", *(["language", "start"] if study.task == "speech_ctc" else [])]
    return {part: [study.column(name, part) for name in names] for part in study.parts}


def random_name(draw):
    return "".join(draw.choices("bcdfghjkmpqvwxz", k=5))


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("layout", LAYOUTS)
def test_harmless_columns_and_files_change_nothing_and_are_in_the_audit(layout, seed):
    draw, form = random.Random(f"{layout}{seed}"), ("jsonl", "parquet")[seed]
    clean = result(Study(*corpus(layout, form)))
    names = draw.sample(sorted(HARMLESS), 6)
    files = {"stats.json": '{"rows": 60}', "NOTES.txt": "Made in March by our team.", "people.csv": "name,age\nAnn,3"}
    for name, content in files.items():
        write(f"set/{name}", content)
    study = Study(*corpus(layout, form, **{name: HARMLESS[name] for name in names}))
    unused = study.facts["unused"]
    assert (result(study), unused["columns"], set(unused["files"])) == (clean, names, set(files))


@pytest.mark.parametrize(("kind", "layout"), [(kind, layout) for kind in WEIGHTY for layout in WEIGHTY[kind][1]])
def test_a_column_that_matters_is_never_passed_over_whatever_its_name(kind, layout):
    draw = random.Random(f"{kind}{layout}")
    name, form = random_name(draw), draw.choice(["jsonl", "parquet"])
    clean = result(Study(*corpus(layout, form)))
    try:
        study = Study(*corpus(layout, form, **{name: WEIGHTY[kind][0]}))
    except UserError as error:
        assert f"column {name} is not used" in str(error)
    else:
        assert result(study) != clean
        assert name not in study.facts["unused"]["columns"]


def test_times_under_any_name():
    source = corpus("speech", zq=lambda n: 0.25 + n / 100, zr=lambda n: 2 + n / 100)
    study = Study(*source, **advised(problem_of(*source)))
    assert (study.column("start")[1], study.column("end")[1]) == (0.26, 2.01)
    assert Study(*source, columns={"start": "", "end": ""}).column("end") == [None] * COUNT


def test_a_start_with_a_length():
    assert Study(*corpus("speech", start=lambda n: 0.5, length=lambda n: 2)).column("end") == [2.5] * COUNT
    assert "dauer" in problem_of(*corpus("speech", start=lambda n: 0.5, dauer=lambda n: 2)).message


@pytest.mark.parametrize("seed", range(4))
def test_keys_and_roles_of_messages(seed):
    name = random_name(random.Random(seed))

    def study(messages):
        write_rows([{"messages": messages(n)} for n in range(COUNT)], ("jsonl", "parquet")[seed % 2])
        return Study("text", "set")

    clean, harmless = result(study(chat)), study(lambda n: chat(n, **{name: HARMLESS[sorted(HARMLESS)[seed + 2]](n)}))
    assert (result(harmless), harmless.facts["unused"]["message_keys"]) == (clean, [name])
    for weighty in (lambda n: chat(n, **{name: n % 2 == 0}), lambda n: chat(n, **{name: sentence(n, 2)})):
        with pytest.raises(UserError, match=f"The key {name} of the answers"):
            study(weighty)
    with pytest.raises(UserError, match=f"the role {name}"):
        study(lambda n: [*chat(n), *[{"role": name, "content": "Well?"}] * (n == 7)])


@pytest.mark.parametrize("layout", ["speech", "text", "pairs"])
def test_a_file_with_more_rows_that_cannot_be_read(layout):
    source = corpus(layout)
    names = [Path(write_audio(f"set/x{n}.wav", tone(440))).stem if layout == "speech" else n for n in range(12)]
    write_lines("set/more.xml", (f'<u id="{name}">{sentence(n, 4)}</u>' for n, name in enumerate(names * 3)))
    assert problem_of(*source).examples == ["more.xml"]


def table(header, cell, mark=","):
    return "\n".join([*filter(None, [header]), *(f"{n}.wav{mark}{cell(n)}" for n in range(COUNT))])


SIDE_FILES = {
    "test.txt": "3\n17\n40\n",
    "lists/dev_ids.lst": "3.wav\n17.wav\n",
    "test.xlsx": "PK\0",
    "test/more.xlsx": "PK\0",
    "{}.csv": table("audio,zq", WEIGHTY["splits"][0]),
    "{}.map": table("", WEIGHTY["numbered speakers"][0], "\t"),
    "{}.dat": table("clip|zq", WEIGHTY["named speakers"][0], "|"),
    "speakers.csv": table("audio,speaker", lambda n: NAMES[n % 3]),
    "utt2spk": table("", lambda n: NAMES[n % 3], " "),
    "{}.json": json.dumps({"train": list(range(50)), "test": list(range(50, COUNT))}, indent=1),
    "{}.jsonl": "\n".join(json.dumps({"clip": f"{n}.wav", "speaker": NAMES[n % 12]}) for n in range(COUNT)),
}


@pytest.mark.parametrize("name", SIDE_FILES)
def test_a_file_of_splits_or_speakers_is_never_passed_over(name):
    source, path = corpus("speech"), name.format(random_name(random.Random(name)))
    write(f"set/{path}", SIDE_FILES[name])
    with pytest.raises(UserError, match=path):
        Study(*source)


def write_binary(path, **columns):
    rows = [{name: cell(n) for name, cell in columns.items()} for n in range(COUNT)]
    if path.endswith(".parquet"):
        return pq.write_table(pa.Table.from_pylist(rows), path)
    workbook = openpyxl.Workbook()
    for row in [list(columns), *(list(row.values()) for row in rows)]:
        workbook.active.append(row)
    return workbook.save(path)


@pytest.mark.parametrize("name", ["zq.xlsx", "zq.parquet"])
@pytest.mark.parametrize(("kind", "held"), [("splits", "splits"), ("named speakers", "speakers")])
def test_an_unread_workbook_or_parquet_file_is_judged_by_its_cells(name, kind, held):
    source = corpus("speech")
    clean = result(Study(*source))
    write_binary(f"set/{name}", clip=lambda n: f"{n}.wav", zr=HARMLESS["recorded"])
    study = Study(*source)
    assert (result(study), study.facts["unused"]["files"]) == (clean, [name])
    write_binary(f"set/{name}", clip=lambda n: f"{n}.wav", zr=WEIGHTY[kind][0])
    assert problem_of(*source).examples == [f"{name}: {held}"]


def test_a_workbook_with_the_transcripts_of_further_clips():
    source = corpus("speech")
    write_binary("set/zq.xlsx", zr=lambda n: Path(write_audio(f"set/x{n}.wav", tone(440))).name, zs=sentence)
    assert problem_of(*source).examples == ["zq.xlsx"]


@pytest.mark.parametrize(
    ("name", "label", "seconds"),
    [
        ("zq.tsv", lambda n: NAMES[n % 4], 3),
        ("zq.csv", lambda n: f"p{n % 20}", 1),
        ("speakers.tsv", lambda n: NAMES[n % 12], 1),
    ],
)
def test_labels_in_a_table_without_a_header_are_no_transcripts(name, label, seconds):
    for n in range(COUNT):
        write_audio(f"set/{n}.wav", tone(100 + 5 * n, seconds, 1000), 1000)
        write(f"set/{n}.txt", sentence(n))
    write(f"set/{name}", table("", label, "," if name.endswith("csv") else "\t"))
    problem = problem_of("speech", "set")
    assert problem.message.startswith(f"{name} has no header")
    assert Study("speech", "set/*.wav").column("text")[0] == sentence(0)
    for file in Path("set").glob("*.txt"):
        file.unlink()
    assert Study("speech", "set", **advised(problem)).column("text") == list(map(label, range(COUNT)))


def test_commands_in_a_table_without_a_header_are_transcripts():
    for n in range(COUNT):
        write_audio(f"set/{n}.wav", tone(100 + 5 * n, 1, 1000), 1000)
    write("set/zq.tsv", table("", lambda n: WORDS[n % 4], "\t"))
    assert Study("speech", "set").column("text") == WORDS[:4] * (COUNT // 4)


def test_files_of_splits_beside_text():
    source = corpus("text", id=lambda n: f"r{n}")
    write_table("set/zq.csv", "id,part", ((f"r{n}", WEIGHTY["splits"][0](n)) for n in range(COUNT)))
    write("set/test.xlsx", "PK\0")
    with pytest.raises(UserError, match=r"test.xlsx: named like a split\s+zq.csv: splits"):
        Study(*source)


def test_files_that_tell_nothing_new_stop_nothing():
    source = corpus("speech", speaker=lambda n: NAMES[n % 12])
    clean = result(Study(*source))
    write("set/speakers.csv", SIDE_FILES["speakers.csv"])
    write("set/durations.csv", table("clip,seconds", lambda n: 3))
    write("set/test_results.out", "wer 0.2")
    assert result(Study(*source)) == clean


def test_a_table_for_each_voice():
    corpus("speech")
    Path("set/rows.jsonl").unlink()
    for at, name in enumerate(NAMES):
        write_table(
            f"set/m{at}.csv", "audio,text,voice", ((f"{n}.wav", sentence(n), name) for n in range(at, COUNT, 12))
        )
    assert problem_of("speech", "set").setting == "data.columns: {speaker: voice}"


def test_voices_beyond_the_first_batch_of_embedded_audio(monkeypatch):
    monkeypatch.setattr("snaketune.data.readers.columnar._BATCH_BYTES", 2000)
    rows = [{"audio": {"bytes": bytes([n]) * 500}, "text": sentence(n), "voice": NAMES[n // 5]} for n in range(COUNT)]
    write_rows(rows, "parquet")
    assert problem_of("speech", "set").setting == "data.columns: {speaker: voice}"


@pytest.mark.parametrize(("middle", "is_speaker"), [(lambda n: n % 12, False), (lambda n: NAMES[n // 5], True)])
def test_a_raw_text_that_recurs_is_no_speaker(middle, is_speaker):
    corpus("speech")
    source = write_lines("set/metadata.csv", (f"{n}|{middle(n)}|{sentence(n % 12)}" for n in range(COUNT)))
    assert any(Study("speech", source).column("speaker")) == is_speaker


def test_keys_of_prompts():
    def study(**keys):
        asked = ({name: cell(n) for name, cell in keys.items()} for n in range(COUNT))
        write_rows([{"messages": [chat(n)[0] | own, chat(n)[1]]} for n, own in enumerate(asked)], "jsonl")
        return Study("text", "set")

    assert study(**HARMLESS, original=sentence).facts["unused"]["message_keys"] == sorted([*HARMLESS, "original"])
    passages = {"context": lambda n: sentence(n // 10, 2), "zq": lambda n: sentence(n, 2) + sentence(n, 3)}
    for name, cell in passages.items():
        with pytest.raises(UserError, match=f"The key {name} of the prompts"):
            study(**{name: cell})


def test_a_plain_text_beside_tiers():
    from pympi.Elan import Eaf

    for name in "abc":
        write_audio(f"set/{name}.wav", tone(440, 2))
        write(f"set/{name}.txt", f"notes on talk {name}")
        document = Eaf()
        document.add_annotation("default", 100, 1500, f"spoken {name}")
        document.to_file(f"set/{name}.eaf")
    assert Study("speech", **advised(problem_of("speech", "set"))).column("text")[0] == "spoken a"
    assert Study("speech", "set", skip_checks="unused_files").facts["unused"]["files"] == ["a.eaf", "b.eaf", "c.eaf"]


def test_a_stray_file_beside_given_splits():
    for name, start in (("train", 0), ("test", 40), ("all_lowercased", 20)):
        write_table(f"set/{name}.csv", "text", zip(map(sentence, range(start, start + 30))))
    assert problem_of("text", "set").examples == ["all_lowercased.csv"]


def test_a_little_plain_text_beside_a_table():
    source = corpus("text")
    write("set/merkzettel.txt", "Ask Ann about the rest.")
    problem = problem_of(*source)
    assert (problem.examples, problem.setting) == (["merkzettel.txt"], "data.source: set/rows.jsonl")


@pytest.mark.parametrize("form", ["jsonl", "parquet"])
@pytest.mark.parametrize("layout", ["text", "speech"])
def test_a_split_inside_an_object_and_one_named_eval(layout, form):
    source = corpus(layout, form, meta=lambda n: {"part": "eval" if n < 7 else "train"})
    assert Study(*source).column("text", "test") == list(map(sentence, range(7)))


def test_a_column_that_only_starts_like_a_split():
    rows = [(f"row {n}", "development" if n < 1100 else "sales") for n in range(1150)]
    source = write_table("a.csv", "text,team", rows)
    with pytest.raises(UserError, match=r'team starts with names of splits.*\{split: ""\}'):
        Study("text", source)
    assert Study("text", source, columns={"split": ""}).facts["read"] == 1150


@pytest.mark.parametrize(
    ("name", "cells", "settings", "expected"),
    [
        ("language", ["de", "fr"], {"language": "de"}, ["de", "fr"]),
        ("Sprache", ["German"], {}, ["German"]),
        ("language", ["de"], {"language": "de"}, []),
        ("locale", ["zh-CN", "zh-TW"], {}, []),
        ("native_language", ["Korean", "Hindi"], {}, []),
    ],
)
def test_a_column_of_languages(name, cells, settings, expected):
    study = Study(*corpus("speech", **{name: lambda n: cells[n % len(cells)]}), **settings)
    assert (study.facts["languages"], set(study.column("language"))) == (expected, set(expected) or {None})


def test_languages_that_were_found_do_not_change_the_rows_of_a_ctc_model():
    sources = ({}, {"language": lambda n: ("de", "fr")[n % 2]})
    before, after = ([row["digest"] for row in Study(*corpus("speech", **more)).encode("test")] for more in sources)
    assert before == after


def test_sampling_by_a_column_of_speakers_moves_no_split():
    source = corpus("speech", reader=lambda n: NAMES[n % 12])
    assert result(Study(*source)) == result(Study(*source, sample_by="reader"))
