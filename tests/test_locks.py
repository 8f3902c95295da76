"""With real processes, whose flock fails as it does on Lustre or NFS mounted without locks."""

import subprocess
import sys

import pytest

HOLDER = """
import errno, fcntl, socket, sys
from pathlib import Path
path, fault, host, wait = sys.argv[1:]
def refuse(*_):
    raise OSError(getattr(errno, fault), fault)
if fault != "none":
    fcntl.flock = refuse
socket.gethostname = lambda: host
from snaketune.utils import locks
from snaketune.utils.console import start_logging
start_logging(host)
locks.LEASE_SECONDS, locks._QUIET_SECONDS = 2.0, 0.1
try:
    with locks.locked(Path(path), wait=wait == "True"):
        print("held", flush=True)
        sys.stdin.read()
except TimeoutError:
    print("refused")
"""


@pytest.fixture
def hold(tmp_path):
    holders = []

    def hold(fault, wait=True):
        command = [sys.executable, "-c", HOLDER, str(tmp_path / "lock"), fault, f"node{len(holders)}", str(wait)]
        holders.append(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True))
        return holders[-1]

    yield hold
    for holder in holders:
        holder.kill()
        holder.communicate()


@pytest.mark.parametrize("fault", ["none", "ENOSYS"])
def test_a_retry_on_another_node_says_that_it_waits_and_outlasts_a_killed_holder(hold, fault):
    first = hold(fault)
    assert first.stdout.readline() == "held\n"
    assert hold(fault, wait=False).communicate(timeout=60)[0].endswith("refused\n")
    retry = hold(fault)
    assert "waiting for the job that holds" in retry.stdout.readline()
    first.kill()
    assert retry.communicate(timeout=60)[0] == "held\n"


def test_without_flock_a_dead_holder_does_not_pass_for_a_living_one(hold):
    first = hold("ENOLCK")
    assert first.stdout.readline() == "held\n"
    first.kill()
    assert hold("ENOLCK", wait=False).communicate(timeout=60)[0].endswith("held\n")


def test_a_holder_that_was_taken_for_dead_ends(hold, tmp_path):
    first = hold("ENOSYS")
    assert first.stdout.readline() == "held\n"
    (tmp_path / "lock.lease").unlink()
    assert first.wait(timeout=60) == 1
    assert "lost its lock" in first.stdout.read()
