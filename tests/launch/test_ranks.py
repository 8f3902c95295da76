"""Which launcher runs, and how torchrun treats ranks that are told to stop."""

import os
import subprocess
import sys

import pytest

from snaketune.config.experiment import Experiment
from snaketune.launch.ranks import launch
from snaketune.training.requests import Request
from snaketune.utils.errors import UserError
from snaketune.utils.watchdog import OWNER_VARIABLE
from snaketune.workflow.params import TrainParams
from snaketune.workflow.runtime import Runtime
from tests.tiny import experiment

TORCHRUN = """
import sys
from snaketune.launch import torchrun
torchrun.SECONDS_TO_SAVE = int(sys.argv.pop(1))
torchrun.main()
"""
RANK = """
import os, signal, sys, time
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
os.write(1, b"training\\n")
signal.sigwait([signal.SIGTERM])
os.write(1, b"saving\\n")
time.sleep(float(sys.argv[1]))
os.write(1, b"saved\\n")
"""


@pytest.mark.parametrize(("allowed", "needed", "ending"), [(300, 1, "saved\nsaved\n"), (1, 300, "")])
def test_ranks_get_their_time_to_save_and_no_more_however_many_signals_come(allowed, needed, ending):
    options = ["--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2", "--no-python"]
    command = [sys.executable, "-c", TORCHRUN, str(allowed), *options, sys.executable, "-c", RANK, str(needed)]
    # Where torchrun has this setting, its own 30 s need not be waited out to see that they do not apply.
    environment = os.environ | {"TORCH_ELASTIC_SHUTDOWN_TIMEOUT": "0", OWNER_VARIABLE: str(os.getpid())}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as torchrun:
        for state in ("training\n", "saving\n"):
            assert [torchrun.stdout.readline() for _ in range(2)] == [state] * 2
            torchrun.terminate()
        assert torchrun.communicate(timeout=100)[0] == ending


def test_launcher_ray_goes_to_ray_and_names_the_extra_where_that_is_missing(tmp_path, monkeypatch):
    (tmp_path / "ray.py").write_text("raise ImportError")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    one = Experiment.model_validate(experiment("causal_lm"))
    params, runtime = TrainParams.of("a", one, one.points[0]), Runtime(launcher="ray", device="cpu")
    with pytest.raises(UserError, match="launcher: ray needs the extra `ray`"):
        launch(Request(params=params, runtime=runtime, weights=None, folder=tmp_path / "work"))
