import pytest

from snaketune.report.render.terminal import summary_table
from snaketune.workflow.paths import SUMMARY
from tests.report.studies import FIVE_SIZES, Study, publish, searched
from tests.workflow.in_process import rows_of

RATES = [1e-5, 3e-5, 1e-4]


def tried(key, values, scores):
    trials = [
        {"values": {key: value}, "validation": score and {"wer": score, "loss": 1}, "steps": 9, "cache_entry": "x"}
        for value, score in zip(values, scores, strict=True)
    ]
    trials[scores.index(min(filter(None, scores)))]["chosen"] = True
    return Study("tuned", config={"percent_sample": FIVE_SIZES, "train": {key: values}}).finish(trials=trials)


@pytest.mark.parametrize(
    ("key", "values", "scores", "advice"),
    [
        ("learning_rate", RATES, [0.3, 0.2, 0.1], "Try [1e-05, 3e-05, 0.0001, 0.0003]"),
        ("learning_rate", RATES, [0.1, 0.2, None], "Try [1e-05, 3e-05, 0.0001, 3e-06]"),
        ("learning_rate", RATES, [0.3, 0.1, 0.2], None),
        ("batch_size", [8, 16], [0.2, 0.1], "Try [8, 16, 32]"),
        ("batch_size", [8, 16], [0.1, 0.1], None),
        ("dropout", [0, 0.1], [0.1, 0.2], None),
        ("optimizer", ["adamw", "muon"], [0.1, 0.2], None),
    ],
)
def test_a_best_value_at_the_edge_of_its_list_is_pointed_out_with_the_next_to_try(key, values, scores, advice):
    found = [each.text for each in tried(key, values, scores).findings().diagnoses if "edge" in each.title]
    assert [advice in text for text in found] == ([True] if advice else [])


def test_the_page_lists_every_trial():
    page = publish(tried("learning_rate", RATES, [0.2, 0.1, None]))
    assert (page.count("<td>diverged</td>"), page.count("<small>chosen</small>"), page.count("<td>1e-05</td>")) == (
        5,
        5,
        5,
    )


def test_a_sentence_says_what_a_list_chose_and_whether_it_was_wide_enough():
    assert tried("learning_rate", RATES, [0.2, 0.1, None]).findings().choices == [
        "The learning rate chosen was 3e-05 at every size. The list, from 1e-05 to 0.0001, was wide enough."
    ]
    assert "not wide enough: the highest was best" in tried("learning_rate", RATES, [3, 2, 1]).findings().choices[0]


def test_a_sentence_says_what_the_search_found():
    def at(point):
        return (searched([0.003, 0.01], "highest") if point.percent_sample < 0.1 else searched([0.01, 0.001, 0.003]))(
            point
        )

    assert Study("auto", config={"percent_sample": FIVE_SIZES}).finish(at).findings().choices == [
        "The learning rate chosen was 0.01 for 100 clips; 0.003 for 200, 400, 800 and 1,600 clips. The search, from "
        "0.001 to 0.01, was wide enough at the largest sizes, though the highest was best for the model trained on "
        "100 clips."
    ]


def test_training_time_counts_every_training_that_was_paid_for_once():
    study = Study("auto", config={"percent_sample": [0.125, 0.25]}).finish(searched([0.001, 0.01, 0.003]))
    page = publish(study)
    assert "<td>80 s</td>" in page and "Training took 3 min in all" in page
    assert [row["total_train_seconds"] for row in rows_of(SUMMARY)] == ["", "80.0", "100.0"]
    assert summary_table().splitlines()[2].endswith("80 s")
    rows = rows_of(study.paths.trials)
    assert sum(float(row["train_seconds"]) for row in rows) == 30 + 50 + 100
    assert [(row["pilot_rows"], row["validation"]) for row in rows[2:4]] == [("100", ""), ("", "0.2")]
