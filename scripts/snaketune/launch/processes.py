"""A job's launcher and ranks: starting them, passing on signals, and naming the cause if they fail."""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from typing import Self

from snaketune.hardware.gpus import Gpu
from snaketune.launch.forked import python_options
from snaketune.launch.slurm import srun_command
from snaketune.training.requests import READY_FOR_NEXT, TAKES_MORE, Request
from snaketune.utils.errors import UserError
from snaketune.utils.files import remove
from snaketune.utils.watchdog import minds_hangups, own_descendants
from snaketune.workflow.params import EvaluateParams


class RankProcesses:
    """Under torchrun on one machine, ranks that have ended a request read the next one's path from their input."""

    def __init__(self, request: Request, gpus: list[Gpu] | None) -> None:
        """`gpus` is None where a cluster assigns them."""
        runtime = request.runtime
        own_descendants()
        environment = os.environ | {"OMP_NUM_THREADS": str(runtime.threads)}
        if gpus is not None:
            environment["CUDA_VISIBLE_DEVICES"] = ",".join(gpu.uuid for gpu in gpus)
        if sys.platform == "linux" and runtime.launcher != "ray" and runtime.nodes == 1:
            environment.setdefault("GLOO_SOCKET_IFNAME", "lo")
        self._shape, self._is_ready, self._was_stopped = _shape_of(request), False, False
        # In its own session it gets a signal once, from here, and not a second time from the terminal.
        self._launcher = subprocess.Popen(
            _command(request), env=environment, stdin=subprocess.PIPE, stderr=subprocess.PIPE, start_new_session=True
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Waits, so that their memory is free before their lease is."""
        self._launcher.communicate()

    def can_take(self, request: Request) -> bool:
        return self._is_ready and _shape_of(request) == self._shape and self._launcher.poll() is None

    def carry_out(self, request: Request) -> None:
        """Returns once the request has its outcome, or says that it needs more room."""
        launcher = self._launcher
        assert launcher.stdin
        if self._is_ready:
            with suppress(BrokenPipeError):
                os.write(launcher.stdin.fileno(), os.fsencode(request.file) + b"\n")
        signals = [signal.SIGTERM, signal.SIGINT, *([signal.SIGHUP] if minds_hangups() else [])]
        before = [signal.signal(number, lambda *_: self._stop_once(request)) for number in signals]
        last_words = self._follow()
        for number, handler in zip(signals, before, strict=True):
            signal.signal(number, handler)
        if not (request.outcome.exists() or (request.room_needed.exists() and not self._was_stopped)):
            cause = request.failure.read_text(encoding="utf-8") if request.failure.exists() else ""
            self._is_ready = False
            raise UserError(_cause(cause, launcher.returncode or 0, last_words, self._was_stopped))

    def _follow(self) -> str:
        """Copies their errors to the log until they are ready for more or have ended, and returns the last of them."""
        assert self._launcher.stderr
        tail, self._is_ready = b"", False
        for line in self._launcher.stderr:
            if line.endswith(READY_FOR_NEXT.encode() + b"\n"):
                self._is_ready = True
                break
            tail = (tail + line)[-20_000:]
            with suppress(OSError):  # A full disk must not hide the cause, which is that the disk is full.
                os.write(2, line)
        else:
            self._launcher.wait()
        return tail.decode(errors="replace")

    def _stop_once(self, request: Request) -> None:
        if not self._was_stopped:  # A second signal would cut Ray's checkpoint short.
            self._was_stopped = True
            if request.runtime.nodes > 1 and request.running.exists():  # srun would answer it by killing the ranks.
                remove(request.running)
            else:
                self._launcher.terminate()


def _shape_of(request: Request) -> tuple[object, ...]:
    runtime = request.runtime
    return runtime.device, runtime.ranks, runtime.threads, runtime.card_share


def _command(request: Request) -> list[str]:
    if request.runtime.nodes > 1:
        return srun_command(request)
    if request.runtime.launcher == "ray":
        return [sys.executable, "-m", "snaketune.launch.ray_train", str(request.file)]
    worker = ("snaketune.training.worker", str(request.file))
    if request.runtime.ranks == 1 and isinstance(request.params, EvaluateParams):
        # torchrun's own start is a quarter of a small scoring job.
        return [sys.executable, *python_options(), "-m", *worker]
    return torchrun_command(request.runtime.ranks, *worker, TAKES_MORE)


def torchrun_command(ranks: int, module: str, *arguments: str) -> list[str]:
    return [
        *(sys.executable, *python_options(), "-m", "snaketune.launch.torchrun"),
        "--standalone",  # A free port, so that jobs can run side by side.
        "--local-addr=127.0.0.1",
        f"--nproc-per-node={ranks}",
        *("--no-python", sys.executable, "-u", *python_options(), "-m", module, *arguments),
    ]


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
