"""The steps as the processes that Snakemake starts, and a real tracking server."""

import os
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress

from tests.receipts import step_arguments
from tests.tracking.made_up import NAME, experiment


def arguments(step, at=None):
    return step_arguments(step, NAME, experiment(), at)


def command(step, at=None):
    return [sys.executable, "-m", "snaketune.steps.main", *arguments(step, at)]


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.1)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def tracking_server(folder, port):
    """Serves `folder`/mlflow.db on loopback, with all that calls out or runs in the background turned off."""
    quiet = {
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "MLFLOW_MODEL_CATALOG_URI": "",
    }
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("MLFLOW_")}
    options = ["--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    with (folder / "server.log").open("wb") as log:
        server = subprocess.Popen(
            [sys.executable, "-m", "mlflow", "server", *options],
            cwd=folder,
            env=inherited | quiet,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )

    def answers():
        assert server.poll() is None, (folder / "server.log").read_text()
        with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/health", timeout=5):
            return True

    try:
        wait_until(answers)
        yield
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()
