"""Out to Label Studio's format, and back."""

import shutil
from collections import Counter
from itertools import product
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pytest
import soundfile

from snaketune.serving.predict import predictions
from snaketune.utils.errors import UserError
from snaketune.utils.files import read_json, write_json
from snaketune.workflow.paths import REPORT, ExperimentPaths
from tests.tiny import WORDS, experiment, spoken, write_speech
from tests.workflow.in_process import NAME, InProcess, rows_of

PATHS = ExperimentPaths(NAME)


@pytest.fixture
def study(project, monkeypatch):
    return InProcess(monkeypatch)


def export(tasks, label_of):
    """As Label Studio writes it once all tasks but the last have been done."""
    for number, task in enumerate(tasks, 1):
        [result] = task["predictions"][0]["result"]
        done = [{"completed_by": 1, "result": [result | {"value": label_of(task)}]}]
        task |= {"id": number, "annotations": done if number < len(tasks) else []}
    write_json(Path("export.json"), tasks)


def with_export(settings):
    shutil.copy(PATHS.splits, "splits.csv")
    source = [settings["data"]["source"], "export.json"]
    return settings | {"data": settings["data"] | {"source": source, "splits": "splits.csv"}}


@pytest.mark.parametrize("task", ["speech_ctc", "speech_seq2seq"])
def test_recordings_go_out_spread_over_speakers_and_come_back_as_one_more_point(study, task):
    random = np.random.default_rng(0)
    texts = [f"{first} {second}" for first, second in product(WORDS, repeat=2)]
    speakers = [f"s{number % 12}" for number in range(36)]
    manifest = write_speech(Path("corpus"), [(text, spoken(text, random)) for text in texts[:36]], who=speakers)
    truth = {f"new/s{min(row, 15)}/take #{row}.wav": text for row, text in enumerate(texts[36:66])}
    for name, text in truth.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(name, spoken(text, random), 16_000)
    Path("new/s99").mkdir()
    Path("new/s99/broken.wav").write_text("no audio")
    columns = {"audio": "path", "text": "sentence", "speaker": "who"}
    data = {"source": manifest, "unlabelled": "new", "columns": columns, "test_size": 6, "validation_size": 3}
    settings = experiment(
        task, data=data, train={"steps": 1}, percent_sample=[0.5, 1], extra_data=15, price_per_hour=90
    )
    study.make(settings, "choose_to_label")
    listed, tasks = rows_of(PATHS.to_label), read_json(PATHS.labelling_tasks)
    held_out = {speakers[int(row["id"][:-4])] for row in rows_of(PATHS.splits) if row["split"] != "train"}
    turns = Counter(row["speaker"] for row in listed)
    assert len(held_out) == 3 and turns.keys() == {f"s{number}" for number in range(16)} - held_out
    hours = [soundfile.info(row["id"]).duration / 3600 for row in listed]
    run = read_json(PATHS.point_at("all", "100", "0").published.run)
    assert sum(hours[:-1]) < 15 * run["sample"]["hours"] / run["train_examples"] <= sum(hours)
    assert [float(row["cost"]) for row in listed] == pytest.approx([90 * each for each in hours], abs=1e-4)

    def file_of(task):
        return unquote(task["data"]["audio"].removeprefix("/data/local-files/?d="))

    study.make(settings, "report")
    champion = Path(read_json(PATHS.forecast)["champion"])
    heard = [line.split("\t")[1].strip() for line in predictions(champion, list(map(file_of, tasks[:3])), False)]
    assert any(heard) and [task["predictions"][0]["result"][0]["value"]["text"][0] for task in tasks[:3]] == heard

    tested = PATHS.rows("test").read_bytes()
    export(tasks, lambda task: {"text": [truth[file_of(task)].capitalize() + "."]})
    study.make(settings := with_export(settings), "report")
    assert study.launched == {"training": 1, "scoring": 1} and PATHS.rows("test").read_bytes() == tested
    assert read_json(PATHS.forecast)["sizes"] == [13, 27, 27 + len(tasks) - 1]
    study.make(settings, "choose_to_label")
    assert {row["id"] for row in rows_of(PATHS.to_label)} & {row["id"] for row in listed} <= {listed[-1]["id"]}


