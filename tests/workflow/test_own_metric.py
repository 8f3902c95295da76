import csv
from pathlib import Path
from statistics import fmean

import pyarrow.parquet as pq
import pytest

from snaketune.tasks.text.causal_lm import answers
from snaketune.utils.errors import UserError
from snaketune.utils.files import read_json, read_json_lines
from snaketune.workflow.paths import REPORT, ExperimentPaths
from tests.chat import build_checkpoint, chat_experiment, conversations, write_rows
from tests.tiny import experiment
from tests.workflow.in_process import NAME, InProcess, rows_of

PATHS = ExperimentPaths(NAME)
POINT = PATHS.point_at("all", "100", "0")
CODE = """
def letters(reference, hypothesis):
    return len(set(reference) & set(hypothesis)) / len(set(reference) | set(hypothesis))

def brevity(reference, hypothesis):
    return 1 / (1 + len(hypothesis))
"""
METRICS = {"letters": "mine.py:letters", "brevity": "mine.py:brevity"}


@pytest.fixture
def study(project, monkeypatch):
    Path("mine.py").write_text(CODE)
    return InProcess(monkeypatch)


def letters(rows):
    defined = {}
    exec(CODE, defined)
    return fmean(defined["letters"](row["reference"], row["hypothesis"]) for row in rows)


def chats(**sections):
    rows = [{"messages": each, "topic": "ab"[n % 2]} for n, each in enumerate(conversations(60))]
    return chat_experiment(build_checkpoint("llama"), write_rows("chats.jsonl", rows), **sections)


def answer_as_a_vendor():
    """Right about every second answer."""
    references = {}
    for row in rows_of(POINT.root / "predictions.csv"):
        references.setdefault(row["id"], []).append(row["reference"])
    asked = rows_of(PATHS.test_list)
    rows = [{"id": row["id"], "reference": references[row["id"]].pop(0)} for row in asked]
    rows = [row | {"hypothesis": "blue?" if n % 2 else row["reference"]} for n, row in enumerate(rows)]
    with Path("vendor.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("id", "hypothesis"), *((row["id"], row["hypothesis"]) for row in rows)])
    return rows


def test_the_main_metric_chooses_and_only_its_own_code_retrains(study):
    train = {"steps": 30, "eval_steps": 5, "learning_rate": 1e-2}
    settings = chats(main_metric="letters", evaluate={"metrics": METRICS, "answer_tokens": 20}, train=train)
    study.make(settings, "report")
    metrics, run = read_json(POINT.metrics), read_json(POINT.published.run)
    assert metrics["letters"] == pytest.approx(letters(rows_of(POINT.root / "predictions.csv")))
    assert 0 < metrics["letters_low"] < metrics["letters"] < metrics["letters_high"] <= 1
    curve = {
        line["step"]: line.get("validation_letters_shortfall", 2) for line in read_json_lines(POINT.published.history)
    }
    assert curve[run["best_step"]] == min(curve.values()) == run["validation"]["letters_shortfall"]
    assert read_json(PATHS.forecast)["metric"] == "letters"
    untouched = [
        each for row in pq.read_table(PATHS.baseline.validation_records)["generated"].to_pylist() for each in row
    ]
    assert read_json(PATHS.baseline.validation_scores)["letters_shortfall"] == pytest.approx(1 - letters(untouched))
    assert "a letters score of" in REPORT.read_text()

    Path("mine.py").write_text(CODE.replace("1 / (1 +", "0.5 / (1 +"))
    assert (study.make(settings, "report").ran["evaluate"], study.launched) == (2, {})
    assert read_json(POINT.metrics)["brevity"] == pytest.approx(metrics["brevity"] / 2)
    Path("mine.py").write_text(CODE.replace("return len(", "return 0.5 * len("))
    assert study.make(settings, "report").launched["training"] == 1


def test_validation_cuts_answers_where_the_test_does(study, monkeypatch):
    limits, generate = [], answers.greedy_answers

    def noting_limits(model, prompts, own_limits, ends):
        limits.extend(own_limits)
        return generate(model, prompts, own_limits, ends)

    monkeypatch.setattr(answers, "greedy_answers", noting_limits)
    # By their references' length alone, these answers would be cut after about 20 tokens.
    evaluate = {"metrics": METRICS, "answer_tokens": 37}
    study.make(chats(main_metric="letters", evaluate=evaluate, train={"steps": 1}), "summary")
    answered = 0
    for model in (POINT, PATHS.baseline):
        validated = [each for row in pq.read_table(model.validation_records)["generated"].to_pylist() for each in row]
        assert len(validated) >= 5
        answered += len(validated) + read_json(model.metrics)["test_answers"]
    assert limits == [37] * answered


def test_conversations_are_compared_by_group_and_with_a_vendor_under_a_curve_of_perplexity(study):
    evaluate = {"metrics": METRICS, "answer_tokens": 20}
    study.make(chats(evaluate=evaluate, data={"test_size": 20}), "report")
    theirs = answer_as_a_vendor()
    assert len(theirs) > 20  # Some rows have two answers.
    asked = chats(evaluate=evaluate | {"by": "topic", "external": {"vendor": "vendor.csv"}}, data={"test_size": 20})
    assert study.make(asked, "report").ran == {"list_test": 1, "score_external": 1, "report": 1}

    metrics, ours = read_json(PATHS.external / "vendor/metrics.json"), read_json(POINT.metrics)
    assert (metrics["letters"], "perplexity" in metrics) == (pytest.approx(letters(theirs)), False)
    assert metrics["exact_match"] == pytest.approx(fmean(row["reference"] == row["hypothesis"] for row in theirs))
    compared = read_json(PATHS.forecast)["external"]["vendor"]
    assert compared["difference"]["value"] == pytest.approx(ours["letters"] - metrics["letters"], abs=1e-5)
    assert f"points behind vendor (letters score {metrics['letters']:.1%})" in compared["sentence"]
    groups = {row["group"]: float(row["value"]) for row in rows_of(PATHS.groups) if row["external"]}
    is_a = [int(row["id"].rpartition(":")[2]) % 2 for row in theirs]
    assert groups["a"] == pytest.approx(letters(row for row, own in zip(theirs, is_a, strict=True) if own))

    Path("vendor.csv").write_text("".join(Path("vendor.csv").read_text().splitlines(keepends=True)[:-1]))
    with pytest.raises(UserError, match="but 1 of the 20 ids do not"):
        study.make(asked, "report")


@pytest.mark.parametrize("task", ["speech_ctc", "speech_seq2seq"])
def test_speech_takes_any_main_metric(study, task):
    train = {"steps": None, "epochs": "auto", "max_epochs": 1}
    study.make(experiment(task, train=train), "report")
    assert study.make(experiment(task, train=train, main_metric="wer"), "report").launched == {}
    for metric, watched in (("cer", "cer"), ("letters", "letters_shortfall")):
        study.make(experiment(task, train=train, main_metric=metric, evaluate={"metrics": METRICS}), "report")
        assert list(read_json(POINT.published.run)["validation"]).count(watched) == 1
        assert read_json(PATHS.forecast)["metric"] == metric
    assert any("validation_letters_shortfall" in line for line in read_json_lines(POINT.published.history))
    assert read_json(POINT.metrics)["letters"] == pytest.approx(letters(rows_of(POINT.root / "predictions.csv")))
