"""How cards and cores are divided between jobs."""

import pytest

from snaketune.config.experiment import Experiment
from snaketune.hardware.gpus import select_visible
from snaketune.launch import budget
from snaketune.launch.budget import settle_budget
from snaketune.utils.errors import UserError
from tests.stand_in_gpu import CARDS
from tests.tiny import experiment


@pytest.mark.parametrize(
    ("inherited", "cards"),
    [(None, [0, 1, 2, 3]), ("", []), ("-1", []), ("2, 0", [2, 0]), ("1,9,2", [1]), ("GPU-c,GPU-a", [2])],
)
def test_the_inherited_variable_is_read_as_cuda_reads_it(inherited, cards):
    assert select_visible(CARDS, inherited) == [CARDS[index] for index in cards]


def settled(asked, visible, is_local=True, cores=16, **settings):
    one = Experiment.model_validate(experiment("causal_lm", **settings))
    return settle_budget({"a": one}, asked, cores, visible, is_local), one


@pytest.mark.parametrize(
    ("asked", "visible", "settings", "gpus", "threads", "notice"),
    [
        (2, 4, {}, 2, 8, None),
        (2, 4, {"gpus": 1}, 1, 4, None),
        (None, 4, {}, 4, 8, None),
        (8, 2, {}, 2, 8, "more than the 2 visible"),
        (2, 0, {}, 2, 8, "on the CPU, as 2 ranks"),
        (None, 0, {}, 1, 8, "on the CPU, as one rank"),
        (2, 2, {"launcher": "ray", "ray_address": "auto", "gpus": 5}, 0, 1, None),
    ],
)
def test_a_jobs_share_of_the_budget_and_of_eight_real_cores(
    monkeypatch, asked, visible, settings, gpus, threads, notice
):
    monkeypatch.setattr(budget, "real_cores", lambda: 8)
    result, one = settled(asked, visible, **settings)
    assert (result.training_gpus(one), result.threads(one, gpus)) == (gpus, threads)
    assert [notice in text for text in result.notices] == ([True] if notice else [])


@pytest.mark.parametrize(
    ("real", "cores", "gpus", "training", "preparing"),
    [(16, 16, 2, 8, 7), (64, 16, 2, 8, 7), (16, 16, 8, 8, 2), (8, 8, 2, 6, 1), (4, 16, 2, 4, 2), (4, 4, 1, 3, 1)],
)
def test_a_training_on_gpus_leaves_cores_over(monkeypatch, real, cores, gpus, training, preparing):
    monkeypatch.setattr(budget, "real_cores", lambda: real)
    result, one = settled(gpus, visible=8, cores=cores)
    assert (result.threads(one, gpus), result.preparing_threads) == (training, preparing)
    assert training + preparing <= cores


@pytest.mark.parametrize(("visible", "device"), [(0, "auto"), (2, "cpu")])
def test_a_training_on_the_cpu_takes_all_real_cores(monkeypatch, visible, device):
    monkeypatch.setattr(budget, "real_cores", lambda: 12)
    result, one = settled(2, visible, device=device)
    assert result.threads(one, 2) == 12


def test_a_scheduled_job_takes_one_gpu_unless_told_otherwise():
    shares = [result.training_gpus(one) for result, one in (settled(None, 0, False), settled(None, 0, False, gpus=4))]
    assert shares == [1, 4]


@pytest.mark.parametrize(
    ("visible", "settings", "message"),
    [(4, {"gpus": 3}, "gpus is 3, but the budget is 2"), (0, {"device": "cuda"}, "no CUDA device is visible")],
)
def test_what_the_machine_cannot_give_is_refused(visible, settings, message):
    with pytest.raises(UserError, match=message):
        settled(2, visible, **settings)