def test_texts_come_back_with_their_classes_and_the_report_has_the_old_forecast_beside_the_result(study, monkeypatch):
    monkeypatch.setattr("snaketune.report.analysis.forecast_section.flaw", lambda _: "")  # It trains too briefly.
    labelled = rows_of(Path("materials/classes.csv"))
    new = ["=" * (words == tuple(WORDS[:2])) + " ".join(words * 5) for words in product(WORDS[:6], repeat=2)]
    Path("new.txt").write_text("\n".join([labelled[0]["text"], *new, new[0]]) + "\n")
    data = {"unlabelled": "new.txt", "test_size": 20}
    train = {"steps": 30, "learning_rate": 3e-3}
    settings = experiment("text_classification", data=data, train=train, percent_sample=[0.25, 0.5, 1])
    study.make(settings, "report", "choose_to_label")
    before, tasks = read_json(PATHS.forecast), read_json(PATHS.labelling_tasks)
    assert sorted(row["text"] for row in rows_of(PATHS.to_label)) == sorted(text.replace("=", "'=") for text in new)
    assert {task["predictions"][0]["result"][0]["value"]["choices"][0] for task in tasks} <= {
        r["label"] for r in labelled
    }

    more = [" ".join(words * 5) + " alle" for words in product(WORDS, repeat=2)][: before["sizes"][-1] - len(new) + 1]
    Path("new.txt").write_text("\n".join([*new, *more]) + "\n")
    assert study.make(settings, "choose_to_label").ran == {"choose_to_label": 1}
    export(tasks := read_json(PATHS.labelling_tasks) + tasks[:1], lambda _: {"choices": [labelled[0]["label"]]})
    study.make(with_export(settings), "report")
    after = read_json(PATHS.forecast)
    assert study.launched == {"training": 1, "scoring": 1}
    assert after["sizes"] == [*before["sizes"], 2 * before["sizes"][-1]]
    assert after["last_batch"]["forecast"] == before["at_double"]
    measured = read_json(PATHS.point_at("all", "100", "0").metrics)[after["metric"]]
    assert f"forecast {before['at_double']['value']:.1%} (" in REPORT.read_text()
    assert f"measured {measured:.1%}." in REPORT.read_text()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("name\nx.wav\n", "needs a column named audio"),
        ("audio\nx.wav\n", "nor lists"),
        ("audio\nmaterials/speech/0.wav\n", "left to label"),
    ],
)
def test_a_list_with_nothing_to_label_is_refused(study, content, message):
    Path("new.csv").write_text(content)
    with pytest.raises(UserError, match=message):
        study.make(experiment("speech_ctc", data={"unlabelled": "new.csv"}, train={"steps": 1}), "choose_to_label")


def test_a_batch_without_ids_renames_no_row_and_one_with_the_same_ids_is_refused(study):
    rows = rows_of(Path("materials/classes.csv"))
    Path("own.csv").write_text(
        "id,text,label\n" + "".join(f"T{at},{row['text']},{row['label']}\n" for at, row in enumerate(rows))
    )
    settings = experiment("text_classification", data={"source": "own.csv"})
    study.make(settings, "audit")
    before = {row["id"]: row["split"] for row in rows_of(PATHS.splits)}
    answer = {"result": [{"from_name": "label", "value": {"choices": [rows[0]["label"]]}}]}
    write_json(Path("export.json"), [{"id": 1, "data": {"text": "a new text"}, "annotations": [answer]}])
    study.make(settings := with_export(settings), "audit")
    assert {row["id"]: row["split"] for row in rows_of(PATHS.splits)} == before | {"export.json:1": "train"}

    Path("more.csv").write_text(f"id,text,label\nT0,another text,{rows[0]['label']}\n")
    settings["data"]["source"].append("more.csv")
    with pytest.raises(UserError, match="some ids now stand twice"):
        study.make(settings, "audit")
