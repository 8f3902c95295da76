"""Starting and stopping the process that mirrors trainings. Planning imports this module."""

import subprocess
import sys

from snaketune.workflow.paths import LOGS

MIRROR_LOG = LOGS / "mirror.log"
SECONDS_TO_STOP = 10


def start_mirror(experiments: list[str]) -> "subprocess.Popen[bytes]":
    """The mirror runs until its standard input closes, which also happens when this process is killed."""
    LOGS.mkdir(parents=True, exist_ok=True)
    with MIRROR_LOG.open("wb") as log:
        command = [sys.executable, "-m", "snaketune.tracking.mirror_process", *experiments]
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=log, stderr=log)


def stop_mirror(process: "subprocess.Popen[bytes]") -> None:
    if process.stdin:
        process.stdin.close()
    try:
        process.wait(SECONDS_TO_STOP)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
