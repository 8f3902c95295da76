"""Snakemake's account of a run: kept off the terminal, and followed to know which jobs run.

Like `adapter.py`, this depends on Snakemake's internals. A message that it does not know stays on the terminal.
"""

import logging
from collections.abc import Callable, Collection
from typing import Literal

Event = Literal["started", "finished", "failed"]

_EVENTS: dict[str, Event] = {"job_info": "started", "job_finished": "finished", "job_error": "failed"}
_ROUTINE_EVENTS = {"workflow_started", "run_info", "resources_info", "job_started", "job_finished", "progress"}
_ROUTINE_MESSAGES = (
    "Building DAG of jobs",
    "Using shell:",
    "Provided cores:",
    "Rules claiming more threads",
    "Provided resources:",
    "Conda environments: ignored",
    "Activating conda environment",
    "Select jobs to execute",
    "Job rate limit reached",
    "Elapsed time:",
    "Complete log(s):",
    "Warning: the following output files of rule written_beside",
)
_AFTER_A_FAILURE = (
    "Removing output files of failed job",
    "Will exit after finishing currently running jobs",
    "Shutting down, this might take some time",
    "Exiting because a job execution failed",
    "WorkflowError:\nAt least one job did not complete",
)


def keep_off_terminal(rules: Collection[str], failures_too: bool) -> None:
    """Its own log file still gets everything. The jobs of rules that users add are shown as usual."""
    from snakemake.logging import logger

    def is_shown(record: logging.LogRecord) -> bool:
        event, message = _event_of(record), str(record.msg)
        if event == "job_info" or (event == "job_error" and failures_too):
            return getattr(record, "rule_name", None) not in rules
        if failures_too and (message.startswith(_AFTER_A_FAILURE) or _is_our_failed_command(message)):
            return False
        return event not in _ROUTINE_EVENTS and not message.startswith(_ROUTINE_MESSAGES)

    for handler in logger.handlers:
        if handler.name == "DefaultStreamHandler":
            handler.addFilter(is_shown)


def follow_jobs(note: Callable[[int, Event], None]) -> None:
    """`note` is given the job's number."""

    def follow(record: logging.LogRecord) -> None:
        if event := _EVENTS.get(_event_of(record)):
            note(getattr(record, "jobid", getattr(record, "job_id", -1)), event)

    _listen(follow)


def before_jobs(prepare: Callable[[int], None]) -> None:
    """`prepare` is given a job's number just before Snakemake deletes that job's outputs."""

    def follow(record: logging.LogRecord) -> None:
        for number in getattr(record, "jobs", ()) if _event_of(record) == "job_started" else ():
            prepare(number)

    _listen(follow)


def if_nothing_to_do(end: Callable[[], None]) -> None:
    """Snakemake then calls neither `onstart` nor `onsuccess`."""
    _listen(lambda record: end() if str(record.msg).startswith("Nothing to be done") else None)


def _listen(follow: Callable[[logging.LogRecord], None]) -> None:
    from snakemake.logging import logger

    class Listener(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            follow(record)

    logger.addHandler(Listener())


def _event_of(record: logging.LogRecord) -> str:
    return str(getattr(record, "event", "")).lower()


def _is_our_failed_command(message: str) -> bool:
    return message.startswith("RuleException:\nCalledProcessError") and " -m snaketune.steps." in message
