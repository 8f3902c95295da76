"""The one main metric for which higher is better."""

import csv
import re
from pathlib import Path

import pyarrow as pa
import pytest

from snaketune.evaluation.answers import generated_answer
from snaketune.evaluation.likelihood import score_likelihood
from snaketune.report.analysis.curve import Curve
from snaketune.report.analysis.ranking import contests
from snaketune.utils.files import write_json
from tests.report.studies import FIVE_SIZES, Study, publish

WRONG = [0.7, 0.55, 0.42, 0.32, 0.24]


def chat(wrong=WRONG, name="chat", **config):
    settings = {"percent_sample": FIVE_SIZES, "main_metric": "exact_match"} | config
    study = Study(name, "causal_lm", settings, test_rows=600)
    study.score(None, level=1.0)
    return study.with_levels(wrong)


def test_a_rising_curve_is_a_gain_and_its_forecast_goes_on_rising():
    pieces = [{"text": "<b>2+2", "target": False}, {"text": "4<|eot|>", "target": True}]
    study = chat().add_audit(example={"id": "rows:1", "examples": [pieces]})
    page, forecast = publish(study, chat([0.8, 0.7, 0.6, 0.5, 0.4], "another")), study.forecast()
    assert (forecast["verdict"], forecast["beats_baseline"]) == ("yes", True)
    double = forecast["at_double"]
    assert 0.74 < double["low"] < double["value"] < double["high"] < forecast["at_quadruple"]["high"] < 1
    assert double["value"] == pytest.approx(1 - 0.24 * 0.24 / 0.32, abs=0.015)
    assert re.search(r"an exact match of 7\d\.\d% \(95% interval 7.*up from the untouched model&#39;s 0\.0%", page)
    assert re.search(r"1,600 rows raised it by [78]\.\d points", page)
    assert "chat ranks first on validation. On the shared test set it is measurably better than another" in page
    assert "&lt;b&gt;2+2<ins>4&lt;|eot|&gt;</ins>" in page
    assert study.findings().curve.champion.examples == 1600
    with Path("results/summary.csv").open() as file:
        last = [row for row in csv.DictReader(file) if row["experiment"] == "chat"][-1]
    assert float(last["low"]) < float(last["value"]) < float(last["high"])
    assert (float(last["value"]), float(last["validation"])) == pytest.approx((0.76, 0.76), abs=0.01)


@pytest.mark.parametrize(
    ("target", "verdict", "words"),
    [(0.6, "no", "already meets"), (0.75, "unknown", "goes down to"), (0.82, "yes", "needs about 3,")],
)
def test_a_target_is_met_from_below(target, verdict, words):
    found = chat(target=target).findings().verdict
    assert (found.answer, words in found.sentence) == (verdict, True), found.sentence


class WithAcceptedAnswers(Study):
    """Each row asks for "yes" and accepts "sure". When it is right, a model says its experiment's name."""

    def _scores(self, level, random, edit):
        said = ["no" if (row * 0.618) % 1 < level else self.name for row in range(self.test_rows)]
        same = {"window": 0, "loss": 1.0, "targets": 1, "correct": None, "bytes": 3}
        answers = ([generated_answer("yes", ["sure"], text, True)] for text in said)
        return score_likelihood(
            pa.Table.from_pylist([same | {"id": f"row{row}", "generated": each} for row, each in enumerate(answers)])
        )


def test_experiments_that_give_different_accepted_answers_are_ranked_against_each_other():
    studies = []
    for name, wrong in (("yes", 0.5), ("sure", 0.2)):
        study = WithAcceptedAnswers(name, "causal_lm", {"main_metric": "exact_match"}, test_rows=200)
        write_json(study.paths.corpus_facts, {"digest": "corpus", "has_accepted_answers": True})
        studies.append(study.with_levels([wrong]))
    assert [each.results().points[0].validation for each in studies] == pytest.approx([0.5, 0.8], abs=0.01)
    ranking = "sure ranks first on validation. On the shared test set it is measurably better than yes."
    assert [contest.verdict for contest in contests([Curve(each.results()) for each in studies])] == [ranking]


def test_trials_are_listed_by_their_share_of_right_answers():
    trials = [
        {
            "values": {"learning_rate": rate},
            "validation": {"answer_error_rate": wrong, "loss": 1},
            "cache_entry": str(rate),
        }
        | {"steps": 9, "chosen": wrong == 0.25}
        for rate, wrong in ((1e-4, 0.875), (1e-3, 0.25))
    ]
    config = {"percent_sample": FIVE_SIZES, "main_metric": "exact_match", "train": {"learning_rate": [1e-4, 1e-3]}}
    study = Study("chat", "causal_lm", config).finish(trials=trials)
    assert "12.5%" in publish(study)
    with Path("results/chat/trials.csv").open() as file:
        assert {(row["validation"], row["chosen"]) for row in csv.DictReader(file)} == {
            ("0.125", "false"),
            ("0.75", "true"),
        }


def test_a_falling_curve_gets_no_forecast():
    assert "measurably worse than the smallest" in chat(WRONG[::-1]).findings().verdict.sentence
