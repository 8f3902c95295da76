import json
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import accuracy_score, f1_score, precision_recall_fscore_support

from snaketune.config.experiment import Experiment
from snaketune.evaluation.classes import score_classes
from snaketune.evaluation.macro_f1 import macro_f1_by_row
from snaketune.serving.predict import predictions
from snaketune.store.rows import Rows
from snaketune.utils.errors import UserError
from snaketune.utils.files import read_json, read_json_lines
from snaketune.workflow.paths import REPORT, ExperimentPaths
from tests.text_models import CLASSES, build_encoder, class_of, sentences, write_table
from tests.tiny import experiment
from tests.workflow.in_process import NAME, InProcess, rows_of

PATHS = ExperimentPaths(NAME)
POINT = PATHS.point_at("all", "100", "0")
ROWS = [(text, class_of(text)) for text in sentences(160)]
LEARNING = {"steps": 40, "batch_size": 16, "learning_rate": 1e-2, "eval_steps": 10, "dropout": 0}


def settings(rows=None, header=("text", "label"), **sections):
    source = {"source": write_table("rows.csv", header, rows)} if rows else {}
    return experiment("text_classification", **sections | {"data": source | sections.get("data", {})})


def answers(folder):
    rows = rows_of(folder / "predictions.csv")
    return [row["reference"] for row in rows], [row["hypothesis"] for row in rows]


def test_a_curve_is_scored_as_scikit_learn_scores_it_above_the_commonest_class(project, monkeypatch):
    test = [*ROWS[120:-2], *((text, "=<b>unseen") for text, _ in ROWS[-2:])]
    source = {"train": write_table("a.csv", ["text", "label"], ROWS[:120])}
    source["test"] = write_table("b.csv", ["text", "label"], test)
    data = {"source": source, "test_size": "all", "validation_size": 20}
    asked = settings(data=data, train=LEARNING, percent_sample=[0.02, 1], main_metric="macro_f1")
    study = InProcess(monkeypatch).make(asked, "report")
    smallest = PATHS.point_at("all", "2", "0")
    for folder in (PATHS.baseline, smallest, POINT):
        metrics, pairs = read_json(folder.metrics), answers(folder.root)
        assert (metrics["accuracy"], metrics["test_examples"]) == (pytest.approx(accuracy_score(*pairs)), 40)
        assert metrics["macro_f1"] == pytest.approx(f1_score(*pairs, average="macro"))
        assert 0 <= metrics["macro_f1_low"] < metrics["macro_f1"] < metrics["macro_f1_high"] <= 1
    counts = read_json(POINT.published.run)["classes"]
    assert set(answers(PATHS.baseline.root)[1]) == {Counter(counts).most_common(1)[0][0]}
    assert len(read_json(smallest.published.run)["classes"]) < 3
    assert list(read_json(smallest.model / "config.json")["label2id"]) == CLASSES
    shortfalls = [line.get("validation_macro_f1_shortfall", 2) for line in read_json_lines(POINT.published.history)]
    assert read_json(POINT.published.run)["validation"]["macro_f1_shortfall"] == min(shortfalls)

    table = {row["class"].lstrip("'"): row for row in rows_of(PATHS.classes)}
    expected = precision_recall_fscore_support(*answers(POINT.root), labels=list(table), zero_division=0)
    for column, figures in zip(("precision", "recall", "f1", "test_rows"), expected, strict=True):
        assert [float(row[column] or 0) for row in table.values()] == pytest.approx(figures)
    assert next(iter(table.values()))["class"] == "'=<b>unseen"
    page = REPORT.read_text()
    assert "up from the commonest class" in page and "<b>unseen" not in page
    assert "2 of the 40 rows of test have a class that training lacks" in page

    listed, (references, hypotheses) = rows_of(PATHS.test_list), answers(POINT.root)
    by_id = dict(zip((row["id"] for row in rows_of(POINT.root / "predictions.csv")), hypotheses, strict=True))
    said = [line.split("\t")[1] for line in predictions(POINT.model, [row["text"] for row in listed], False)]
    assert said == [by_id[row["id"]] for row in listed]
    write_table("vendor.csv", ["id", "hypothesis"], [(row["id"], class_of(row["text"]).upper()) for row in listed])
    study.make(asked | {"evaluate": {"external": {"vendor": "vendor.csv"}, "by": "label"}}, "report")
    assert (study.launched, read_json(PATHS.external / "vendor/metrics.json")["accuracy"]) == ({}, 38 / 40)
    assert {row["group"].lstrip("'") for row in rows_of(PATHS.groups)} == set(references)


