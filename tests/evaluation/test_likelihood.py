import json
import math

import numpy as np
import pyarrow as pa
import pytest

from snaketune.evaluation.likelihood import score_likelihood
from snaketune.utils.errors import UserError


def windows(losses, targets, ids=None, correct=None, sizes=None):
    count = len(losses)
    return pa.table(
        {
            "id": ids or [f"row{row}" for row in range(count)],
            "window": range(count) if ids else [0] * count,
            "loss": losses,
            "targets": targets,
            "correct": correct or [None] * count,
            "bytes": sizes or [None] * count,
        }
    )


def test_a_uniform_model_scores_its_vocabulary():
    targets = np.arange(1, 50)
    metrics = score_likelihood(windows(targets * math.log(64), targets)).metrics
    assert [metrics[f"perplexity{end}"] for end in ("", "_low", "_high")] == pytest.approx([64] * 3)


def test_totals_are_divided_and_a_window_without_targets_still_counts_as_a_row():
    metrics = score_likelihood(windows([10.0, 9.0, 0.0], [1, 9, 0], correct=[0, 6, 0])).metrics
    assert metrics["perplexity"] == pytest.approx(math.exp(1.9))
    assert metrics["token_accuracy"] == 0.6
    assert metrics["token_accuracy_high"] <= 1
    assert (metrics["test_examples"], metrics["test_targets"]) == (3, 10)
    assert "bits_per_byte" not in metrics


@pytest.mark.parametrize(("right", "rows", "bounds"), [(97, 100, (0.9148, 0.9938)), (27, 30, (0.7347, 0.9789))])
def test_exact_match_has_the_exact_interval(right, rows, bounds):
    answer = {"reference_normalized": "yes", "is_finished": True}
    generated = [[answer | {"hypothesis_normalized": "yes" if row < right else "no"}] for row in range(rows)]
    metrics = score_likelihood(windows([1.0] * rows, [2] * rows).append_column("generated", [generated])).metrics
    assert (metrics["exact_match_low"], metrics["exact_match_high"]) == pytest.approx(bounds, abs=1e-4)


def test_bits_per_byte():
    metrics = score_likelihood(windows([8 * math.log(2)] * 2, [2, 2], sizes=[3, 5])).metrics
    assert metrics["bits_per_byte"] == pytest.approx(2)
    assert "token_accuracy" not in metrics


def test_a_long_document_is_resampled_in_runs_of_windows_whatever_their_order():
    random = np.random.default_rng(0)
    table = windows(random.gamma(50, size=300), [20] * 300, ids=["book"] * 300)
    scores = score_likelihood(table)
    assert (scores.metrics["interval_over"], scores.metrics["test_examples"]) == ("blocks", 1)
    assert scores.rows["unit"].to_pylist() == [window // 10 for window in range(300)]
    assert score_likelihood(table.take(random.permutation(300))).metrics == scores.metrics


def test_many_documents_are_resampled_whole():
    ids = [f"row{window // 5}" for window in range(200)]
    metrics = score_likelihood(windows(np.arange(200.0), [20] * 200, ids=ids)).metrics
    assert (metrics["interval_over"], metrics["interval_units"]) == ("rows", 40)


@pytest.mark.parametrize("loss", [30.0, 1e6])
def test_one_window_gives_a_wide_range_that_json_can_hold(loss):
    metrics = score_likelihood(windows([loss], [10])).metrics
    assert metrics["perplexity_low"] == 1
    assert metrics["loss_high"] == 3 * metrics["loss"]
    assert json.loads(json.dumps(metrics, allow_nan=False)) == metrics


@pytest.mark.parametrize(
    ("losses", "targets", "message"),
    [([0.0], [0], "no token to score"), ([1.0, math.nan], [1, 1], "row1 is not finite")],
)
def test_what_cannot_be_scored_is_refused(losses, targets, message):
    with pytest.raises(UserError, match=message):
        score_likelihood(windows(losses, targets))
