"""Another model, and a fixed corpus, on tiny real models."""

import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from snaketune.config.load import load_study
from snaketune.store.rows import Rows
from snaketune.utils.errors import UserError
from snaketune.utils.files import read_json
from snaketune.workflow.graph import Graph
from snaketune.workflow.paths import WORTH, ExperimentPaths
from tests.text_models import build_encoder, class_of, sentences, write_table
from tests.tiny import WORDS, experiment, spoken, write_speech
from tests.workflow.cheap_project import CheapProject, sentence
from tests.workflow.in_process import NAME, InProcess, rows_of

PATHS = ExperimentPaths(NAME)


@pytest.fixture
def study(project, monkeypatch):
    return InProcess(monkeypatch)


def run(study, **experiments):
    study.ran, study.launched = Counter(), Counter()
    study.graph = Graph(load_study([], {"experiments": experiments}).experiments)
    study.perform(study.graph.job("report"))
    return rows_of(WORTH)


@pytest.mark.slow
def test_a_fixed_corpus_of_three_times_the_rows_from_the_same_source_is_worth_four_times(study):
    random = np.random.default_rng(0)
    follows = random.dirichlet(np.full(64, 0.1), 64).cumsum(axis=1)
    ids = [random.integers(64, size=2000)]
    for _ in range(11):
        ids.append((follows[ids[-1]] < random.random((2000, 1))).sum(axis=1).clip(max=63))
    for name, rows in (("own", slice(1700)), ("public", slice(1700, None))):
        pq.write_table(pa.table({"input_ids": np.array(ids).T[rows].tolist()}), f"{name}.parquet")
    own = experiment(
        "causal_lm",
        data={"source": "own.parquet", "validation_size": 200, "test_size": 500},
        model={"config": {"n_layer": 1, "n_embd": 32}},
        train={"epochs": "auto", "batch_size": 32, "learning_rate": 3e-3, "eval_steps": None},
        dataset_size=[100, 200, 400, 800],
    )
    [row] = run(study, own=own, more={"extends": "own", "dataset_size": 100, "data": {"always": "public.parquet"}})
    print(row)
    assert (row["experiment"], row["against"], row["train_examples"]) == ("more", "own", "100")
    assert 2 < float(row["low"]) < 4 < float(row["high"]) and float(row["multiple"]) == pytest.approx(4, rel=0.25)


def test_listed_models_a_fixed_corpus_and_an_untouched_model_meet_in_one_recommendation(study):
    build_encoder(Path("larger"))
    build_encoder(Path("ready"), classes=["animal", "other", "thing"])
    write_table(Path("public.csv"), ["id", "text", "label"], [(1, f"{t} alle", class_of(t)) for t in sentences()])
    data = {"validation_size": 10, "test_size": 20}
    own = experiment("text_classification", data=data, percent_sample=[0.5, 1])
    rows = run(
        study,
        own=own | {"model": ["materials/bert", "larger"]},
        more={"extends": "own", "model": "materials/bert", "percent_sample": 1, "data": {"always": "public.csv"}},
        ready={"extends": "own", "model": "ready", "percent_sample": 0},
    )
    sizes = read_json(ExperimentPaths("own").forecast)["sizes"]
    assert [(row["experiment"], int(row["train_examples"])) for row in rows] == [
        *(("own-larger", sizes[0]), ("own-larger", sizes[1]), ("more", sizes[1]))
    ]
    advice = [read_json(ExperimentPaths(name).forecast)["recommendation"] for name in study.graph.experiments]
    assert advice == [advice[0]] * 4 and "own-larger, more and ready are not measurably better" in advice[0]["summary"]


def test_a_list_of_models_is_checked_and_selected_as_a_whole():
    def load(model, **others):
        own = {"task": "speech_ctc", "data": {"source": "corpus"}, "model": model}
        return load_study([], {"experiments": {"a": own} | others, "experiment": "a"})

    selected = load({"pretrained": ["x/small", "x/large.v2"]}, b={"extends": "a", "model": "x/other"}).selected
    assert {name: each.model.pretrained for name, each in selected.items()} == {
        "a": "x/small",
        "a-large_v2": "x/large.v2",
    }
    for model in ([], [1, {}], {"pretrained": ["x/a", "x/b"], "revision": "main"}):
        with pytest.raises(UserError, match="list names or folders"):
            load(model)
    with pytest.raises(UserError, match="a-m, which is taken"):
        load(["x/a", "x/m", "y/m"])


def test_a_fixed_corpus_leaks_nothing_moves_no_split_and_does_not_drown_a_small_sample(study):
    random = np.random.default_rng(0)
    own = experiment("speech_ctc", train={"steps": 1}, dataset_size=3)
    study.make(own, "audit")
    before, tested = PATHS.splits.read_bytes(), rows_of(PATHS.splits)[5]
    assert tested["split"] == "test"
    said = {row["path"]: row["sentence"] for row in rows_of(Path("materials/speech/manifest.csv"))}
    texts = [" ".join(random.choice(WORDS, 4)) for _ in range(21)] + [said[tested["id"]].lower().rstrip(".")]
    write_speech(Path("public"), [(text, spoken(text, random)) for text in texts], split=["train"] * 22)
    shutil.copy(Path("materials/speech", tested["id"]), "public/0.wav")
    with Path("public/manifest.csv").open("a") as file:
        file.write("1.wav,Of its own test split.,test\n")
    study.make(own | {"data": own["data"] | {"always": "public"}}, "summary")
    assert PATHS.splits.read_bytes() == before
    left_out = {row["reason"] for row in rows_of(PATHS.rejected)}
    assert {"text also in validation or a test set", "same audio in validation or a test set"} <= left_out
    point = PATHS.point_at("3", "100", "0")
    record, sample = read_json(point.published.run), {row["id"] for row in rows_of(point.sample_ids)}
    assert (record["train_examples"], record["always_examples"]) == (3, 20) and len(sample) == 3
    assert read_json(PATHS.audit)["splits"]["always"]["rows"] == 20
    trained = Counter(Rows(PATHS.rows("size_3")).take(np.load(point.sample_rows), ["id"])["id"].to_pylist())
    assert [trained.pop(name) for name in sample] == [3, 3, 3] and list(trained.values()) == [1] * 20


def test_an_edit_of_the_fixed_corpus_retrains_and_one_that_is_the_corpus_is_refused(tmp_path):
    study = CheapProject(tmp_path / "study", a={}, b={"data": {"always": "public.txt"}})
    for last, trainings in ((60, 2), (61, 1)):
        (study.root / "public.txt").write_text("".join(map(sentence, range(50, last))))
        assert len(study.snakemake().trained) == trainings
    shutil.copy(study.corpus, study.root / "public.txt")
    assert "No row of data.always is left" in study.snakemake(status=1).output
