"""A corpus that grows: the stop, both ways on, and what a batch adds."""

import re
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from snaketune.utils.errors import UserError
from snaketune.utils.files import read_json
from snaketune.workflow.paths import ExperimentPaths
from tests.tiny import FURTHER_TASKS, TASKS, WORDS, experiment, spoken, write_speech
from tests.workflow.cheap_project import CheapProject
from tests.workflow.in_process import NAME, InProcess, rows_of

PATHS = ExperimentPaths(NAME)


@pytest.fixture
def finished(tmp_path):
    return CheapProject(tmp_path / "study", a={"data": {"skip_checks": []}, "percent_sample": [0.5, 1]}).snakemake()


def grow(study, times=4):
    for _ in range(times):
        study.grow_corpus()


def sizes(study):
    return [(row["dataset_size"], int(row["train_examples"])) for row in study.summary() if row["dataset_size"]]


def held_out(file):
    return {row["key"]: row["split"] for row in rows_of(file) if row["split"] != "train"}


@pytest.mark.parametrize("has_splits_file", [True, False])
def test_a_run_stops_before_held_out_rows_move_and_each_batch_then_adds_one_point(finished, has_splits_file):
    study, splits = finished, finished.root / "results/a/data/splits.csv"
    before, scores = held_out(splits), [row["value"] for row in study.summary()]
    if not has_splits_file:  # As an earlier release left it.
        splits.unlink()
    grow(study)
    for _ in range(2):
        assert study.snakemake(status=1).trained == study.scored == [] and "Traceback" not in study.output
    source, copy = re.search(r"`cp (\S+) \./(\S+)` and write data.splits: \2", study.output).groups()
    shutil.copy(study.root / source, study.root / copy)
    study.edit("a", data={"splits": copy})
    assert len(study.snakemake().trained) == len(study.scored) == 1
    assert sizes(study) == [("all", 9), ("batch1", 18), ("all", 42)]
    assert [row["value"] for row in study.summary()][:3] == scores and held_out(splits) == before

    shutil.copy(splits, study.root / copy)
    assert study.snakemake().trained == [] and len(sizes(study)) == 3
    grow(study, 1)
    assert len(study.snakemake().trained) == 1
    assert sizes(study) == [("all", 9), ("batch1", 18), ("batch2", 42), ("all", 48)] and held_out(splits) == before
    assert study.snakemake().ran == []
    assert study.snakemake("--configfile", "results/config.lock.yaml").trained == [] and len(sizes(study)) == 4
    assert not (study.root / "results/set.aside").exists()


def test_the_other_way_on_starts_anew_and_the_stop_has_counted_rightly(finished):
    study, splits = finished, finished.root / "results/a/data/splits.csv"
    before = held_out(splits)
    grow(study)
    said = study.snakemake(status=1).output
    (study.root / re.search(r"`rm (\S+)`", said)[1]).unlink()
    assert len(study.snakemake().trained) == 2
    study.check()
    moved = Counter(before.get(row["key"]) for row in rows_of(splits) if row["split"] == "train")
    assert {name: int(count) for count, name in re.findall(r"(\d) of the 3 (\w+)", said)} == {
        name: count for name, count in moved.items() if name
    }


def test_a_new_seed_of_the_splits_or_an_unfinished_study_does_not_stop(finished, tmp_path):
    finished.edit("a", data={"seed": 1})
    assert len(finished.snakemake().trained) == 2
    other = CheapProject(tmp_path / "other", a={"data": {"skip_checks": []}}).snakemake("--until", "sample")
    grow(other)
    other.snakemake()


@pytest.fixture
def study(project, monkeypatch):
    return InProcess(monkeypatch)


def without_last_rows(settings, count):
    """Returns the settings on a shorter copy of the corpus, and what puts the rest back."""
    source = Path(settings["data"]["source"])
    shutil.copytree(source.parent, "growing")
    copy = Path("growing", source.name)
    if source.suffix == ".parquet":
        import pyarrow.parquet as pq

        pq.write_table(pq.read_table(source)[:-count], copy)
    else:
        copy.write_bytes(b"".join(source.read_bytes().splitlines(keepends=True)[:-count]))
    return settings | {"data": settings["data"] | {"source": str(copy)}}, lambda: shutil.copyfile(source, copy)


@pytest.mark.parametrize("task", [*TASKS, *FURTHER_TASKS])
def test_a_batch_retrains_no_real_model(study, task):
    settings, put_back = without_last_rows(experiment(task, train={"steps": 1}, percent_sample=[0.5, 1]), 8)
    study.make(settings, "summary")
    shutil.copy(PATHS.splits, "splits.csv")
    put_back()
    study.make(settings | {"data": settings["data"] | {"splits": "splits.csv"}}, "summary")
    assert study.launched == {"training": 1, "scoring": 1}


