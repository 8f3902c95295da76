"""A study of conversations through Snakemake, and chatting with what it leaves."""

import csv
import shutil
from pathlib import Path

import pandas as pd
import pytest
from scipy.stats import binomtest

from snaketune.evaluation.intervals import Estimate
from snaketune.serving.predict import predictions
from snaketune.utils.errors import UserError
from snaketune.utils.files import read_json
from snaketune.workflow.params import EvaluateParams
from tests.chat import build_checkpoint, chat_experiment, conversations, messages, write_rows
from tests.tracking.reading import mlflow
from tests.workflow.in_process import InProcess


def test_stored_answers_get_todays_interval_without_a_model_being_run(project, monkeypatch):
    source = write_rows("chats.jsonl", [{"messages": each[:2]} for each in conversations(60)])
    asked = {"main_metric": "exact_match", "train": {"steps": 1}, "data": {"test_size": 8, "validation_size": 2}}
    settings, study, params_of = (
        chat_experiment(build_checkpoint("qwen"), source, **asked),
        InProcess(monkeypatch),
        EvaluateParams.of,
    )
    with monkeypatch.context() as earlier:
        earlier.setattr(
            EvaluateParams, "of", lambda *place: params_of(*place).model_copy(update={"metrics_version": 1})
        )
        earlier.setattr("snaketune.evaluation.likelihood.share", lambda *_: Estimate(0.5, 0.0, 1.0))
        study.make(settings)
    assert not study.make(settings).launched
    metrics = read_json(Path("results/tiny/size_all/percent_100/seed_0/metrics.json"))
    exact = binomtest(round(8 * metrics["exact_match"]), 8).proportion_ci()
    assert (metrics["exact_match_low"], metrics["exact_match_high"]) == pytest.approx(tuple(exact))


@pytest.mark.slow
@pytest.mark.parametrize(
    "lora", [None, {"rank": 16, "modules": ["q_proj", "k_proj", "v_proj", "down_proj", "lm_head"]}]
)
def test_predict_and_the_champion_give_the_answers_that_were_scored(project, lora):
    rows = conversations(120)
    source = write_rows("chats.jsonl", [{"messages": each} for each in rows])
    settings = {
        "main_metric": "exact_match",
        "train": {"steps": 150 if lora else 60, "eval_steps": 30, "lora": lora},
        "data": {"test_size": 12},
    }
    # With the usual small values, frozen embeddings are too alike for an adapter to tell the prompts apart.
    checkpoint = build_checkpoint("qwen", initializer_range=0.15 if lora else 0.02)
    project.configure(colours=chat_experiment(checkpoint, source, **settings))
    project.snakemake()

    point = Path("results/colours/size_all/percent_100/seed_0")
    with (point / "predictions.csv").open() as file:
        scored = list(csv.DictReader(file))
    asked = [rows[int(id_.rpartition(":")[2]) - 1] for id_ in dict.fromkeys(row["id"] for row in scored)]
    prompts = [turns[:at] for turns in asked for at in range(1, len(turns), 2)]
    answers = [row["hypothesis"] for row in scored]
    assert len(set(answers)) > 2
    assert list(predictions(point / "model", [prompts[0][0]["content"]], False)) == answers[:1]
    with pytest.raises(UserError, match="fill the model's context"):
        list(predictions(point / "model", ["so " * 300], False))

    for folder in ("results", "checkpoint"):
        shutil.rmtree(folder)
    champion = mlflow.pyfunc.load_model("models:/colours@champion")
    assert champion.predict(prompts) == answers
    for one in (prompts[0], prompts[0][0]["content"], {"messages": prompts[0]}, pd.DataFrame({"a": [prompts[0]]})):
        assert champion.predict(one) == answers[:1]
    assert champion.predict([messages("3 sky", "blue", "and snow")], params={"max_new_tokens": 1}) == ["white"]
