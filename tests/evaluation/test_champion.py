import math
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from snaketune.config.experiment import Experiment
from snaketune.config.metrics import validation_metric
from snaketune.config.sweep import Point
from snaketune.evaluation.champion import best_tuned, choose_champion, validation_totals
from snaketune.utils.files import write_json
from snaketune.workflow.paths import DROPPED_WEIGHTS, ExperimentPaths
from snaketune.workflow.results import ExperimentResults, Result

PATHS = ExperimentPaths("a")
WORDS = ["one", "two", "three", "four", "five"]
USUAL = np.array([2, 3] * 8)
LUCKY = USUAL + np.array([-2, 1, -1, 1] * 4)
"""Four errors fewer in all, but more on half of the rows."""

pytestmark = pytest.mark.usefixtures("in_empty_folder")


@pytest.fixture
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def records(errors, metric):
    """Each row has five words, targets or answers."""
    if metric == "wer":
        clip = {"speaker": None, "seconds": 1.0, "reference": " ".join(WORDS), "hit_length_cap": False}
        rows = [clip | {"hypothesis": " ".join(WORDS[count:]).upper()} for count in errors]
    else:
        window = {"window": 0, "targets": 5, "correct": 0, "bytes": None, "answers": 5}
        rows = [window | {"loss": float(count), "answers_with_errors": count} for count in errors]
    return pa.Table.from_pylist([row | {"id": f"row {number}"} for number, row in enumerate(rows)])


def model(examples, errors, metric="wer", seed=0, percent=None, has_records=True, loss=1.0):
    share = Decimal(percent or examples) / 100
    point = Point(dataset_size="100", percent_sample=share, seed=seed) if examples else None
    paths, rate = PATHS.scored_at(point), errors.sum() / (5 * len(errors))
    (paths.root / "model").mkdir(parents=True)
    if has_records:
        shuffled = np.random.default_rng(examples).permutation(len(errors))
        pq.write_table(records(errors.tolist(), metric).take(shuffled), paths.root / "validation.parquet")
    scores = {validation_metric(metric): math.exp(rate) if metric == "perplexity" else rate, "loss": loss}
    # The test scores favour the smallest, and must count for nothing.
    return Result(point, paths, {"train_examples": examples, metric: examples}, {"metric": metric}, {}, scores)


def study(*points, baseline=None, sample_by="row"):
    metric = points[0].scored["metric"] if points else "wer"
    data = {"source": "corpus.csv", "sample_by": sample_by}
    settings = Experiment.model_validate(
        {"task": "speech_ctc" if metric == "wer" else "causal_lm", "data": data, "model": "a/b"}
    )
    return ExperimentResults("a", settings.with_metric(metric), baseline, list(points))


@pytest.mark.parametrize("metric", ["wer", "perplexity", "exact_match"])
def test_a_smaller_size_must_be_measurably_better(metric):
    largest, lucky, better = model(100, USUAL, metric), model(50, LUCKY, metric), model(25, USUAL - 1, metric)

    assert validation_totals(records(USUAL.tolist(), metric), validation_metric(metric)).value == 40 / 80
    assert lucky.rank < largest.rank
    assert choose_champion(study(lucky, largest)) is largest
    assert choose_champion(study(better, lucky, largest)) is better


def test_of_two_that_beat_the_largest_the_smaller_must_beat_the_other_too():
    points = model(25, LUCKY, seed=0), model(50, USUAL), model(100, USUAL + 2)
    assert choose_champion(study(*points)) is points[1]


@pytest.mark.parametrize(("errors", "test_rows", "wins"), [(LUCKY, 64, False), (USUAL - 1, 64, True), (LUCKY, 4, True)])
def test_a_training_without_records_must_win_by_its_test_interval_at_the_size_of_validation(errors, test_rows, wins):
    """Four points either way on 64 rows are eight on 16. The rivals lead by 5 and by 20."""
    smaller, largest = model(50, errors, has_records=False), model(100, USUAL, has_records=False)
    smaller.metrics.update(wer_low=0.86, wer_high=0.94, test_examples=test_rows)
    write_json(PATHS.audit, {"splits": {"validation": {"rows": 16}}})
    assert choose_champion(study(smaller, largest)) is (smaller if wins else largest)


def test_the_seeds_of_a_size_are_told_apart_by_their_score_and_then_their_loss():
    seeds = model(100, USUAL), model(100, LUCKY, seed=1), model(100, LUCKY, seed=2, loss=0.5)
    assert choose_champion(study(*seeds)) is seeds[2]


def test_seeds_that_sampled_whole_groups_are_one_size():
    seeds = model(47, LUCKY, percent=50), model(53, USUAL, seed=1, percent=50)
    assert choose_champion(study(*seeds, sample_by="speaker")) is seeds[0]


def test_the_untouched_model_is_the_champion_unless_a_point_validates_better():
    untouched, equal, worse = model(0, USUAL, loss=9.0), model(50, USUAL), model(100, USUAL + (USUAL == LUCKY + 2))

    assert choose_champion(study(equal, worse, baseline=untouched)) is untouched
    assert best_tuned(study(worse, baseline=untouched)) is worse
    assert choose_champion(study(better := model(75, LUCKY), baseline=untouched)) is better
    assert choose_champion(study(baseline=untouched)) is None


def test_where_the_largest_loses_to_the_untouched_model_a_smaller_size_must_win_measurably():
    untouched, largest = model(0, USUAL), model(100, np.array([5, 0] * 8))
    lucky, better = model(25, LUCKY), model(50, USUAL - 1)

    assert largest.rank[0] >= untouched.rank[0] > lucky.rank[0]
    assert choose_champion(study(lucky, largest, baseline=untouched)) is untouched
    assert best_tuned(study(lucky, better, largest)) is largest
    assert choose_champion(study(lucky, better, largest, baseline=untouched)) is better


def test_a_model_whose_weights_were_dropped_gives_way_to_one_that_has_them():
    small, kept, largest = model(25, USUAL), model(50, LUCKY), model(100, USUAL)
    for dropped in (small, largest):
        (dropped.model / DROPPED_WEIGHTS).touch()

    assert choose_champion(study(small, kept, largest)) is kept
    assert choose_champion(study(small, largest)) is largest