@pytest.mark.parametrize("kind", ["bert", "roberta"])
def test_a_head_for_the_same_classes_is_the_baseline_and_any_other_is_replaced(project, monkeypatch, kind):
    from transformers import pipeline

    pairs = [(text, other, label) for (text, label), (other, _) in zip(ROWS, ROWS[::-1], strict=True)]
    header, model = ("premise", "hypothesis", "label"), build_encoder("same", ["THING", "Animal", "x", "other"], kind)
    study = InProcess(monkeypatch).make(settings(pairs, header, model=model, data={"test_size": 30}), "report")
    given = {row["id"]: {"text": row["text"], "text_pair": row["text_pair"]} for row in rows_of(PATHS.test_list)}
    scored = rows_of(PATHS.baseline.root / "predictions.csv")
    plain = pipeline("text-classification", "same")([given[row["id"]] for row in scored])
    assert [row["hypothesis"] for row in scored] == [each["label"].lower() for each in plain]
    assert "accuracy_shortfall" in read_json(PATHS.baseline.validation_scores)
    assert read_json(POINT.published.run)["fast_path"]
    [line] = predictions(PATHS.baseline.model, [json.dumps(list(given[scored[0]["id"]].values()))], False)
    assert line.split("\t")[1:] == [scored[0]["hypothesis"], f"{plain[0]['score']:.2f}"]

    study.make(settings(pairs, header, model=build_encoder("other", ["a", "b"], kind), train={"lora": {}}), "report")
    assert "commonest_class" in read_json(PATHS.baseline.scored)
    assert list(read_json(POINT.model / "config.json")["id2label"].values()) == CLASSES


@pytest.mark.parametrize(
    ("header", "rows", "words"),
    [
        (("text", "label"), [*ROWS, ("alle", "Animal")], r'"Animal" \(1 row\) and "animal"'),
        (("text", "label"), [*ROWS, ("alle", "other ")], "differ only in case, spaces"),
        (("text", "label"), [(text, ("1", "1.0", "2")[n % 3]) for n, (text, _) in enumerate(ROWS)], '"1.0"'),
        (("text", "label"), [(text, n / 7) for n, (text, _) in enumerate(ROWS)], "may be a score"),
        (("text", "label"), [(text, "a") for text, _ in ROWS], "All training rows have the class a"),
        (("text", "stars"), ROWS, "no column for label.*text, stars"),
        (("text", "label", "category"), [(*row, "a") for row in ROWS], "label or category could be the label"),
        (("text", "label", "reply"), [(*row, row[0][::-1]) for row in ROWS], "text_pair: reply"),
    ],
)
def test_a_corpus_that_would_give_wrong_numbers_is_refused(project, header, rows, words):
    with pytest.raises(UserError, match=f"(?s){words}"):
        project.prepare(settings(rows, header))


def test_the_hubs_class_numbers_get_their_names_and_a_hidden_class_is_no_class(project):
    table = pa.table({"sentence": [text for text, _ in ROWS], "label": [-1, *(CLASSES.index(c) for _, c in ROWS[1:])]})
    features = json.dumps({"info": {"features": {"label": {"names": CLASSES, "_type": "ClassLabel"}}}})
    pq.write_table(table.replace_schema_metadata({"huggingface": features}), "rows.parquet")
    facts = read_json(project.prepare(settings(data={"source": "rows.parquet"})).paths.corpus_facts)
    assert (list(facts["classes"]), sum(part["rows"] for part in facts["splits"].values())) == (CLASSES, len(ROWS) - 1)


