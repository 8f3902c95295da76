"""`learning_rate: auto`: where the search starts, which pilots it trains, and where it ends."""

import math

import numpy as np
import pytest

from snaketune.config.train import TrainConfig
from snaketune.training.batch_sampler import BatchSampler
from snaketune.training.pilots import examples_by_row, first_rate
from snaketune.training.rate_search import Pilot, search_rate
from snaketune.workflow.params import TrainParams
from tests.tiny import experiment


def search(loss_at):
    tried = []
    return (*search_rate(1e-3, lambda rate: tried.append(rate) or loss_at(rate)), tried)


@pytest.mark.parametrize(
    ("best", "found", "edge", "tried"),
    [
        (1e-3, 1e-3, None, [1e-3, 3e-3, 3e-4]),
        (3e-3, 3e-3, None, [1e-3, 3e-3, 9e-3]),
        (1.74e-3, 1e-3, None, [1e-3, 3e-3]),
        (1e-4, 1e-4, None, [1e-3, 3e-3, 3e-4, 1e-4, 4e-5]),
        (10, 8e-2, "highest", [1e-3, 3e-3, 9e-3, 3e-2, 8e-2]),
        (1e-9, 1e-5, "lowest", [1e-3, 3e-3, 3e-4, 1e-4, 4e-5, 1e-5]),
    ],
)
def test_it_walks_until_both_neighbours_are_worse_or_says_that_it_met_an_edge(best, found, edge, tried):
    assert search(lambda rate: 2 + math.log(rate / best) ** 2) == (found, edge, tried)


@pytest.mark.parametrize(
    ("loss", "gain", "lower", "higher"), [(3, 0.015, 1e-3, 1e-3), (3, 0.025, 3e-4, 1e-3), (0.1, 0.005, 3e-4, 3e-3)]
)
def test_it_leaves_the_first_rate_only_for_a_clear_gain(loss, gain, lower, higher):
    assert search(lambda rate: loss - gain * np.sign(1e-3 - rate))[:2] == (lower, None)
    assert search(lambda rate: loss - gain * (rate > 1e-3))[:2] == (higher, None)


def test_a_lower_rate_is_tried_while_the_gains_do_not_shrink_towards_nothing():
    losses = {3e-3: 3.0, 1e-3: 2.9, 3e-4: 2.8, 1e-4: 2.9}
    assert search(losses.get) == (3e-4, None, [1e-3, 3e-3, 3e-4, 1e-4])
    assert search((losses | {3e-4: 2.85}).get) == (3e-4, None, [1e-3, 3e-3, 3e-4])


@pytest.mark.parametrize("too_high", [7.0, math.inf])
def test_a_rate_far_too_high_does_not_end_the_walk_while_the_loss_falls_steeply(too_high):
    assert search({3e-3: too_high, 1e-3: 4.0, 3e-4: 3.0, 1e-4: 2.5, 4e-5: 2.6}.get)[:2] == (1e-4, None)


def test_below_rates_that_diverge_it_finds_one_that_does_not():
    assert search(lambda rate: math.inf if rate > 2e-4 else 2 - rate) == (1e-4, None, [1e-3, 3e-4, 1e-4, 4e-5])


@pytest.mark.parametrize(
    ("rows", "examples_a_row", "batch_size", "pilot_rows"),
    [
        *((rows, 1, 16, pilot) for rows, pilot in [(1, 1), (20, 16), (32, 32), (511, 32), (512, 64), (10**5, 8192)]),
        (500, 1, 100, 256),
        (40, 500, 16, 4),  # Books: one fills many batches.
    ],
)
def test_a_pilot_has_a_round_eighth_of_the_rows_and_at_least_two_batches(rows, examples_a_row, batch_size, pilot_rows):
    train = TrainConfig(epochs="auto", batch_size=batch_size)
    assert Pilot.of(train, np.full(rows, examples_a_row), True).rows == pilot_rows


@pytest.mark.parametrize("length", [{"steps": 640}, {"epochs": 5}])
def test_where_the_length_is_given_a_pilot_is_capped_at_half_of_it(length):
    train = TrainConfig(batch_size=16, warmup_steps=500, **length)
    pilot = Pilot.of(train, np.ones(2048, int), True)
    piloted = TrainConfig.model_validate(train.model_dump() | pilot.train)
    assert (BatchSampler(2048, train, 0).steps, BatchSampler(pilot.examples, piloted, 0).steps) == (640, 320)
    assert (piloted.epochs, piloted.warmup_steps) == ("auto", None)


@pytest.mark.parametrize(
    ("task", "sections", "rate"),
    [
        ("causal_lm", {"model": {"config": {"n_embd": 600}}}, 1e-3),
        ("masked_lm", {}, 3e-3),
        ("speech_seq2seq", {}, 5e-4),
        ("speech_ctc", {"train": {"lora": {}}}, 5e-4),
        ("speech_ctc", {"train": {"adapter_only": True}}, 1e-3),
    ],
)
def test_the_first_rate_follows_the_kind_and_width_of_the_model(project, task, sections, rate):
    prepared = project.prepare(experiment(task, **sections))
    assert first_rate(TrainParams.of(prepared.name, prepared.experiment, prepared.experiment.points[0])) == rate


def test_a_pilot_is_the_training_of_a_sample_of_its_size_and_keeps_no_weights(project):
    train = {"epochs": "auto", "steps": None, "max_epochs": 4, "eval_steps": None}
    small = project.prepare(experiment("causal_lm", dataset_size=64, percent_sample=0.25, train=train), "small")
    large = project.prepare(experiment("causal_lm", dataset_size=64, train=train), "large")
    pilot, whole = large.train("pilot", pilot_rows=16), small.train("whole")
    assert pilot.history == whole.history
    assert pilot.outcome["validation"] == {"loss": min(line.get("validation_loss", 99) for line in whole.history)}
    assert (pilot.paths.model.exists(), whole.paths.model.exists()) == (False, True)
    params = small.training_request("whole").params
    assert (
        abs(
            examples_by_row(params, np.load(small.paths.point(params.point).sample_rows)).sum()
            - len(small.training("counted").examples)
        )
        <= 2
    )
