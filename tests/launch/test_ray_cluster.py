"""A real Ray on loopback. Its GPUs are only declared, and the test plays the autoscaler."""

import os
import subprocess
import sys
from importlib.util import find_spec

import pytest

from snaketune.launch.ray_train import offline_environment

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not find_spec("ray"), reason="needs the extra `ray`")]

# In a process of its own, since Ray reads what keeps it offline when it is imported.
CLUSTER = """
import os, time
from concurrent.futures import ThreadPoolExecutor
import pytest, ray
from ray.cluster_utils import Cluster
from snaketune.utils.errors import UserError
from snaketune.launch import ray_cluster
node = {{"num_cpus": 2, "object_store_memory": 100_000_000, "node_ip_address": "127.0.0.1"}}
one_gpu = {{"CPU": 1, "GPU": 1}}
cluster = Cluster(initialize_head=True, head_node_args=node | {{"include_dashboard": False}})
try:
    ray.init(address=cluster.address, _node_ip_address="127.0.0.1")
{checks}
finally:
    ray.shutdown()
    cluster.shutdown()
"""
FIXED = """
    assert ray_cluster.choose_device() == "cpu"
    ray_cluster.require_room(2, {"CPU": 1})
    with pytest.raises(UserError, match="gpus is 3, but the Ray cluster has room for 2 CPU workers"):
        ray_cluster.require_room(3, {"CPU": 1})
    with pytest.raises(UserError, match="room for 0 GPU workers. Add GPU nodes, or set device: cpu"):
        ray_cluster.require_room(1, one_gpu)

    from ray.train import RunConfig, ScalingConfig
    from ray.train.torch import TorchTrainer
    def worker():
        assert os.environ["GLOO_SOCKET_IFNAME"] == "lo"
    TorchTrainer(
        worker,
        scaling_config=ScalingConfig(num_workers=1),
        torch_config=ray_cluster.ReachableTorchConfig(),
        run_config=RunConfig(storage_path=os.getcwd()),
    ).fit()
"""
AUTOSCALED = """
    assert ray_cluster.choose_device() == "cuda"
    ray_cluster.SECONDS_TO_GROW = 120
    waiting = ThreadPoolExecutor().submit(ray_cluster.require_room, 2, one_gpu)
    while not (waiting.done() or ray.util.placement_group_table()):
        time.sleep(0.1)
    cluster.add_node(**node, num_gpus=2)
    waiting.result()
    ray.get(ray.util.placement_group([one_gpu] * 2).ready(), timeout=60)  # The request itself holds nothing.
    ray_cluster.require_room(2, one_gpu)  # Busy GPUs are no fault.
    ray_cluster.SECONDS_TO_GROW = 1
    with pytest.raises(UserError, match="gpus is 3, but the Ray cluster has room for 2 GPU workers. Lower gpus"):
        ray_cluster.require_room(3, one_gpu)
"""


def on_a_cluster(checks, home, **variables):
    environment = os.environ | offline_environment(home) | variables
    command = [sys.executable, "-c", CLUSTER.format(checks=checks)]
    subprocess.run(command, cwd=home, env={name: value for name, value in environment.items() if value}, check=True)


def test_a_fixed_cluster_refuses_too_many_workers_and_gloo_binds_to_the_nodes_address(tmp_path):
    on_a_cluster(FIXED, tmp_path, GLOO_SOCKET_IFNAME=None)


def test_an_autoscaler_without_gpus_is_asked_for_them_for_a_limited_time(tmp_path):
    on_a_cluster(AUTOSCALED, tmp_path, RAY_NODE_TYPE_NAME="head")
