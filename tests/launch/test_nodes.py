"""Two agents as srun would start them, each in a network namespace that reaches only the other.

tests/workflow/on_slurm.sh tries the same under a real Slurm.
"""

import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

from snaketune.launch import node
from snaketune.training.requests import SILENCE_SECONDS
from snaketune.utils.errors import UserError
from snaketune.workflow.paths import TrainingPaths
from tests.project import Trained
from tests.stand_in_gpu import starting_with
from tests.tiny import experiment

ADDRESSES = ("192.0.2.1", "192.0.2.2")
STEP = {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0", "SLURM_STEP_NODELIST": "n[0-1]", "SLURM_STEP_NUM_TASKS": "2"}
TRAIN = {"steps": 20, "dropout": 0, "eval_steps": 10, "save_steps": 5, "max_grad_norm": None}
# So that the node is lost at a known step, however fast the machine is.
PAUSE = """
if "RANK" in os.environ and "PAUSE" in os.environ:
    import pathlib, time
    from snaketune.training.trainer import Trainer
    def train_step(trainer, original=Trainer.train_step):
        if trainer.progress.step == 12 and os.environ["RANK"] == os.environ["PAUSE"]:
            pathlib.Path("paused").touch()
            time.sleep(3600)
        original(trainer)
    Trainer.train_step = train_step
"""
IMPATIENT = """
if "SLURM_NODEID" in os.environ:
    from snaketune.training import requests
    requests.MEETING_SECONDS = 5
"""
STUCK = """
if os.environ.get("RANK") == "1":
    import time
    time.sleep(3600)
"""


def write_scontrol(folder, addresses=ADDRESSES):
    cases = "".join(f"n{at}) echo NodeName=n{at} NodeAddr={address} ;; " for at, address in enumerate(addresses))
    (folder / "scontrol").write_text(f'#!/bin/sh\ncase "$3" in {cases} *) echo n0 n1 ;; esac\n')
    (folder / "scontrol").chmod(0o755)
    return f"{folder}{os.pathsep}{os.environ['PATH']}"


def on_two_nodes(request):
    request = request.model_copy(update={"runtime": request.runtime.model_copy(update={"nodes": 2})})
    request.file.write_text(request.model_dump_json())
    request.failure.unlink(missing_ok=True)
    return request


class Nodes:
    def __init__(self, folder):
        self._folder, self._processes = folder, []
        self._holders = [subprocess.Popen(["unshare", "--net", "cat"], stdin=-1, stdout=-1) for _ in ADDRESSES]
        for holder in self._holders:  # It echoes once it is in its namespace.
            os.write(holder.stdin.fileno(), b"\n")
            holder.stdout.readline()
        self.ip(0, f"link add name wire type veth peer name wire netns {self._holders[1].pid}")
        for at, address in enumerate(ADDRESSES):
            for command in (f"address add {address}/24 dev wire", "link set wire up", "link set lo up"):
                self.ip(at, command)

    def ip(self, at, command):
        subprocess.run([*self._inside(at), "ip", *command.split()], check=True)

    def start(self, request, code="", which=(0, 1), **variables):
        site = self._folder / f"site_{len(self._processes)}"
        environment = os.environ | STEP | starting_with(site, code) | {"PATH": write_scontrol(site)} | variables
        environment.pop("GLOO_SOCKET_IFNAME", None)
        agents = [
            psutil.Popen(
                [*self._inside(at), sys.executable, "-m", "snaketune.launch.node", request.file],
                env=environment | {"SLURM_NODEID": str(at), "SLURMD_NODENAME": f"n{at}"},
            )
            for at in which
        ]
        self._processes += agents
        return agents

    def freeze(self, agent):
        for process in [agent, *agent.children(recursive=True)]:
            self._processes.append(process)
            process.send_signal(signal.SIGSTOP)

    def close(self):
        ranks = []
        for agent in self._processes:  # A rank that is stuck while it starts does not yet watch its agent.
            with suppress(psutil.NoSuchProcess):
                ranks += agent.children(recursive=True)
        for process in [*self._processes, *ranks, *self._holders]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        for holder in self._holders:
            holder.communicate()

    def _inside(self, at):
        return ["nsenter", f"--target={self._holders[at].pid}", "--net"]


@pytest.fixture
def nodes(tmp_path):
    if not shutil.which("ip") or subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode:
        pytest.skip("network namespaces need root and iproute2")
    nodes = Nodes(tmp_path)
    yield nodes
    nodes.close()


def losses(request):
    return Trained(TrainingPaths(request.folder)).losses


@pytest.mark.slow
@pytest.mark.parametrize(("ranks", "shard"), [(2, False), (4, True)])
@pytest.mark.promise
def test_two_nodes_train_as_one(project, nodes, ranks, shard):
    prepared = project.prepare(experiment("causal_lm", train=TRAIN | {"shard": shard}))
    request = on_two_nodes(prepared.training_request("two", ranks))
    assert [agent.wait(900) for agent in nodes.start(request)] == [0, 0]
    one, two = prepared.train("one"), Trained(TrainingPaths(request.folder))
    print("losses differ by", max(abs(a - b) for a, b in zip(one.losses, two.losses, strict=True)))
    assert (two.outcome["hardware"]["ranks"], two.outcome["sharded"]) == (ranks, shard)
    assert two.losses == pytest.approx(one.losses, abs=1e-4)
    assert two.outcome["validation"] == pytest.approx(one.outcome["validation"], rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fate", "lost"), [("killed", 1), ("killed", 0), ("frozen", 1), ("frozen", 0), ("unplugged", 1)]
)
def test_a_lost_node_ends_the_other_with_the_cause_and_the_retry_resumes(project, nodes, capfd, fate, lost):
    prepared = project.prepare(experiment("causal_lm", train=TRAIN | {"shard": lost == 1}))
    request = on_two_nodes(prepared.training_request("two", 2))
    agents = nodes.start(request, PAUSE, PAUSE=str(lost))
    while not (project.root / "paused").exists():
        assert [agent.poll() for agent in agents] == [None, None]
        time.sleep(0.2)
    ranks, start = [rank for agent in agents for rank in agent.children()], time.monotonic()
    if fate == "killed":
        agents[lost].kill()
    elif fate == "frozen":
        nodes.freeze(agents[lost])
    else:
        nodes.ip(lost, "link set wire down")
    assert agents[1 - lost].wait(60 if fate == "killed" else 1.25 * SILENCE_SECONDS + 60) == 1
    seconds, cause = time.monotonic() - start, request.failure.read_text()
    assert cause.startswith(f"Rank {lost} on the node n{lost} {'is gone' if fate == 'killed' else 'has not answered'}")
    assert not ranks[1 - lost].is_running()

    if (fate, lost) == ("killed", 1):
        assert [agent.wait(900) for agent in nodes.start(on_two_nodes(request), SLURM_JOB_ID="8")] == [0, 0]
        assert "resuming from step 10" in "".join(capfd.readouterr())
        assert losses(request) == pytest.approx(prepared.train("one").losses, abs=1e-4)
    print(f"{fate} node {lost}: the other ended after {seconds:.0f} s. {cause}")


@pytest.mark.slow
@pytest.mark.parametrize("alone", [0, 1])
def test_an_agent_does_not_wait_for_ever_for_a_node_that_never_starts(project, nodes, alone):
    request = on_two_nodes(project.prepare(experiment("causal_lm")).training_request("two", 2))
    [agent] = nodes.start(request, IMPATIENT, which=[alone])
    assert agent.wait(300) == 1
    assert request.failure.read_text().startswith("The nodes did not meet")


@pytest.mark.slow
def test_nor_does_a_rank_for_one_that_is_lost_while_it_starts(project, nodes):
    request = on_two_nodes(project.prepare(experiment("causal_lm")).training_request("two", 2))
    agents = nodes.start(request, STUCK + IMPATIENT.replace("SLURM_NODEID", "RANK"))
    assert agents[0].wait(300) == 1
    assert request.failure.read_text().startswith("The ranks did not meet")


@pytest.mark.parametrize(
    ("address", "tasks", "message"),
    [
        (ADDRESSES[0], "4", "one task on each of 2 nodes, but Slurm started 4 on 2"),
        ("127.0.1.1", "2", "has the address 127.0.1.1, which is no other host"),
        ("unknown", "2", "cannot find the IPv4 address of the node unknown"),
    ],
)
def test_an_agent_refuses_a_job_whose_nodes_could_not_meet(project, monkeypatch, address, tasks, message):
    def look_up(host):
        if host == "unknown":
            raise OSError("Name or service not known")
        return host

    monkeypatch.setattr(node.socket, "gethostbyname", look_up)
    path = write_scontrol(project.root, [address, ADDRESSES[1]])
    for name, value in (STEP | {"PATH": path, "SLURM_NODEID": "1", "SLURM_STEP_NUM_TASKS": tasks}).items():
        monkeypatch.setenv(name, value)
    request = on_two_nodes(project.prepare(experiment("causal_lm")).training_request("two", 2))
    with pytest.raises(UserError, match=message):
        node.agent_arguments(request)