def test_a_text_with_two_classes_stays_on_one_side_and_a_long_one_is_told_of(project):
    rows = [(text, label) for text, _ in ROWS for label in "ab"]
    paths = project.prepare(settings([*rows, ("alle " * 50, "a")], data={"test_size": 40})).paths
    train, test = (Rows(paths.rows(part)) for part in ("size_all", "test"))
    seen = [Counter(map(tuple, part.take(range(len(part)))["input_ids"].to_pylist())) for part in (train, test)]
    assert seen[0].keys().isdisjoint(seen[1]) and max(seen[1].values()) == 2
    assert "1 of the 32" in Path(paths.tokenizer, "warnings.json").read_text()


def test_the_role_of_a_class_is_refused_for_another_task():
    with pytest.raises(ValueError, match=r"data\.columns\.label is for text_classification"):
        Experiment.model_validate(experiment("masked_lm", data={"columns": {"label": "topic"}}))


def drawn(random, count):
    references = random.choice(6, count, p=[0.4, 0.25, 0.15, 0.1, 0.06, 0.04])
    return references, np.where(random.random(count) < 0.7, references, random.integers(6, size=count))


def test_the_rows_of_macro_f1_are_the_jackknifes():
    references, hypotheses = drawn(np.random.default_rng(0), 25)
    references[:2], hypotheses[:3] = [7, 8], [7, 0, 9]  # Classes that go with one row.
    without = np.array([f1_score(*np.delete([references, hypotheses], at, 1), average="macro") for at in range(25)])
    whole = f1_score(references, hypotheses, average="macro")
    assert macro_f1_by_row(references, hypotheses) == pytest.approx(whole + 24 * (without.mean() - without))


def test_the_interval_of_macro_f1_holds_the_truth():
    random = np.random.default_rng(0)
    truth, found = f1_score(*drawn(random, 200_000), average="macro"), []
    for _ in range(200):
        references, hypotheses = drawn(random, 200)
        metrics = score_classes(pa.table({"id": range(200), "reference": references, "hypothesis": hypotheses})).metrics
        found.append([metrics[f"macro_f1{end}"] for end in ("_low", "", "_high")])
    low, value, high = np.transpose(found)
    assert ((low < truth) & (truth < high)).mean() > 0.92
    assert (high - low).mean() < 5 * value.std()


def test_a_new_head_learns_at_ten_times_the_rate(project):
    training = project.prepare(settings(train={"steps": 1, "weight_decay": 0})).training()
    weights = training.task.model.classifier.weight, training.task.model.bert.pooler.dense.weight
    before = [weight.detach().clone() for weight in weights]
    training.train_step()  # Adam's first step is as large as its rate.
    moves = [(weight - old).abs().max().item() for weight, old in zip(weights, before, strict=True)]
    assert moves == pytest.approx([1e-2, 1e-3], rel=0.01)


def test_a_classifier_outlasts_its_time_at_chance_and_its_pilot_goes_by_the_loss(project):
    resting = {"steps": None, "epochs": "auto", "learning_rate": 1e-12, "patience": 1, "eval_steps": 10}
    pilot = project.prepare(settings(train=resting)).train(pilot_rows=32)
    assert 100 < pilot.outcome["steps"] < 140
    assert {key for line in pilot.history for key in line if key.startswith("validation")} == {"validation_loss"}


def test_a_pilot_has_two_rows_for_each_class(project, monkeypatch):
    rows = [(text, f"class {n % 20}") for n, (text, _) in enumerate(ROWS)]
    InProcess(monkeypatch).make(settings(rows, train={"learning_rate": "auto"}))
    assert read_json(POINT.published.run)["search"]["pilot_rows"] == 64
