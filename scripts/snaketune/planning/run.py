"""What happens around the jobs of one run: the folder's lock, the live mirror, and the closing words."""

import atexit
import logging
import os
import signal
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress
from pathlib import Path
from types import FrameType

import psutil

import snaketune
from snaketune.files import remove
from snaketune.launch.fork_server import start_fork_server
from snaketune.pipeline.graph import Graph
from snaketune.pipeline.paths import LENT_TO_CONDA, LOGS, REPORT, RESULTS, RUN_STARTED, SUMMARY
from snaketune.pipeline.records import RunStart
from snaketune.planning.plan import PLAN_VARIABLE, Plan, refusing_plainly
from snaketune.planning.upkeep import secure_trainings, sole_use_of_results, withdraw_stale
from snaketune.report.render.terminal import print_verdicts, print_warnings, summary_table
from snaketune.tracking.live import start_mirror, stop_mirror
from snaketune.watchdog import minds_hangups


class Run:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._mirror: subprocess.Popen[bytes] | None = None
        self._fork_server: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        with refusing_plainly():
            self._lock_folder()
        logging.raiseExceptions = False  # On a full disk, Snakemake's own log would bury the cause under tracebacks.
        if threading.current_thread() is threading.main_thread():
            self._stop_gently_on_signals()
        for notice in self._plan.budget.notices:
            rule = "=" * min(len(notice), 100)
            print(f"{rule}\n{notice}\n{rule}", file=sys.stderr, flush=True)
        os.environ[PLAN_VARIABLE] = str(self._plan.file)
        with refusing_plainly():
            secure_trainings()
        if self._plan.uses_conda:
            _lend_package_to_conda()
        self._mirror = start_mirror(list(self._plan.experiments))
        if self._plan.uses_fork_server:
            self._fork_server = start_fork_server(LOGS / "fork_server.log")

    def succeed(self) -> None:
        self._stop_mirror()
        plan = self._plan
        if count := withdraw_stale(Graph(plan.experiments, plan.selected), plan.names_in_run):
            print(f"Outdated results taken out of {RESULTS}/: {count}. `snaketune status` says why.", flush=True)
        if SUMMARY.exists() and REPORT.exists():
            print_verdicts(plan.selected)
            print(
                f"\n{summary_table()}\n\nThe report: {REPORT}\nThe table:  {SUMMARY}\nThe runs:   mlflow ui",
                flush=True,
            )
        print_warnings(self._plan.selected)

    def fail(self) -> None:
        self._stop_mirror()
        for cause in self._causes():
            print(cause, file=sys.stderr)
        print(
            "\nWhat is finished is kept, and the same command goes on from there. "
            "For a report of the finished points: snaketune report",
            file=sys.stderr,
            flush=True,
        )

    def _lock_folder(self) -> None:
        held = ExitStack()
        held.enter_context(sole_use_of_results())
        atexit.register(held.close)
        created = psutil.Process().create_time()
        RunStart(
            host=socket.gethostname(), pid=os.getpid(), process_created=created, folder=Path.cwd(), plan=self._plan.file
        ).write(RUN_STARTED)

    def _stop_gently_on_signals(self) -> None:
        if minds_hangups():
            # As after Ctrl-C, Snakemake then waits for the trainings' checkpoints. Dying would take them along.
            signal.signal(signal.SIGHUP, signal.default_int_handler)

        def stop_jobs(number: int, frame: FrameType | None) -> None:
            if callable(start_no_more):
                start_no_more(number, frame)
            for job in psutil.Process().children():
                if not self._mirror or job.pid != self._mirror.pid:
                    with suppress(psutil.NoSuchProcess):
                        job.terminate()

        # Snakemake's own handler would let a training run on for hours, or until a SIGKILL.
        start_no_more = signal.signal(signal.SIGTERM, stop_jobs)

    def _causes(self) -> list[str]:
        """Said again at the end, since other jobs may have scrolled them away."""
        since = RUN_STARTED.stat().st_mtime
        patterns = (".logs/*.log", "*/logs/*.log", "*/baseline/logs/*.log", "*/size_*/*/*/logs/*.log")
        logs = [log for pattern in patterns for log in sorted(RESULTS.glob(pattern)) if log.stat().st_mtime >= since]
        lines = [line for log in logs for line in log.read_text(errors="replace").splitlines()]
        return [line for line in lines if line.startswith("[") and "] Error: " in line]

    def _stop_mirror(self) -> None:
        if self._mirror:
            stop_mirror(self._mirror)


def _lend_package_to_conda() -> None:
    """The conda environment holds the dependencies. snaketune is this very copy, without its neighbours."""
    link = LENT_TO_CONDA / "snaketune"
    link.parent.mkdir(parents=True, exist_ok=True)
    remove(link)
    link.symlink_to(Path(snaketune.__file__).parent)
