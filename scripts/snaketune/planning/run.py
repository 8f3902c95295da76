"""What happens around the jobs of one run: the folder's lock, the live mirror, its progress, and the closing words."""

import atexit
import gc
import logging
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress
from pathlib import Path
from types import FrameType
from typing import ClassVar

import psutil

import snaketune
from snaketune.config import addresses
from snaketune.launch.fork_server import start_fork_server
from snaketune.planning.adapter import Snakemake
from snaketune.planning.overview import refresh_overview
from snaketune.planning.plan import PLAN_VARIABLE, Plan
from snaketune.planning.progress import Progress
from snaketune.planning.recovery import (
    PREPARING_VARIABLE,
    remove_stale_outputs,
    secure_trainings,
    sole_use_of_results,
)
from snaketune.planning.snakemake_log import before_jobs, follow_jobs, if_nothing_to_do, keep_off_terminal
from snaketune.report.render.terminal import places, print_corpora, print_verdicts, print_warnings, summary_table
from snaketune.tracking.live import start_mirror, stop_mirror
from snaketune.utils.errors import UserError, refusing_plainly
from snaketune.utils.files import DamagedFileError, remove
from snaketune.utils.versions import require_supported_versions
from snaketune.utils.watchdog import minds_hangups, own_descendants
from snaketune.workflow.execution import remove_outputs
from snaketune.workflow.graph import Graph
from snaketune.workflow.job import Job
from snaketune.workflow.migrations.defaults import notices_of_new_defaults
from snaketune.workflow.migrations.results import detach_from_hub_cache
from snaketune.workflow.model_commits import note_commits
from snaketune.workflow.paths import LENT_TO_CONDA, LOGS, REPORT, RESULTS, RUN_STARTED, SUMMARY
from snaketune.workflow.records import RunStart

_PREPARING = ("preprocess", "train_tokenizer", "encode", "sample", "audit")
_FULL_DISK_BYTES = 1 << 20


