"""Manifests as people save them give the clean file's rows, or a message that names the cause."""

import unicodedata

import pytest

from snaketune.utils.errors import UserError
from tests.data.builders import Study, tone, write, write_audio

NAMES = ["clips/a.wav", "clips/Jürgen ß.wav", "clips/c.wav", "clips/d.wav"]
TEXTS = ["NA", "007", 'She said "no", twice; really', "null"]
QUOTED = ['"' + text.replace('"', '""') + '"' for text in TEXTS]


def table(header="path,sentence", mark=",", texts=QUOTED, names=NAMES, end="\n"):
    return end.join([header, *(mark.join(row) for row in zip(names, texts, strict=True))]).lstrip("\n") + end


@pytest.fixture(autouse=True)
def _clips(_in_an_empty_project):
    for name in NAMES:
        write_audio(name, tone(440))


def read(name, content, **settings):
    return Study("speech", {"test": write(name, content)}, **settings)


@pytest.mark.parametrize(
    ("name", "content"),
    {
        "clean": ("m.csv", table()),
        "bom and crlf": ("m.csv", "\ufeff" + table(end="\r\n")),
        "cr": ("m.csv", table(end="\r")),
        "semicolons": ("m.csv", "sep=;\n" + table("path;sentence", ";")),
        "header case": ("m.CSV", table(" File Name ,TRANSCRIPT")),
        "blank rows": ("m.csv", "\n" + table(end="\n\n,\n")),
        "title": ("m.csv", "Recordings, second week\n,\n" + table()),
        "repeated header": ("m.csv", table() + "path,sentence\n"),
        "empty columns": ("m.csv", table(end=",,\n")),
        "space after comma": ("m.csv", table("path, sentence", ", ")),
        "backslashes": ("m.csv", table(names=[name.replace("/", "\\") for name in NAMES])),
        "tabs, literal quotes": ("m.tsv", table("path\tsentence", "\t", TEXTS)),
        "tabs from a spreadsheet": (
            "m.txt",
            table("path\tsentence", "\t", [*TEXTS[:2], QUOTED[2], TEXTS[3]]),
        ),
        "no header": ("m.csv", table("")),
        "bars": ("metadata.csv", table("", "|", TEXTS)),
    }.values(),
)
def test_variants_give_the_clean_rows(name, content):
    study = read(name, content)
    assert (study.column("id"), study.column("text"), study.facts["read"]) == (NAMES, TEXTS, 4)


def test_a_name_in_another_unicode_form_finds_its_file():
    study = read("m.csv", table(names=[unicodedata.normalize("NFD", name) for name in NAMES]))
    assert study.column("audio") == NAMES


def test_unbalanced_quotes_in_a_tsv_swallow_no_row():
    texts = ['"Come in', "plain", 'she said"', '"Whole"']
    assert read("m.tsv", table("path\tsentence", "\t", texts)).column("text") == texts


@pytest.mark.parametrize("texts", [['"Come in', "a", "b", "c"], ['"Come in', 'she said"', "b", "c"]])
def test_unbalanced_quotes_in_a_csv_are_refused_with_their_line(texts):
    with pytest.raises(UserError, match=r"line \d: a quotation mark"):
        read("m.csv", table(texts=texts))


def test_an_unquoted_comma_rejects_the_row_rather_than_cutting_its_text():
    study = read("m.csv", table(texts=["one, two", "b", "c", "d"]))
    assert study.column("text") == ["b", "c", "d"]
    assert "more cells" in next(iter(study.audit()["rejected"]))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_is_named(encoding, tmp_path):
    (tmp_path / "m.csv").write_bytes(table().encode(encoding))
    with pytest.raises(UserError, match="not UTF-8"):
        Study("speech", str(tmp_path / "m.csv"))


def test_two_columns_for_a_role_need_a_choice():
    content = table("audio,raw_text,normalized_text", texts=["A.,a"] * 4)
    with pytest.raises(UserError, match="raw_text or normalized_text could be the text"):
        read("m.csv", content)
    assert read("m.csv", content, columns={"text": "RAW_TEXT"}).column("text") == ["A."] * 4


def test_unknown_columns_are_listed():
    with pytest.raises(UserError, match="Its columns are: Datei, Satz"):
        read("m.csv", "Aufnahmen\n" + table("Datei,Satz"))
    assert read("m.csv", table("Datei,Satz"), columns={"audio": "Datei", "text": "Satz"}).column("text") == TEXTS


@pytest.mark.parametrize("settings", [{"columns": {"speaker": "reder"}}, {"split_by": "reder"}])
def test_a_named_column_that_no_table_has_is_refused(settings):
    with pytest.raises(UserError, match="Did you mean reader"):
        read("m.csv", table("path,sentence,reader"), **settings)


def test_audio_root_mends_paths_from_another_machine():
    names = ["C:\\Users\\me\\" + name.replace("/", "\\") for name in NAMES]
    assert read("lists/m.csv", table(names=names), audio_root="clips").column("audio") == NAMES


def test_ids_hold_no_absolute_project_path(tmp_path):
    study = read("lists/m.csv", table(names=[f"{tmp_path}/project/{name}" for name in NAMES]))
    assert study.column("id") == NAMES


@pytest.mark.parametrize("cells", ["{text}|0", "{text}|p22{n}", "speaker|{text}", "No. {n}|{text}"])
def test_the_text_is_found_among_three_cells(cells):
    texts = [f"This is sentence {n}." for n in range(4)]
    content = table("", "|", [cells.format(text=text, n=n) for n, text in enumerate(texts)])
    assert read("list.txt", content).column("text") == texts


def test_single_words_after_a_long_speaker_name_are_the_text():
    content = table("", "|", [f"speaker_number_one|{n}" for n in range(4)])
    assert read("list.txt", content).column("text") == ["0", "1", "2", "3"]
