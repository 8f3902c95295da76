"""One node of a job that has several: `srun python -m snaketune.launch.node REQUEST` becomes its torchrun agent."""

import ipaddress
import os
import re
import socket
import subprocess
import sys

import psutil

from snaketune.launch.torchrun import run_torchrun
from snaketune.training.requests import MEETING_SECONDS, Request
from snaketune.utils.errors import UserError
from snaketune.utils.watchdog import own_descendants

_PORTS = range(20_000, 30_000)  # Below those that Linux hands out by itself.


def bind_gloo_to(own_address: str) -> None:
    """gloo would listen where the host's name points: on Ubuntu at 127.0.1.1, which no other node reaches."""
    for interface, addresses in psutil.net_if_addrs().items():
        if any(address.address == own_address for address in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)


def agent_arguments(request: Request) -> list[str]:
    nodes, rank = request.runtime.nodes, int(os.environ["SLURM_NODEID"])
    names = _scontrol("hostnames", os.environ["SLURM_STEP_NODELIST"]).split()
    tasks = int(os.environ["SLURM_STEP_NUM_TASKS"])
    if (len(names), tasks) != (nodes, nodes):
        raise UserError(f"The job needs one task on each of {nodes} nodes, but Slurm started {tasks} on {len(names)}.")
    # A node's own name may point at its loopback, so it goes by the address from which it reaches another.
    peer = _address_of(names[0 if rank else 1])
    own = _own_address_towards(peer)
    bind_gloo_to(own)
    step = 31 * int(os.environ["SLURM_JOB_ID"]) + int(os.environ["SLURM_STEP_ID"])
    return [
        *(f"--nnodes={nodes}", f"--node-rank={rank}", f"--nproc-per-node={request.runtime.ranks // nodes}"),
        *(f"--master-addr={peer if rank else own}", f"--master-port={_PORTS[step % len(_PORTS)]}"),
        *(f"--local-addr={own}", f"--rdzv-conf=timeout={MEETING_SECONDS}"),
        *("--no-python", sys.executable, "-u", "-m", "snaketune.training.worker", str(request.file)),
    ]


def _scontrol(*what: str) -> str:
    run = subprocess.run(["scontrol", "show", *what], capture_output=True, text=True, check=False)
    if run.returncode:
        raise UserError(f"`scontrol show {' '.join(what)}` failed: {run.stderr.strip()}")
    return run.stdout


def _address_of(node: str) -> str:
    """Slurm's name for a node need not be that of its host."""
    found = re.search(r"NodeAddr=(\S+)", _scontrol("node", node))
    host = found[1] if found else node
    try:
        address = socket.gethostbyname(host)
    except OSError as error:
        raise UserError(f"{socket.gethostname()} cannot find the IPv4 address of the node {host}: {error}") from error
    if ipaddress.ip_address(address).is_loopback:
        raise UserError(f"On {socket.gethostname()} the node {host} has the address {address}, which is no other host.")
    return address


def _own_address_towards(peer: str) -> str:
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        try:
            probe.connect((peer, _PORTS[0]))  # It only looks the route up, and sends nothing.
        except OSError as error:
            raise UserError(f"{socket.gethostname()} has no route to the node at {peer}: {error}") from error
        return probe.getsockname()[0]


def _run_agent(arguments: list[str]) -> None:
    from torch.distributed import DistError

    try:
        run_torchrun(arguments)
    except DistError as error:
        raise UserError(
            f"The nodes did not meet ({str(error).splitlines()[0].rstrip('.')}). They must reach each other on the "
            f"TCP ports from {_PORTS[0]} up."
        ) from error


def main() -> None:
    request = Request.read(sys.argv[1])
    own_descendants()  # The ranks end with this process, since the job's own is on another host.
    try:
        _run_agent(agent_arguments(request))
    except UserError as error:
        request.record_failure(str(error))
        sys.exit(str(error))


if __name__ == "__main__":
    main()
