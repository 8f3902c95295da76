import subprocess
import sys
from functools import partial

import pytest

from snaketune.config.experiment import Experiment
from snaketune.errors import UserError
from snaketune.hardware.gpus import Gpu, lease, select_visible
from snaketune.launch import budget, ranks
from snaketune.launch.budget import settle_budget
from snaketune.pipeline.jobs import Runtime, TrainJob
from snaketune.training.requests import Request
from tests.tiny import experiment

UUIDS = ["GPU-aaaa", "GPU-abbb", "GPU-cccc", "GPU-dddd"]
CARDS = [Gpu(uuid) for uuid in UUIDS]
HOLDER = f"""
import sys
from pathlib import Path
from snaketune.console import start_logging
from snaketune.hardware.gpus import Gpu, lease, select_visible
start_logging("holder")
with lease(select_visible({CARDS}, sys.argv[2]), int(sys.argv[3]), Path(sys.argv[1])) as gpus:
    print(*(gpu.uuid for gpu in gpus), flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def hold(tmp_path):
    holders = []

    def hold(inherited, count):
        command = [sys.executable, "-c", HOLDER, str(tmp_path), inherited, str(count)]
        holders.append(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True))
        return holders[-1]

    yield hold
    for holder in holders:
        holder.kill()
        holder.communicate()


def test_jobs_that_start_together_get_different_gpus_of_the_inherited_ones(hold):
    holders = [hold("3,0,2", 1) for _ in range(3)]
    assert sorted(holder.stdout.readline().strip() for holder in holders) == ["GPU-aaaa", "GPU-cccc", "GPU-dddd"]


def test_a_job_waits_for_all_that_it_needs_and_a_killed_holder_lets_go(hold):
    first = hold("0,1", 1)
    assert first.stdout.readline() == "GPU-aaaa\n"
    second = hold("GPU-aa,GPU-abbb", 2)  # the same two cards by other names
    assert "waiting for 2 free GPUs" in second.stdout.readline()
    third = hold("0,1", 1)
    assert third.stdout.readline() == "GPU-abbb\n"  # The one who waits holds nothing.
    first.kill()
    third.stdin.close()
    third.stdin = None
    assert second.stdout.readline() == "GPU-aaaa GPU-abbb\n"


@pytest.mark.parametrize(
    ("inherited", "cards"),
    [(None, [0, 1, 2, 3]), ("", []), ("-1", []), ("2, 0", [2, 0]), ("1,9,2", [1]), ("GPU-c,GPU-a", [2])],
)
def test_the_inherited_variable_is_read_as_cuda_reads_it(inherited, cards):
    assert select_visible(CARDS, inherited) == [CARDS[index] for index in cards]


def test_ranks_are_started_with_their_leased_gpus_and_their_share_of_the_cores(hold, tmp_path, monkeypatch):
    assert hold("3", 1).stdout.readline() == "GPU-dddd\n"
    monkeypatch.setattr(ranks, "visible_gpus", lambda: select_visible(CARDS, "3,2,0,1"))
    monkeypatch.setattr(ranks, "lease", partial(lease, folder=tmp_path))
    monkeypatch.setattr(ranks, "real_cores", lambda: 6)
    one = Experiment.model_validate(experiment("causal_lm"))
    job, runtime = TrainJob.of("a", one, one.points[0]), Runtime(ranks=2, threads=16)
    request = Request(job=job, runtime=runtime, weights=None, folder=tmp_path / "work")
    record = ["sh", "-c", 'echo $CUDA_VISIBLE_DEVICES $OMP_NUM_THREADS > "$0"', str(request.outcome)]
    monkeypatch.setattr(ranks, "_command", lambda _: record)
    ranks.launch(request)
    assert request.outcome.read_text() == "GPU-cccc,GPU-aaaa 3\n"
    assert Request.model_validate_json(request.file.read_text()).runtime.device == "cuda"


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
