"""A command that runs in a fork behaves as the plain command does."""

import os
import shutil
import signal
import subprocess
import sys

import psutil
import pytest

from snaketune.launch.fork_server import start_fork_server
from snaketune.launch.forked import ADDRESS_VARIABLE
from tests.workflow.observing import all_gone, wait_for

TOY = """
import os, signal, sys, time

def preload():
    open(os.environ["PRELOADS"], "a").write("x")
    if "STARTS_CUDA" in os.environ:
        __import__("ctypes").CDLL("libcuda.so.1").cuInit(0)

if __name__ == "__main__":
    exec(sys.argv[1])
"""
DRIVER = (
    "static int started; int cuInit(int f) { started = 1; return 0; } "
    "int cuDeviceGetCount(int *count) { return started ? 0 : 3; }"
)
CLIENT = "from snaketune.launch import forked; forked.SERVED.add('toy'); forked.main()"


@pytest.fixture
def serve(tmp_path, monkeypatch):
    (tmp_path / "toy.py").write_text(TOY)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("PRELOADS", str(tmp_path / "preloads"))
    monkeypatch.setenv(ADDRESS_VARIABLE, "off")
    servers = []

    def start():
        servers.append(start_fork_server(tmp_path / "server.log"))
        return servers[-1]

    yield start
    for server in servers:
        server.stdin.close()
        server.wait(60)


def job(code, **options):
    command = [sys.executable, "-c", CLIENT, "-m", "toy", code]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def is_forked():
    return job("print('snaketune' in sys.modules)").communicate()[0] == "True\n"


@pytest.mark.parametrize(
    ("code", "status", "error"),
    [
        ("pass", 0, ""),
        ("sys.exit(3)", 3, ""),
        ("sys.exit('the cause')", 1, "the cause\n"),
        ("1 / 0", 1, "ZeroDivisionError: division by zero\n"),
        ("os.kill(os.getpid(), signal.SIGKILL)", -signal.SIGKILL, ""),
        ("os.kill(os.getpid(), signal.SIGTERM); time.sleep(9)", -signal.SIGTERM, ""),
    ],
)
def test_it_ends_as_the_plain_command_does(serve, code, status, error):
    for with_server in (False, True):
        if with_server:
            serve()
        process = job(code)
        said = process.communicate()[1]
        assert (is_forked(), process.returncode, said[-len(error) :]) == (with_server, status, error)


def test_jobs_share_the_import_and_nothing_else(serve, tmp_path):
    serve()
    (tmp_path / "elsewhere").mkdir()
    code = "print(os.getenv('CARD'), os.path.basename(os.getcwd()), hasattr(os, 'mark')); os.mark = 1"
    first = job(code, env=os.environ | {"CARD": "GPU-1"}, cwd=tmp_path / "elsewhere").communicate()[0]
    second = job(code, cwd=tmp_path).communicate()[0]
    assert (first, second) == ("GPU-1 elsewhere False\n", f"None {tmp_path.name} False\n")
    assert (tmp_path / "preloads").read_text() == "x"


def test_a_signal_is_passed_on_and_a_kill_takes_the_fork_along(serve):
    serve()
    waiting = "signal.signal(signal.SIGTERM, lambda *_: sys.exit(7)); print(os.getpid()); time.sleep(600)"
    for number, status in ((signal.SIGTERM, 7), (signal.SIGKILL, -signal.SIGKILL)):
        process = job(waiting)
        fork = psutil.Process(int(process.stdout.readline()))
        assert fork.pid != process.pid
        process.send_signal(number)
        assert process.wait(60) == status
        wait_for(lambda fork=fork: all_gone([fork]), seconds=60)


def test_jobs_go_on_without_a_server_that_has_died(serve):
    server = serve()
    assert is_forked()
    server.kill()
    server.wait()
    assert job("print('alone')").communicate()[0] == "alone\n"


@pytest.mark.skipif(not shutil.which("gcc"), reason="the stand-in driver needs a compiler")
@pytest.mark.parametrize("starts_cuda", [False, True])
def test_no_job_is_forked_once_an_import_has_started_cuda(serve, tmp_path, monkeypatch, starts_cuda):
    build = ["gcc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(build, input=DRIVER, text=True, check=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path), prepend=os.pathsep)
    if starts_cuda:
        monkeypatch.setenv("STARTS_CUDA", "1")
    serve()
    assert job("print('snaketune' in sys.modules)").communicate()[0] == f"{not starts_cuda}\n"
