import pytest

from tests.report.studies import FIVE_SIZES, Study, publish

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
        ("learning_rate", RATES, [0.3, 0.2, 0.1], "the highest that was tried. Add 0.0003"),
        ("learning_rate", RATES, [0.1, 0.2, None], "the lowest that was tried. Add 3e-06"),
        ("learning_rate", RATES, [0.3, 0.1, 0.2], None),
        ("batch_size", [8, 16], [0.2, 0.1], "Add 32"),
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