class Run:
    """Snakemake calls no `onstart` of a module, nor one that the user's own replaces. So its log also starts a run."""

    _current: ClassVar["Run | None"] = None

    @classmethod
    def of(cls, snakemake: Snakemake) -> "Run":
        """Each `use rule ... from` reads the Snakefile again, and all of them share one run."""
        if snakemake.only_lists_rules:
            return cls(Plan(snakemake))
        with refusing_plainly():
            if not cls._current or cls._current.plan.snakemake.identity is not snakemake.identity:
                gc.set_threshold(100_000)  # Searching a growing DAG for garbage would be a tenth of planning.
                if not snakemake.uses_conda:  # Its jobs have packages of their own, which the ranks check.
                    require_supported_versions()
                cls._current = cls(Plan(snakemake))
                cls._current._prepare()
            cls._current.plan.require_same_module(snakemake)
        return cls._current

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self._mirror: subprocess.Popen[bytes] | None = None
        self._fork_server: subprocess.Popen[bytes] | None = None
        self._progress = Progress({})
        self._has_started = self._has_ended = self._was_stopped = False

    def _prepare(self) -> None:
        plan, snakemake = self.plan, self.plan.snakemake
        plan.resources.settle()
        own_descendants()
        if snakemake.is_main_process:
            for notice in notices_of_new_defaults(plan.selected):
                print(f"{notice}\n", file=sys.stderr, flush=True)
            before_jobs(self._clear_the_way)
            if_nothing_to_do(self._end_without_jobs)
        if not snakemake.shows_job_blocks:
            # Only Snakemake knows why a cluster ended a job.
            keep_off_terminal(plan.rule_names.declared, not (snakemake.has_job_limit or snakemake.shows_failed_logs))

    def start(self) -> None:
        if self._has_started:
            return
        self._has_started = True
        with refusing_plainly():
            self._lock_folder()
        atexit.register(self._end_if_no_hook_did)
        logging.raiseExceptions = False  # On a full disk, Snakemake's own log would bury the cause under tracebacks.
        if threading.current_thread() is threading.main_thread():
            self._stop_gently_on_signals()
        for notice in self.plan.resources.budget.notices:
            rule = "=" * min(len(notice), 100)
            print(f"{rule}\n{notice}\n{rule}", file=sys.stderr, flush=True)
        os.environ[PLAN_VARIABLE] = str(self.plan.file)
        addresses.pass_on_to_jobs()
        with refusing_plainly():
            secure_trainings()
            detach_from_hub_cache()
            note_commits(forget=not {"*", "download"}.isdisjoint(self.plan.forced))
        if self.plan.snakemake.uses_conda:
            _lend_package_to_conda()
        self._mirror = start_mirror(list(self.plan.experiments))
        if self.plan.uses_fork_server:
            self._fork_server = start_fork_server(LOGS / "fork_server.log")
        self._progress = Progress(self.plan.jobs_to_run())
        follow_jobs(self._progress.note)
        if not self.plan.snakemake.is_quiet:
            self._progress.show()

    def succeed(self) -> None:
        self._stop_following()
        jobs = list(self._progress.jobs.values())
        if PREPARING_VARIABLE in os.environ:
            return
        plan, stages = self.plan, {job.stage for job in jobs}
        has_scored = not stages.isdisjoint({"train", "evaluate"})
        names = {job.name for job in (*jobs, *plan.outdated) if job.name}
        if count := remove_stale_outputs(Graph(plan.experiments, plan.selected), names):
            print(
                f"Outdated results taken out of {RESULTS}/: {count}. `snaketune status` says why. If you undo the "
                "edit, the next run brings them back without training.",
                flush=True,
            )
        try:
            refresh_overview(plan.experiments, plan.selected, has_scored)
            if not has_scored and "summary" not in stages and not stages.isdisjoint(_PREPARING):
                print_corpora(plan.selected)
            elif SUMMARY.exists() and REPORT.exists():
                print_verdicts(plan.selected)
                print(f"\n{summary_table()}\n\n{places(plan.selected)}\nThe runs:   snaketune ui", flush=True)
            print_warnings(plan.selected)
        except DamagedFileError as error:  # One that this run was not asked to make again.
            print(error, file=sys.stderr, flush=True)

    def _end_without_jobs(self) -> None:
        """The target may be current while an edit has outdated scores that the summary shows."""
        if not (self.plan.snakemake.is_dry_run or PREPARING_VARIABLE in os.environ):
            # The project may be read-only, or another run's.
            with suppress(UserError, OSError), sole_use_of_results():
                refresh_overview(self.plan.experiments, self.plan.selected, has_scored=False)

    def _end_if_no_hook_did(self) -> None:
        if not self._has_ended:
            is_done = len(self._progress.that_have("finished")) == len(self._progress.jobs)
            (self.succeed if is_done else self.fail)()

    def fail(self) -> None:
        self._stop_following()
        for job in self._progress.that_have("failed"):
            print(f"\n{_cause(job, self._was_stopped)}", file=sys.stderr)
        print(
            "\nWhat is finished is kept, and the same command goes on from there. "
            "For a report of the finished points: snaketune report",
            file=sys.stderr,
            flush=True,
        )

    def _clear_the_way(self, number: int) -> None:
        """Snakemake would delete a job's outputs with whatever the user has put among them."""
        self.start()
        if number not in self._progress.jobs:  # A checkpoint of the user's own may have added jobs.
            self._progress.jobs = self.plan.jobs_to_run() | self._progress.jobs
        if job := self._progress.jobs.get(number):
            with refusing_plainly():
                try:
                    remove_outputs(job)
                except OSError as error:
                    raise UserError(f"The files of {job.label} cannot be replaced: {error}") from error

    def _lock_folder(self) -> None:
        held = ExitStack()
        held.enter_context(sole_use_of_results())
        atexit.register(held.close)
        created = psutil.Process().create_time()
        RunStart(
            host=socket.gethostname(), pid=os.getpid(), process_created=created, folder=Path.cwd(), plan=self.plan.file
        ).write(RUN_STARTED)

    def _stop_gently_on_signals(self) -> None:
        if minds_hangups():
            # As after Ctrl-C, Snakemake then waits for the trainings' checkpoints. Dying would take them along.
            signal.signal(signal.SIGHUP, signal.default_int_handler)

        def stop_jobs(number: int, frame: FrameType | None) -> None:
            self._was_stopped = True
            if callable(start_no_more):
                start_no_more(number, frame)
            for job in psutil.Process().children():
                if not self._mirror or job.pid != self._mirror.pid:
                    with suppress(psutil.NoSuchProcess):
                        job.terminate()

        # Snakemake's own handler would let a training run on for hours, or until a SIGKILL.
        start_no_more = signal.signal(signal.SIGTERM, stop_jobs)

    def _stop_following(self) -> None:
        self._has_ended = True
        self._progress.close()
        if self._mirror:
            stop_mirror(self._mirror)


def _cause(job: Job, was_stopped: bool) -> str:
    """Said again at the end, since other jobs may have scrolled it away."""
    said = job.log.read_text(errors="replace") if job.log.exists() else ""
    causes = re.findall(r"^\[[^\n]*\] Error: .*", said, re.MULTILINE | re.DOTALL)
    last_words = "".join(f" It last wrote: {line}" for line in said.strip().splitlines()[-1:])
    unknown = f"The {job.label} job was killed or crashed, as when memory runs out.{last_words}"
    if was_stopped or said.endswith(("] Interrupted.\n", "KeyboardInterrupt\n")):
        unknown = f"The {job.label} job was interrupted."
    elif shutil.disk_usage(RESULTS).free < _FULL_DISK_BYTES:  # The job could not write down its cause.
        unknown = "The disk is full. Make room."
    cause = causes[0].strip() if causes else f"[{job.params.label}] Error: {unknown}"
    return f"{cause}\n  Its log: {job.log}"


def _lend_package_to_conda() -> None:
    """The conda environment holds the dependencies. snaketune is this very copy, without its neighbours."""
    link = LENT_TO_CONDA / "snaketune"
    link.parent.mkdir(parents=True, exist_ok=True)
    remove(link)
    link.symlink_to(Path(snaketune.__file__).parent)
