"""Which to buy, on made-up curves whose true gap is known."""

import math
import re

import numpy as np
import pytest
from scipy import stats

from snaketune.report.analysis.curve import Curve
from snaketune.report.analysis.sampling import gap, matches, which_to_buy
from snaketune.utils.files import read_json, write_json
from tests.receipts import vouch_for
from tests.report.studies import FIVE_SIZES, POOL, Study, publish, true_loss, true_wer

THREE_SEEDS = [0, 1, 2]


def study(sample_by, level=true_loss, task="causal_lm", surplus=lambda _: 1, length=1, luck=(0, 0, 0), **config):
    """`level` takes the amount, in rows of the usual length. `surplus` is what whole groups add to a seed's sample."""
    settings = {"data": {"source": "corpus", "sample_by": sample_by}, "percent_sample": FIVE_SIZES} | config
    made = Study(f"by_{sample_by}", task, settings, test_rows=200)
    for point in made.settings.points:
        rows = min(round(point.sample_size(POOL) * surplus(point.seed)), POOL)
        sample = {"hours": rows * length / 800} if made.is_speech else {"tokens": 40 * rows * length}
        made.score(point, level=level(rows * length) + luck[point.seed], sample=sample)
        metrics = made.paths.point(point).metrics
        write_json(metrics, read_json(metrics) | {"train_examples": rows})
        vouch_for(made.name, made.settings, point)
    return made


def curves(*studies):
    return [Curve(each.results()) for each in studies]


def sentence(*studies):
    both = curves(*studies)
    (said,) = [text for curve in both for text in which_to_buy(curve, both)]
    return said


@pytest.mark.parametrize(
    ("penalty", "opening"),
    [
        (0.06, "Buy more speakers rather than more hours from the same speakers: at like amounts (8 min to 1.0 h"),
        (-0.06, "Buy more hours from the same speakers rather than more speakers"),
        (0, "Buying more speakers cannot be told apart from buying more hours from the same speakers"),
    ],
)
def test_what_a_sample_suffers_from_lacking_is_what_to_buy(penalty, opening):
    by_row = study("row", true_wer, "speech_ctc")
    by_speaker = study("speaker", lambda amount: true_wer(amount) + penalty, "speech_ctc")
    assert sentence(by_row, by_speaker).startswith(opening)
    assert "one draw of speakers; seed: [0, 1, 2] in both" in sentence(by_speaker, by_row)


@pytest.mark.parametrize("penalty", [0, 0.05])
@pytest.mark.parametrize("how", [{"surplus": lambda _: 1.4}, {"length": 1.4}])
def test_more_data_in_the_same_share_is_not_taken_for_better_data(penalty, how):
    """At like shares, 1.4 times the data would hide the penalty twice over."""
    change = gap(matches(*curves(study("author", lambda amount: true_loss(amount) + penalty, **how), study("row"))))
    assert change.estimate.low < penalty < change.estimate.high
    assert change.estimate.value == pytest.approx(penalty, abs=0.01)
    assert change.verdict == ("worse" if penalty else "unclear")


def test_the_luck_of_the_draw_widens_the_interval_as_a_t_test_does():
    penalties = [0.3, 0.02, 0.1]
    by_row = study("row", seed=THREE_SEEDS)
    by_author = study("author", luck=penalties, seed=THREE_SEEDS)
    low, high = stats.ttest_1samp(penalties, 0).confidence_interval()
    assert gap(matches(*curves(by_author, by_row))).estimate == pytest.approx((np.mean(penalties), low, high), abs=0.01)
    said = sentence(by_row, by_author)
    assert "cannot be told apart from buying more text from the same values of author" in said
    assert float(re.search(r"by \+([\d.]+)%", said)[1]) == pytest.approx(100 * math.expm1(np.mean(penalties)), abs=0.3)
    assert "cheaper" not in said
    assert "one draw" not in said


def test_the_cheaper_is_advised_only_where_any_difference_is_small():
    assert "buy the cheaper" in sentence(study("row"), study("speaker"))
    assert "buy the cheaper" not in sentence(study("row"), study("speaker", surplus=lambda _: 1.4, min_gain=0.001))


def test_without_like_amounts_nothing_is_claimed():
    by_row = study("row", percent_sample=[0.5, 1])
    assert "is unknown" in sentence(by_row, study("speaker", percent_sample=[0.1, 1]))
    assert "is unknown" in sentence(by_row, study("author", seed=[1]))


def test_experiments_that_differ_in_more_are_not_compared():
    both = curves(study("row"), study("speaker", train={"learning_rate": 0.123}))
    assert which_to_buy(both[1], both) == []


def test_two_columns_are_compared_with_each_other():
    said = sentence(study("speaker", lambda amount: true_loss(amount) + 0.1), study("topic"))
    assert said.startswith("Buy more speakers rather than more values of topic")


def test_the_seeds_of_a_share_are_one_size_whatever_their_groups_add():
    (curve,) = curves(study("speaker", surplus=lambda seed: 1 + seed / 10, seed=THREE_SEEDS))
    assert [(size.examples, len(size.models)) for size in curve.sizes] == [(n, 3) for n in (110, 220, 440, 880, 1600)]


def test_the_page_and_the_verdict_carry_the_sentence():
    by_row, by_speaker = study("row"), study("speaker", lambda amount: true_loss(amount) + 0.1)
    by_speaker.add_audit(overlap={"speakers": 3, "sentences": 0})
    page, said = publish(by_row, by_speaker), sentence(by_row, by_speaker)
    assert "Test speakers are in training too" in said
    assert said in by_speaker.forecast()["remarks"]
    assert page.count(said) == 2
    assert "-compared" in page
