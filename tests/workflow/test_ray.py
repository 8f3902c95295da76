"""Whisper under Ray Train, on two real nodes on loopback and on a local instance, against torchrun."""

import os
import signal
import subprocess
import sys

import psutil
import pytest
from safetensors.torch import load_file
from torch.testing import assert_close

from snaketune.launch.ray_train import offline_environment
from snaketune.workflow.paths import TrainingPaths
from tests.project import Project, Trained
from tests.tiny import experiment
from tests.workflow.observing import all_gone, descendants, steps_done, wait_for

pytestmark = pytest.mark.slow

# A CPU a node, so that two workers cannot share one.
CLUSTER = """
import sys
import ray
from ray.cluster_utils import Cluster
node = {"num_cpus": 1, "object_store_memory": 100_000_000, "node_ip_address": "127.0.0.1"}
cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
try:
    cluster.add_node(**node)
    cluster.wait_for_nodes()
    print("address", cluster.address, len(cluster.list_all_nodes()), flush=True)
    sys.stdin.read()
finally:
    cluster.shutdown()
"""


@pytest.fixture
def cluster(tmp_path_factory, monkeypatch):
    pytest.importorskip("ray")
    home = tmp_path_factory.mktemp("home")
    for name, value in offline_environment(home).items():
        monkeypatch.setenv(name, value)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", CLUSTER], cwd=home, **pipes) as process:
        _, address, nodes = next(line for line in process.stdout if line.startswith("address")).split()
        assert nodes == "2"
        yield address
        process.communicate()


@pytest.mark.promise
def test_ray_matches_torchrun(materials, tmp_path, cluster):
    def train(name, **launcher):
        """In a project of its own, since one cache would serve all three from one training."""
        project = Project(tmp_path / name, materials)
        project.configure(tiny=experiment("speech_seq2seq", train={"steps": 20}, gpus=2, device="cpu", **launcher))
        point = "results/tiny/size_all/percent_100/seed_0"
        assert "training on" in project.snakemake(f"{point}/model", gpus=2)
        assert any(project.root.glob("results/.cache/*/*/ray/*")) == bool(launcher)
        return Trained(TrainingPaths(project.root / point))

    expected = train("torchrun")
    others = train("nodes", launcher="ray", ray_address=cluster), train("local", launcher="ray")
    for trained in others:
        assert trained.losses == pytest.approx(expected.losses, abs=1e-5)
        assert_close(
            *(load_file(run.paths.model / "model.safetensors") for run in (trained, expected)), atol=1e-4, rtol=0
        )


def test_ctrl_c_leaves_a_checkpoint_on_ray_too(project):
    pytest.importorskip("ray")
    project.configure(tiny=experiment("causal_lm", train={"steps": 100_000}, launcher="ray", gpus=2, device="cpu"))
    point = project.root / "results/tiny/size_all/percent_100/seed_0"
    run = project.start(gpus=2)
    wait_for(lambda: run.poll() is not None or steps_done(point) > 30)
    processes = psutil.Process(run.pid).children(recursive=True)
    assert descendants(run, "snaketune.launch.ray_train")
    assert not descendants(run, "snaketune.launch.torchrun")
    os.killpg(run.pid, signal.SIGINT)
    output = run.communicate(timeout=120)[0]
    [checkpoint] = point.glob("work/*/checkpoints/step_*")
    assert checkpoint.name == f"step_{steps_done(point)}"
    assert f"Stopped by a signal at step {steps_done(point)}." in output
    wait_for(lambda: all_gone(processes), seconds=60)