def test_a_batch_whose_clips_are_named_like_the_first_is_a_batch_of_its_own(study):
    settings = experiment("speech_ctc", train={"steps": 1}, percent_sample=[0.5, 1])
    study.make(settings, "summary")
    shutil.copy(PATHS.splits, "splits.csv")
    random = np.random.default_rng(0)
    texts = [" ".join(random.choice(WORDS, 4)) for _ in range(20)]
    second = write_speech(Path("second"), [(text, spoken(text, random)) for text in texts])
    data = {"source": [settings["data"]["source"], second], "splits": "splits.csv"}
    study.make(settings | {"data": settings["data"] | data}, "summary")
    assert study.launched["training"] == 1 and np.diff(read_json(PATHS.audit)["batches"]) == 20


def write_corpus(rows):
    Path("corpus.csv").write_text("text,speaker\n" + "".join(f"{text},{speaker}\n" for text, speaker in rows))


def prepared(study, *stages, **changes):
    data = {"source": "corpus.csv", "validation_size": 5, "test_size": 9} | changes.pop("data", {})
    study.make(experiment("masked_lm", data=data, **changes), "audit", *stages)
    return rows_of(PATHS.splits)


OLD = [(f"sentence number {row}", f"s{row % 20}") for row in range(80)]


def test_listed_rows_are_found_where_they_have_moved_and_new_ones_of_held_out_speakers_stay_out(study):
    write_corpus(OLD)
    before = prepared(study)
    assert Counter(row["split"] for row in before) == {"test": 9, "validation": 5, "unused": 6, "train": 60}
    line = {f"corpus.csv:{number}": row for number, row in enumerate(OLD, 1)}
    trained = {line[row["id"]][1] for row in before if row["split"] == "train"}
    assert len(trained) == 15
    shutil.copy(PATHS.splits, "splits.csv")
    assert sorted(map(str, prepared(study, data={"splits": "splits.csv"}))) == sorted(map(str, before))

    new = [(f"a later one {row}", f"s{row}") for row in range(25)]
    write_corpus([*new, OLD[0], *reversed(OLD)])
    after = prepared(study, data={"splits": "splits.csv", "seed": 5, "test_size": 2})
    places = [
        {(row["key"], row["split"], row["order"]) for row in rows if row["batch"] != "2"} for rows in (before, after)
    ]
    assert places[0] == places[1]
    added = [row for row in after if row["batch"] == "2"]
    assert {new[int(row["id"].partition(":")[2]) - 1][1] for row in added} == trained | {f"s{n}" for n in range(20, 25)}
    assert sorted(int(row["order"]) for row in added) == list(range(61, 81))
    assert read_json(PATHS.audit)["filtered"]["speaker also in validation or a test set"] == 5


def test_samples_of_whole_speakers_outlast_a_batch(study):
    def samples(**data):
        prepared(study, data={"sample_by": "speaker"} | data, dataset_size=[20, "all"], percent_sample=0.5)
        study.perform(*study.graph.at_points("sample", NAME))
        return [rows_of(PATHS.point(point).sample_ids) for point in study.experiment.points]

    write_corpus(OLD)
    before = samples()
    shutil.copy(PATHS.splits, "splits.csv")
    write_corpus([*OLD, *((f"a later one {row}", f"s{row % 40}") for row in range(90))])
    assert samples(splits="splits.csv") == before


def test_a_file_of_ids_and_splits_is_enough_and_a_faulty_one_is_refused(study):
    def listing(*lines):
        Path("splits.csv").write_text("\n".join(lines) + "\n")
        return prepared(study, data={"splits": "splits.csv", "split_by": "row"})

    write_corpus(OLD)
    rows = listing(
        "id,split", "corpus.csv:9,train", "corpus.csv:4,test", "corpus.csv:5,validation", "corpus.csv:2,train"
    )
    assert [(row["id"][11:], row["split"], row["order"]) for row in rows[:4]] == [
        *(("5", "validation", ""), ("4", "test", ""), ("2", "train", "2"), ("9", "train", "1"))
    ]
    assert np.bincount([int(row["batch"] or 0) for row in rows]).tolist() == [2, 2, 76]
    for lines, message in (
        (["id,part", "a,test"], "the columns id and split"),
        (["id,split", "corpus.csv:4,test"], "lists no validation row"),
        (["id,split", "corpus.csv:4,dev"], 'the split "dev"'),
        (["id,split", "corpus.csv:4,test", "gone,validation"], "lacks 1 of the held-out rows .* such as gone"),
        (["id,split,order", "corpus.csv:4,test,first"], "cannot be read"),
    ):
        with pytest.raises(UserError, match=message):
            listing(*lines)


def test_another_text_on_the_line_of_a_held_out_row_does_not_take_its_place(finished):
    shutil.copy(finished.root / "results/a/data/splits.csv", finished.root)
    finished.edit("a", data={"splits": "splits.csv"})
    row = next(row for row in rows_of(finished.root / "splits.csv") if row["split"] == "test")
    lines = finished.corpus.read_text().splitlines()
    lines[int(row["id"].rpartition(":")[2]) - 1] = "yew yew oak oak fir fir elm"
    finished.corpus.write_text("\n".join(lines))
    assert "lacks 1 of the held-out rows" in finished.snakemake(status=1).output
