"""What a Ray cluster can give a training, and over which network its workers meet."""

import os
import time
from typing import Any

import ray
from ray.train.torch import TorchConfig
from ray.util.placement_group import placement_group, remove_placement_group

from snaketune.launch.node import bind_gloo_to
from snaketune.utils.console import log
from snaketune.utils.errors import UserError

SECONDS_TO_GROW = 20 * 60
"""How long an autoscaler may take to start the nodes that a training needs."""

# Ray has no call that tells of an autoscaler. Its cluster launcher and KubeRay set these on their nodes.
_SIGNS_OF_AN_AUTOSCALER = ("RAY_NODE_TYPE_NAME", "RAY_OVERRIDE_RESOURCES", "RAY_USAGE_STATS_KUBERAY_IN_USE")


def can_grow() -> bool:
    look = ray.remote(num_cpus=0)(lambda: any(name in os.environ for name in _SIGNS_OF_AN_AUTOSCALER))
    return ray.get(look.remote())


def choose_device() -> str:
    """An autoscaler that is down to its head node still has GPUs to give."""
    if ray.cluster_resources().get("GPU") or can_grow():
        return "cuda"
    log.warning("The Ray cluster has no GPU: training runs on its CPUs.")
    return "cpu"


def require_room(workers: int, each: dict[str, int]) -> None:
    """Ray Train would try again for ever. Room that other jobs fill counts: those are worth waiting for."""
    if _room(each) >= workers:
        return
    kind = "GPU" if each.get("GPU") else "CPU"
    if can_grow():
        log.info("waiting up to %d minutes for the autoscaler to add %s nodes", SECONDS_TO_GROW // 60, kind)
        demand, deadline = placement_group([each] * workers), time.monotonic() + SECONDS_TO_GROW
        while _room(each) < workers and time.monotonic() < deadline:
            time.sleep(1)
        remove_placement_group(demand)
    if (room := _room(each)) < workers:
        advice = "Lower gpus, or add nodes." if room or kind == "CPU" else "Add GPU nodes, or set device: cpu."
        raise UserError(f"gpus is {workers}, but the Ray cluster has room for {room} {kind} workers. {advice}")


def _room(each: dict[str, int]) -> int:
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    return sum(min(int(node.get(name, 0) // amount) for name, amount in each.items()) for node in nodes)


def bind_gloo_to_the_nodes_address() -> None:
    bind_gloo_to(ray.util.get_node_ip_address())


class _Backend(TorchConfig().backend_cls):  # type: ignore[misc]
    def on_start(self, worker_group: Any, backend_config: TorchConfig) -> None:
        # On CPUs Ray makes a gloo group of its own, before any code of the worker runs.
        worker_group.execute(bind_gloo_to_the_nodes_address)
        super().on_start(worker_group, backend_config)


class ReachableTorchConfig(TorchConfig):
    @property
    def backend_cls(self) -> type:
        return _Backend
