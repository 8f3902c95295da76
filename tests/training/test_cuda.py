"""These need a GPU, which CI does not have. `test_stand_in_gpu.py` covers what can be seen without one."""

from pathlib import Path

import pytest
import torch

from snaketune.launch.ranks import launch
from snaketune.workflow.paths import TrainingPaths
from tests.project import Trained
from tests.test_selftest import selftest
from tests.tiny import TASKS, experiment

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


def test_the_selftest_passes(project):
    status, output = selftest()
    assert (status, "no CUDA devices" in output) == (0, False), output


@pytest.mark.parametrize("task", TASKS)
def test_a_launched_job_on_all_gpus_follows_the_cpu(project, task):
    prepared = project.prepare(experiment(task, train={"dropout": 0, "steps": 8, "learning_rate": 5e-3}))
    expected = prepared.train("cpu")
    launch(prepared.on("cuda").training_request("cuda", torch.cuda.device_count()))
    assert Trained(TrainingPaths(Path("cuda"))).losses == pytest.approx(expected.losses, rel=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("task", TASKS)
def test_compiled_and_replayed_steps_follow_plain_ones_with_dropout_on(project, task):
    train = {"dropout": 0.1, "steps": 16, "learning_rate": 1e-3}
    prepared = project.prepare(experiment(task, train=train)).on("cuda")
    compiled, plain = prepared.but(compile=True).train(), prepared.training("plain")
    plain.stepper.passes.is_on = plain.stepper.updates.is_on = False
    plain.run()
    assert compiled.outcome["compiled"]
    assert compiled.losses == pytest.approx(Trained(plain.paths).losses, rel=1e-3)
