import os
import shutil
from pathlib import Path

import pytest

from snaketune.config.data import DataSettings
from snaketune.data.source_state import changed_corpus, missing_sources
from tests.data.builders import PATHS, Study, sentences, tone, write, write_audio, write_table

pytestmark = pytest.mark.usefixtures("brief_tones")


def manifest(count=12):
    rows = [(f"../sounds/{n}.wav", text) for n, text in enumerate(sentences(count))]
    return write_table("lists/m.csv", "path,text", rows)


@pytest.fixture(params=["lists/m.csv", "lists/*.csv", "lists", "."])
def study(request):
    for number in range(11):  # the last clip is missing
        write_audio(f"sounds/{number}.wav", tone(200 + number))
    manifest()
    return Study("speech", request.param)


def changed(study):
    return changed_corpus(PATHS.sources("preprocess"), study.data)


def test_it_holds_while_the_data_does(study, tmp_path, monkeypatch):
    study.encode("size_all")
    study.audit()
    assert not changed(study)
    manifest()
    os.utime("sounds/0.wav", (1, 1))
    shutil.rmtree(PATHS.corpus)
    assert not changed(study)
    monkeypatch.chdir(shutil.copytree(Path.cwd(), tmp_path / "moved", copy_function=shutil.copy))
    assert not changed(study)
    assert Study("speech", study.data.source).facts["digest"] == study.facts["digest"]


@pytest.mark.parametrize(
    "change",
    [
        lambda: manifest(10),
        lambda: write_audio("sounds/3.wav", tone(900)),
        lambda: write_audio("sounds/11.wav", tone(900)),
        lambda: Path("sounds/3.wav").unlink(),
    ],
    ids=["manifest", "audio changes", "audio appears", "audio goes"],
)
def test_it_changes_with_the_data_and_then_holds_again(study, change):
    change()
    assert changed(study)
    rerun = Study("speech", study.data.source, max_broken_share=1)
    assert not changed(study)
    assert rerun.facts["digest"] != study.facts["digest"]


def test_a_new_file_in_a_folder_changes_it():
    write("set/a.txt", "\n".join(sentences(20)))
    study = Study("text", "set")
    write("set/.DS_Store", "")
    assert not changed(study)
    write("set/b.txt", "more")
    assert changed(study)


def test_missing_sources():
    source = [write("a[1].txt", "a"), "*.txt", "*.csv", "demo:othello", "hf://datasets/a/b"]
    assert missing_sources(DataSettings(source=source, extra_tests={"x": "gone"})) == ["*.csv", "gone"]
    assert missing_sources(DataSettings(source="~corpus/a.csv")) == ["~corpus/a.csv"]
