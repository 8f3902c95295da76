"""Carrying out a request: lease its GPUs, start its ranks, and name the cause if they fail."""

import os
import re
import signal
import subprocess
import sys
from contextlib import ExitStack

from snaketune.errors import UserError
from snaketune.files import remove
from snaketune.launch.budget import real_cores
from snaketune.launch.devices import lease, visible_gpus
from snaketune.launch.forked import python_options
from snaketune.launch.slurm import srun_command
from snaketune.pipeline.jobs import EvaluateJob
from snaketune.training.requests import Request
from snaketune.watchdog import minds_hangups, own_descendants
from snaketune.weight_files import require_whole_weights


def launch(request: Request) -> None:
    if request.weights:
        require_whole_weights(request.weights)
    runtime = request.runtime
    on_cluster = runtime.nodes > 1 or (runtime.launcher == "ray" and runtime.ray_address is not None)
    gpus = [] if runtime.device == "cpu" or on_cluster else visible_gpus()
    if not on_cluster:
        if runtime.device == "cuda" and not gpus:
            raise UserError("The experiment has device: cuda, but no CUDA device is visible.")
        threads = max(1, min(runtime.threads, real_cores()) // runtime.ranks)
        runtime = runtime.model_copy(update={"device": "cuda" if gpus else "cpu", "threads": threads})
    elif runtime.nodes > 1:
        runtime = runtime.model_copy(update={"threads": max(1, runtime.threads * runtime.nodes // runtime.ranks)})
    request = request.model_copy(update={"runtime": runtime})
    request.folder.mkdir(parents=True, exist_ok=True)
    remove(request.failure)
    remove(request.running)
    request.file.write_text(request.model_dump_json(), encoding="utf-8")
    own_descendants()
    with ExitStack() as stack:
        environment = os.environ | {"OMP_NUM_THREADS": str(runtime.threads)}
        if not on_cluster:
            leased = stack.enter_context(lease(gpus, runtime.ranks)) if gpus else []
            environment["CUDA_VISIBLE_DEVICES"] = ",".join(gpu.uuid for gpu in leased)
        status, last_words, was_stopped = _run(request, environment)
    if not request.outcome.exists():
        cause = request.failure.read_text(encoding="utf-8") if request.failure.exists() else ""
        raise UserError(_cause(cause, status, last_words, was_stopped))


def _command(request: Request) -> list[str]:
    if request.runtime.nodes > 1:
        return srun_command(request)
    if request.runtime.launcher == "ray":
        return [sys.executable, "-m", "snaketune.launch.ray_train", str(request.file)]
    worker = ("snaketune.training.worker", str(request.file))
    if request.runtime.ranks == 1 and isinstance(request.job, EvaluateJob):
        # torchrun's own start is a quarter of a small scoring job.
        return [sys.executable, *python_options(), "-m", *worker]
    return torchrun_command(request.runtime.ranks, *worker)


def torchrun_command(ranks: int, module: str, *arguments: str) -> list[str]:
    return [
        *(sys.executable, *python_options(), "-m", "snaketune.launch.torchrun"),
        "--standalone",  # A free port, so that jobs can run side by side.
        "--local-addr=127.0.0.1",
        f"--nproc-per-node={ranks}",
        *("--no-python", sys.executable, "-u", *python_options(), "-m", module, *arguments),
    ]


def _run(request: Request, environment: dict[str, str]) -> tuple[int, str, bool]:
    """Returns the launcher's exit status, the end of what it wrote to the log, and whether it was told to stop."""
    command, is_srun = _command(request), request.runtime.nodes > 1
    if sys.platform == "linux" and request.runtime.launcher != "ray" and not is_srun:
        environment.setdefault("GLOO_SOCKET_IFNAME", "lo")
    # In its own session it gets a signal once, from here, and not a second time from the terminal.
    launcher = subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, start_new_session=True)
    signals = [signal.SIGTERM, signal.SIGINT, *([signal.SIGHUP] if minds_hangups() else [])]
    was_stopped = False

    def stop_once(*_: object) -> None:
        nonlocal was_stopped
        if not was_stopped:  # A second signal would cut Ray's checkpoint short.
            was_stopped = True
            if is_srun and request.running.exists():  # srun would answer a signal by killing the ranks.
                remove(request.running)
            else:
                launcher.terminate()

    before = [signal.signal(number, stop_once) for number in signals]
    tail = b""
    assert launcher.stderr
    for line in launcher.stderr:
        tail = (tail + line)[-20_000:]
        try:
            os.write(2, line)
        except OSError:  # A full disk must not hide the cause, which is that the disk is full.
            continue
    launcher.wait()
    for number, handler in zip(signals, before, strict=True):
        signal.signal(number, handler)
    return launcher.returncode, tail.decode(errors="replace"), was_stopped


def _cause(recorded: str, status: int, last_words: str, was_stopped: bool) -> str:
    if "No space left on device" in recorded + last_words:
        return "The disk is full (No space left on device). Make room; the same command then resumes."
    if was_stopped:
        return recorded or "Stopped by a signal."
    if recorded and "forcefully exiting" in last_words:
        return recorded  # torchrun itself killed the ranks that were left waiting for the one that failed.
    # A rank that is killed records nothing, and the others record only that it is gone.
    reported = re.search(r"exitcode\s*: -\d+ .*?\((SIG(?!TERM)\w+)\)", last_words)
    death = reported[1] if reported else signal.Signals(-status).name if status < 0 else None
    if death and death != "SIGTERM":
        hint = ", as the system does when memory runs out" if death == "SIGKILL" else ""
        return f"A rank was ended by {death}{hint}. The same command resumes from the last checkpoint."
    if lost := not recorded and re.search(r"srun: error: (\S+: task \d+: Killed|Node failure on \S+)", last_words):
        return f"A node was lost ({lost[1]}). A retry resumes from the last checkpoint."
    if not recorded and (death or "SignalException" in last_words):
        return "Stopped by a signal."
    return recorded or "The ranks ended without a result: " + " ".join(last_words.strip().splitlines()[-1:])
