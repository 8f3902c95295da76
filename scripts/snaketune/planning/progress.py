"""The progress of a whole run: each score as it lands, and a bar on a terminal or now and then a plain line."""

import shutil
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from snaketune import wording
from snaketune.config.trials import combinations
from snaketune.console import CLEAR_LINE, has_terminal
from snaketune.files import last_json_line, read_json
from snaketune.pipeline.actions import Action
from snaketune.pipeline.jobs import TrainJob
from snaketune.pipeline.model_cache import current_training
from snaketune.pipeline.stages import job_of
from snaketune.planning.snakemake_log import Event
from snaketune.planning.time_left import TimedJob, seconds_left
from snaketune.training.expected_course import expected_course

_SECONDS_BETWEEN_BARS = 0.5
_SECONDS_BETWEEN_LINES = 30
_BAR_WIDTH = 20


@dataclass
class PlannedJob:
    action: Action
    share_of_devices: float
    started: float | None = None
    ended: float | None = None
    has_failed: bool = False
    timing: TimedJob | None = None


class Progress:
    def __init__(self, jobs: dict[int, PlannedJob]) -> None:
        self.jobs = jobs
        self._start, self._has_ended = time.monotonic(), threading.Event()
        self._drawer = threading.Thread(target=self._draw, daemon=True)

    def show(self) -> None:
        self._drawer.start()

    def close(self) -> None:
        self._has_ended.set()
        if self._drawer.is_alive():
            self._drawer.join()

    def note(self, number: int, event: Event) -> None:
        if not (job := self.jobs.get(number)):
            return
        if event == "started":
            job.started, job.ended, job.timing = time.monotonic(), None, None
        else:
            job.ended = time.monotonic()
        job.has_failed = event == "failed"
        if event == "finished" and job.action.stage == "evaluate":
            with suppress(OSError, ValueError, KeyError):  # A baseline may be lacking.
                _write(f"{_score(job.action)}\n")

    def line(self, with_bar: bool) -> str:
        jobs, elapsed = list(self.jobs.values()), time.monotonic() - self._start
        left = seconds_left([timed for job in jobs if (timed := _timed(job))])
        scorings = [job for job in jobs if job.action.stage == "evaluate"]
        counted, noun = (scorings, "scored") if scorings else (jobs, "jobs")
        done = sum(bool(job.ended) and not job.has_failed for job in counted)
        share = done / max(1, len(counted)) if left is None else elapsed / (elapsed + left)
        running = [_activity(job.action) for job in jobs if job.started and not job.ended]
        parts = [
            f"{done} of {len(counted)} {noun} after {wording.duration(elapsed)}",
            *([] if left is None else [f"about {wording.duration(left)} left"]),
        ]
        bar = f"[{'#' * round(share * _BAR_WIDTH):-<{_BAR_WIDTH}}] " * with_bar
        return f"{bar}{', '.join(parts)}. {'; '.join(sorted(running, key=lambda text: 'step' not in text)[:4])}".strip()

    def _draw(self) -> None:
        on_terminal = has_terminal()
        # A log of a night's run gets a line every ten minutes, and one of a short run a few in all.
        while not self._has_ended.wait(_SECONDS_BETWEEN_BARS if on_terminal else self._pause):
            with suppress(OSError, ValueError):  # The jobs move their files about.
                line = self.line(with_bar=on_terminal)
                _write(line[: shutil.get_terminal_size().columns - 1] if on_terminal else f"{line}\n")
        _write("")

    @property
    def _pause(self) -> float:
        return min(600, max(_SECONDS_BETWEEN_LINES, (time.monotonic() - self._start) / 3))


def _write(text: str) -> None:
    with suppress(OSError):  # The terminal may be gone, or the disk full.
        sys.stdout.write(CLEAR_LINE * has_terminal() + text)
        sys.stdout.flush()


def _score(scoring: Action) -> str:
    metric, scores = read_json(scoring.folder.scored)["metric"], read_json(scoring.folder.metrics)
    interval = wording.span(scores[f"{metric}_low"], scores[f"{metric}_high"], metric)
    score = f"{wording.metric_name(metric)} {wording.score(scores[metric], metric)} ({interval})"
    return f"[{job_of(scoring).label}] {'test' if scoring.point else 'baseline'} {score}"


def _activity(action: Action) -> str:
    place = action.name
    if point := action.point:
        has_sizes = len({each.dataset_size for each in action.experiment.points}) > 1
        place += f" {point.percent}%" + f" of {point.dataset_size}" * has_sizes
    speed = _speed(action)
    step = f"step {speed['step']}" + (f"/{speed['steps']}" if "steps" in speed else "") if speed else action.label
    return f"{place}: {step}" if place else step


def _speed(action: Action) -> dict[str, float]:
    training = current_training(action.folder) if action.stage == "train" and action.folder.under_way.exists() else None
    return last_json_line(training.speed) if training else {}


def _timed(job: PlannedJob) -> TimedJob | None:
    """None for a job that tells nothing of the others: one that failed, or found its work in the cache."""
    action = job.action
    if action.stage not in ("train", "evaluate") or job.has_failed:
        return None
    if not job.timing and (action.stage == "evaluate" or action.folder.sample_rows.exists()):
        job.timing = TimedJob(action.name, action.stage, job.share_of_devices, _work(action))
    timed = job.timing or TimedJob(action.name, action.stage, job.share_of_devices)
    if job.started and timed.seconds_left != 0:
        timed.seconds = (job.ended or time.monotonic()) - job.started
        if job.ended:
            timed.training_seconds, timed.seconds_left = _training_seconds(action), 0
        elif not action.experiment.listed and (speed := _speed(action)).get("seconds_left") and speed["step"] > 1:
            timed.seconds_left = speed["seconds_left"]
            timed.training_seconds = min(timed.seconds, speed["seconds_left"] / (speed["steps"] / speed["step"] - 1))
    return None if timed.training_seconds > (timed.seconds or 0) else timed


def _work(action: Action) -> float:
    if action.stage == "evaluate":
        return 1
    job = TrainJob.of(action.name, action.experiment, action.trained_point)
    rows = len(np.load(action.folder.sample_rows, mmap_mode="r"))
    return sum(expected_course(job.trial(values), rows).examples_seen for values in combinations(job.listed))


def _training_seconds(action: Action) -> float:
    if action.stage == "evaluate":
        return 0
    run = read_json(action.folder.published.run)
    # Validations and pilots grow more slowly than the work, so they count as a fixed cost.
    seconds = sum(each.get("train_seconds") or 0 for each in run.get("trials", [run]) if not each.get("pilot_rows"))
    return seconds * (1 - run.get("validation_seconds", 0) / max(run["train_seconds"], 1))
