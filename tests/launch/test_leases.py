"""Shares of cards, held by real processes."""

import subprocess
import sys
import time
from functools import partial

import pytest

from snaketune.config.experiment import Experiment
from snaketune.hardware.gpus import select_visible
from snaketune.launch import processes, ranks
from snaketune.launch.budget import with_room
from snaketune.launch.leases import Claim, granted, lease
from snaketune.training.requests import Request
from snaketune.utils.errors import UserError
from snaketune.workflow.params import TrainParams
from snaketune.workflow.runtime import CardBudget, Runtime
from tests.stand_in_gpu import CARDS
from tests.tiny import experiment

HOLDER = f"""
import sys
from pathlib import Path
from snaketune.hardware.gpus import Gpu, select_visible
from snaketune.launch.leases import lease
folder, inherited, count, share = sys.argv[1:]
with lease(select_visible({CARDS}, inherited), int(count), float(share), folder=Path(folder)) as gpus:
    print(*(gpu.uuid for gpu in gpus), flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def hold(tmp_path):
    holders = []

    def hold(inherited, count=1, share=1):
        """Returns once the holder has taken its place in the line."""
        command = [sys.executable, "-c", HOLDER, str(tmp_path), inherited, str(count), str(share)]
        holders.append(holder := subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True))
        while holder.poll() is None and not any(tmp_path.glob(f"*-{holder.pid}.json")):
            time.sleep(0.01)
        return holder

    yield hold
    for holder in holders:
        holder.kill()
        holder.communicate()


def cards_of(holder):
    return holder.stdout.readline().split()


def test_jobs_get_different_cards_of_the_inherited_ones(hold):
    assert sorted(cards_of(hold("3,0,2")) for _ in range(3)) == [["GPU-aaaa"], ["GPU-cccc"], ["GPU-dddd"]]


def test_a_large_job_is_not_starved_by_small_ones_that_keep_coming_and_a_kill_frees_every_share(hold):
    small = [hold("0,1", share=0.25) for _ in range(4)]
    assert [cards_of(holder) for holder in small] == [["GPU-aaaa"], ["GPU-abbb"]] * 2
    large = hold("GPU-aa,GPU-abbb", count=2)  # the same two cards by other names
    later = hold("0,1", share=0.25)  # There is room for it, and the large job would wait for ever if it took that.
    for holder in small:
        holder.kill()
    assert sorted(cards_of(large)) == ["GPU-aaaa", "GPU-abbb"]
    large.kill()
    assert len(cards_of(later)) == 1


def test_a_projects_jobs_keep_to_its_budget_of_cards_and_leave_the_rest_to_others():
    def claim(project, held=()):
        return Claim(project=project, most_cards=1, candidates=["a", "b"], count=1, share=0.5, held=held)

    assert granted({"1": claim("mine", ["a"]), "2": claim("mine")}, "2") == ["a"]
    full = {"1": claim("mine", ["a"]), "2": claim("mine", ["a"])}
    assert granted(full | {"3": claim("mine")}, "3") is None
    assert granted(full | {"3": claim("another")}, "3") == ["b"]


def request_for(runtime, folder):
    one = Experiment.model_validate(experiment("causal_lm"))
    return Request(params=TrainParams.of("a", one, one.points[0]), runtime=runtime, weights=None, folder=folder)


def test_ranks_are_started_with_their_leased_gpus_and_their_share_of_the_cores(hold, tmp_path, monkeypatch):
    assert cards_of(hold("3")) == ["GPU-dddd"]
    monkeypatch.setattr(ranks, "visible_gpus", lambda: select_visible(CARDS, "3,2,0,1"))
    monkeypatch.setattr(ranks, "lease", partial(lease, folder=tmp_path))
    monkeypatch.setattr(ranks, "real_cores", lambda: 6)
    request = request_for(Runtime(ranks=2, threads=16), tmp_path / "work")
    record = ["sh", "-c", 'echo $CUDA_VISIBLE_DEVICES $OMP_NUM_THREADS > "$0"', str(request.outcome)]
    monkeypatch.setattr(processes, "_command", lambda _: record)
    ranks.launch(request)
    assert request.outcome.read_text() == "GPU-cccc,GPU-aaaa 3\n"
    assert Request.model_validate_json(request.file.read_text()).runtime.device == "cuda"


def test_a_job_that_was_planned_for_cuda_stops_without_it(tmp_path, monkeypatch):
    monkeypatch.setattr(ranks, "visible_gpus", list)
    with pytest.raises(UserError, match="is to run on CUDA"):
        ranks.launch(request_for(Runtime(device="cuda"), tmp_path))


@pytest.mark.parametrize(
    ("policy", "cards", "ranks_and_share"),
    [
        ("fewest", 0.6, (1, 0.625)),
        ("fewest", 1.5, (2, 1)),
        ("all_if_large", 0.6, (2, 1)),
        ("all_if_large", 0.2, (1, 0.25)),
        ("given", 0.1, (2, 1)),
    ],
)
def test_a_model_takes_all_cards_if_it_needs_them_is_told_to_or_is_large_and_last(policy, cards, ranks_and_share):
    runtime = with_room(Runtime(ranks=2, budget=CardBudget(cards=2, jobs_per_card=8, ranks=policy)), cards)
    assert (runtime.ranks, runtime.card_share) == ranks_and_share
