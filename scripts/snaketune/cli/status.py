"""`snaketune status`: where each point stands, read from receipts and never from Snakemake."""

import socket
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Literal

import psutil

from snaketune.utils.files import last_json_line
from snaketune.utils.locks import locked
from snaketune.workflow.graph import NOT_MADE, Graph
from snaketune.workflow.job import Job
from snaketune.workflow.model_cache import current_training, has_dropped_weights
from snaketune.workflow.paths import RUN_LOCK, RUN_STARTED
from snaketune.workflow.records import Attempt, RunPlan, RunStart

State = Literal["done", "trained", "running", "interrupted", "failed", "stale", "waiting"]
STATES: tuple[State, ...] = ("done", "trained", "running", "interrupted", "failed", "stale", "waiting")


@dataclass(frozen=True)
class Status:
    experiment: str
    point: str
    state: State
    detail: str
    in_config: bool


def running_plan() -> RunPlan | None:
    """Of the Snakemake that is at work in this folder, with what `--config` told it."""
    if not (start := RunStart.read(RUN_STARTED)):
        return None
    is_alive = _is_alive(start) if start.host == socket.gethostname() else _is_locked()
    return RunPlan.read(start.plan) if is_alive else None


def _is_alive(start: RunStart) -> bool:
    """Trying the lock instead could turn away a run that starts at that moment."""
    try:
        process = psutil.Process(start.pid)
        is_same = abs(process.create_time() - start.process_created) < 2 and Path.cwd() == start.folder
        return is_same and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _is_locked() -> bool:
    try:
        with locked(RUN_LOCK, wait=False):
            return False
    except TimeoutError:
        return True


def statuses(graph: Graph, is_running: bool) -> list[Status]:
    since = RUN_STARTED.stat().st_mtime if is_running else None
    whole = Graph(graph.experiments)
    found = []
    for name in graph.experiments:
        asked = whole.at_points("evaluate", name)
        for scoring in dict.fromkeys([*asked, *whole.on_disk("evaluate", name)]):
            state, detail = _state(scoring, since)
            if scoring in asked or state != "waiting":
                found.append(Status(name, str(scoring.point or scoring.point_folder), state, detail, scoring in asked))
    return found


def _state(scoring: Job, since: float | None) -> tuple[State, str]:
    graph = scoring.graph
    if not (reason := graph.why_left_out(scoring)):
        if damaged := graph.damaged_files(scoring.here("train" if scoring.point else "validate")):
            return "stale", f"{damaged[0]} is missing or was changed"
        return "done", "weights dropped" if has_dropped_weights(scoring.folder.published.model) else ""
    for job in graph.upstream(scoring):
        attempt = None if graph.receipt(job) else Attempt.read(job.attempt)
        if attempt and attempt.settings == job.params.settings():
            if since is None or _changed(job.attempt) >= since:
                return _state_of_attempt(job, attempt, is_running=since is not None)
            return "waiting", ""
    if scoring.point and graph.is_current(scoring.here("train")) and not scoring.folder.metrics.exists():
        return "trained", "not yet scored"
    was_made = graph.receipt(scoring) or scoring.folder.metrics.exists() or graph.receipt(scoring.here("train"))
    return ("stale", reason) if was_made and not reason.endswith(NOT_MADE) else ("waiting", "")


def _state_of_attempt(job: Job, attempt: Attempt, is_running: bool) -> tuple[State, str]:
    if attempt.error and not attempt.error.startswith("Stopped by a signal"):
        return "failed", f"{job.label}: {attempt.error.splitlines()[0]}"
    state: State = "running" if is_running and not attempt.error else "interrupted"
    training = current_training(job.folder) if job.stage == "train" else None
    step, speed = (last_json_line(file) for file in (training.history, training.speed)) if training else ({}, {})
    if not step:
        return state, job.label
    detail = f"step {step['step']}" + (f"/{speed['steps']}" if "steps" in speed else "")
    if state == "running" and "seconds_left" in speed:
        detail += f", {timedelta(seconds=round(speed['seconds_left']))} left"
    return state, detail


def _changed(file: Path) -> float:
    try:
        return file.stat().st_mtime
    except FileNotFoundError:  # Its job has just ended.
        return 0


def status_table(rows: list[Status]) -> str:
    cells = [
        (
            row.experiment,
            row.point,
            row.state,
            "; ".join(filter(None, [row.detail, "outside the config" * (not row.in_config)])),
        )
        for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
    counts = {state: sum(row.state == state for row in rows) for state in STATES}
    return "\n".join([*lines, "", ", ".join(f"{count} {state}" for state, count in counts.items() if count)])
