"""One process for a local run that imports torch, transformers and MLflow once, and forks the jobs that need them.

Importing takes longer than a small point's training. Each job still has a process of its own, with its own streams,
environment and GPUs, since the server itself computes nothing and never starts CUDA.
"""

import atexit
import ctypes
import json
import os
import runpy
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import traceback
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

from snaketune.launch.forked import ADDRESS_VARIABLE, STEPS
from snaketune.utils.imports import without_garbage_collection
from snaketune.workflow.step import step_of

_READ_AT_IMPORT = {
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "OMP_NUM_THREADS": "1",  # A rank sets its own count.
    "PYTORCH_NVML_BASED_CUDA_CHECK": "1",  # Asking whether there is a GPU would otherwise start CUDA.
}
_STOPPING = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


def start_fork_server(log: Path) -> "subprocess.Popen[bytes] | None":
    """It serves until its standard input closes, which also happens when this process is killed."""
    folder = tempfile.mkdtemp(prefix="snaketune-")  # Only this user can enter it.
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    with socket.socket(socket.AF_UNIX) as listener, log.open("wb") as output:
        try:
            listener.bind(f"{folder}/socket")
        except OSError:  # A socket's path has about 100 characters at most. The jobs then import for themselves.
            return None
        listener.listen()
        os.environ[ADDRESS_VARIABLE] = listener.getsockname()
        return subprocess.Popen(
            [sys.executable, "-m", __name__, str(listener.fileno())],
            env=os.environ | _READ_AT_IMPORT,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            pass_fds=[listener.fileno()],
            start_new_session=True,  # A fork gets each signal once, from the process that stands in for it.
        )


def serve(listener: socket.socket) -> None:
    for number in (*_STOPPING, signal.SIGCHLD):
        signal.signal(number, signal.SIG_IGN)
    loaded: set[str] = set()
    while sys.stdin not in select.select([sys.stdin, listener], [], [])[0]:
        with listener.accept()[0] as client:
            streams = socket.recv_fds(client, 1, 3)[1]
            line = client.makefile().readline()
            if line.endswith("\n"):  # Else the client was killed.
                request = json.loads(line)
                for module in _modules_of(request["arguments"]) - loaded:
                    _load(module)
                    loaded.add(module)
                if not os.fork():
                    listener.close()
                    _supervise(client, streams, request)
            for stream in streams:
                os.close(stream)


def has_started_cuda() -> bool:
    """Until it is started, the driver answers every call with an error."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == 0


def _modules_of(arguments: list[str]) -> set[str]:
    if arguments[0] != STEPS:
        return {arguments[0]}
    return {STEPS, f"snaketune.steps.{arguments[1]}", step_of(arguments[1]).run.partition(":")[0]}


def _load(module: str) -> None:
    """If the server ends here, the jobs start as plain commands, and meet any error themselves."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # Some libraries run a program and ask how it ended.
    with without_garbage_collection():
        getattr(import_module(module), "preload", lambda: None)()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with suppress(ChildProcessError):  # Forks that ended meanwhile would stay as zombies.
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    if has_started_cuda():
        sys.exit(f"A library that {module} imports has started CUDA, which a fork cannot use.")


def _supervise(client: socket.socket, streams: list[int], request: dict[str, Any]) -> NoReturn:
    """In a process of its own, so that a job's end is reported even while the server imports."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_BLOCK, _STOPPING)  # Until the job no longer ignores them.
    if not (job := os.fork()):
        client.close()
        _run(streams, **request)

    def kill_when_client_is_gone() -> None:
        with suppress(OSError):
            client.recv(1)
        with suppress(ProcessLookupError):  # The client also goes when the job has ended.
            os.kill(job, signal.SIGKILL)

    for stream in streams:
        os.close(stream)
    with suppress(OSError):
        client.sendall(b"%d\n" % job)
    threading.Thread(target=kill_when_client_is_gone, daemon=True).start()
    status = os.waitstatus_to_exitcode(os.waitpid(job, 0)[1])
    with suppress(OSError):
        client.sendall(b"%d\n" % status)
    os._exit(0)


def _run(streams: list[int], arguments: list[str], folder: str, environment: dict[str, str]) -> NoReturn:
    status = 1
    try:
        from setproctitle import setproctitle

        setproctitle(" ".join([sys.executable, "-m", *arguments]))  # for top and nvidia-smi
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
            os.close(stream)
        sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
        os.chdir(folder)
        os.environ.clear()
        os.environ.update(environment)
        for number in _STOPPING:
            signal.signal(number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOPPING)
        sys.argv = arguments
        del sys.modules[arguments[0]]
        runpy.run_module(arguments[0], run_name="__main__", alter_sys=True)
        status = 0
    except SystemExit as end:
        status = end.code if isinstance(end.code, int) else int(end.code is not None)
        if isinstance(end.code, str):
            print(end.code, file=sys.stderr)
    except BaseException:
        traceback.print_exc()
    finally:
        with suppress(OSError):
            sys.stdout.flush()
            sys.stderr.flush()
        os._exit(status)


if __name__ == "__main__":
    serve(socket.socket(fileno=int(sys.argv[1])))
    os._exit(0)  # Tearing torch down takes a second.
