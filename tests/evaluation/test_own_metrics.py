import numpy as np
import pyarrow as pa
import pytest

from snaketune.config.experiment import Experiment
from snaketune.evaluation import built_in_metrics as built_in
from snaketune.evaluation.answers import generated_answer, with_metrics, with_shortfalls
from snaketune.evaluation.intervals import bounded_mean
from snaketune.evaluation.scores import Scores
from snaketune.utils.errors import UserError
from snaketune.utils.user_code import function_digest
from snaketune.workflow.params import Scorer
from tests.tiny import experiment

CODE = '''
import json
from helpers import trimmed
LIMIT = 3
OTHER = 4
TABLE = {}
def register(function):
    TABLE[function.__name__] = function
@register
def rule(text):
    return text.lower()
def short(text):
    return trimmed(text)[:LIMIT]
def main(reference, hypothesis):
    """Words."""
    return short(reference) == short(TABLE["rule"](hypothesis))  # a remark
def other(reference, hypothesis):
    return OTHER / 5
if __name__ == "__main__":
    print(other("a", "b"))
'''


@pytest.mark.parametrize(
    ("old", "new", "matters"),
    [
        *[(old, new, True) for old, new in [("== short", "!= short"), ("[:L", "[1:L"), ("= 3", "= 2")]],
        *[(old, new, True) for old, new in [("lower", "upper"), ("strip", "lstrip")]],
        *[(old, new, False) for old, new in [("/ 5", "/ 6"), ("= 4", "= 1"), ("Words", "Text"), ("remark", "note")]],
        ("import json", "import re\n\ndef added(a, b):\n    return 1", False),
    ],
)
def test_a_function_is_known_by_all_that_it_uses_and_nothing_else(tmp_path, old, new, matters):
    def digest(old, new):
        (tmp_path / "mine.py").write_text(CODE.replace(old, new))
        (tmp_path / "helpers.py").write_text("def trimmed(text):\n    return text.strip()".replace(old, new))
        return function_digest(f"{tmp_path}/mine.py:main")

    assert (digest(old, old) != digest(old, new)) == matters


def test_a_docstring_counts_where_the_code_reads_it(tmp_path):
    def digest(prompt):
        (tmp_path / "mine.py").write_text(f"def main(a, b):\n    '{prompt}'\n    return len(main.__doc__)")
        return function_digest(f"{tmp_path}/mine.py:main")

    assert digest("Be strict.") != digest("Be kind.")


def scored(tmp_path, body):
    (tmp_path / "mine.py").write_text(f"def score(reference, hypothesis):\n    {body}\n")
    return Scorer.of(f"{tmp_path}/mine.py:score")


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("return 1 / len(hypothesis)", r"line 2 \(return 1 / len.*ZeroDivisionError"),
        ("return 1 if hypothesis else 73.0", "gave 73.0"),
        ("return 1 if hypothesis else float('nan')", "gave nan"),
        ("return 1 if hypothesis else None", "gave None"),
    ],
)
def test_a_failure_names_the_function_and_the_row(tmp_path, body, words):
    rows = pa.table({"id": ["a:1", "a:2"], "unit": [0, 1], "reference": ["x", "y"], "hypothesis": ["x", ""]})
    with pytest.raises(UserError, match=rf"row a:2, the metric .*mine.py:score.*{words}"):
        with_metrics(Scores({}, rows), {"mine": scored(tmp_path, body)})


def test_a_function_that_was_edited_during_a_job_is_not_run(tmp_path):
    planned = scored(tmp_path, "return 0")
    scored(tmp_path, "return 1")
    with pytest.raises(UserError, match="was edited while this job ran"):
        with_shortfalls([{"id": "a", "reference": "", "hypothesis": ""}], planned)


def test_the_best_accepted_answer_counts_without_the_reasoning():
    answers = [generated_answer("red", ["dark blue"], "<think>red</think> blue", True)]
    [record] = with_shortfalls([{"id": "a", "generated": answers}], Scorer.of("token_f1"))
    assert record["shortfall"] == pytest.approx(1 / 3)


def test_the_built_in_metrics_are_those_of_their_reference_libraries():
    from rouge_score.rouge_scorer import RougeScorer
    from sacrebleu.metrics import CHRF

    reference, hypothesis = "The cat's on mat no. 12, isn't it?", "the CAT is on the mat_12!"
    assert built_in.chrf(reference, hypothesis) == CHRF().sentence_score(hypothesis, [reference]).score / 100
    expected = RougeScorer(["rougeL"]).score(reference, hypothesis)["rougeL"].fmeasure
    assert 0 < built_in.rouge_l(reference, hypothesis) == expected
    assert built_in.rouge_l("кошка спит", "Кошка ест") == built_in.rouge_l("猫睡", "猫吃") == 0.5
    assert built_in.token_f1("The Eiffel Tower, Paris", "an eiffel tower") == pytest.approx(0.8)
    for reference, wrong in (("A", ""), ("A", "the"), ("1.5", "15"), ("-3", "3"), ("?", "")):
        assert (built_in.token_f1(reference, wrong), built_in.token_f1(reference, reference)) == (0, 1)
    assert built_in.token_f1("1,000 m", "1000 M.") == built_in.token_f1("A", "a.") == 1


@pytest.mark.parametrize(
    ("hypothesis", "right"),
    [
        ('{"c": [1, 2], "b": {"y": true, "x": 1.0}, "a": null}', 4),
        ('{"b": {"x": true, "y": 1}, "c": [1, 2]}', 1),
        ('{"a": null', 0),
        ("[1, 2]", 0),
    ],
)
def test_json_fields(hypothesis, right):
    assert built_in.json_fields('{"a": null, "b": {"x": 1, "y": true}, "c": [1, 2]}', hypothesis) == right / 4


@pytest.mark.parametrize("shape", [(5, 5), (0.3, 6)])
def test_the_interval_of_a_score_holds_the_truth_and_is_no_wider_than_it_must_be(shape):
    draws = np.random.default_rng(0).beta(*shape, (300, 100))
    _, low, high = np.array([bounded_mean(each, np.ones(100)) for each in draws]).T
    truth = shape[0] / sum(shape)
    assert ((low < truth) & (truth < high)).mean() > 0.92
    assert (high - low).mean() < 0.08  # As a share it would be up to 0.2.


@pytest.mark.parametrize(
    ("task", "settings", "words"),
    [
        ("speech_ctc", {"main_metric": "fields"}, "metrics of speech_ctc here are wer, cer"),
        ("speech_ctc", {"evaluate": {"metrics": {"loss": "chrf"}}}, "loss is taken"),
        ("speech_ctc", {"evaluate": {"metrics": {"bleu": "bleu"}}}, "neither file.py:function nor"),
        ("masked_lm", {"main_metric": "chrf"}, "evaluate.metrics is for"),
    ],
)
def test_a_metric_that_cannot_be_is_refused(task, settings, words):
    with pytest.raises(ValueError, match=words):
        Experiment.model_validate(experiment(task, **settings))
