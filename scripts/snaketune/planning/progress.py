"""The progress of a whole run: each score as it lands, and a bar on a terminal or now and then a plain line."""

import shutil
import sys
import threading
import time
from contextlib import suppress

from tqdm import tqdm

from snaketune.planning.snakemake_log import Event
from snaketune.utils import wording
from snaketune.utils.console import CLEAR_LINE, has_terminal
from snaketune.utils.files import last_json_line, read_json
from snaketune.workflow.job import Job
from snaketune.workflow.model_cache import current_training

_SECONDS_BETWEEN_BARS = 0.5
_SECONDS_BETWEEN_LINES = 30


class Progress:
    def __init__(self, jobs: dict[int, Job]) -> None:
        self.jobs = jobs
        self._last_events: dict[int, Event] = {}
        self._start, self._has_ended = time.monotonic(), threading.Event()
        self._drawer = threading.Thread(target=self._draw, daemon=True)

    def show(self) -> None:
        self._drawer.start()

    def close(self) -> None:
        self._has_ended.set()
        if self._drawer.is_alive():
            self._drawer.join()

    def note(self, number: int, event: Event) -> None:
        self._last_events[number] = event
        if event == "finished" and (job := self.jobs.get(number)) and job.stage == "evaluate":
            with suppress(OSError, ValueError, KeyError):  # A baseline may be lacking.
                _write(f"{_score(job)}\n")

    def that_have(self, event: Event) -> list[Job]:
        return [job for number, job in self.jobs.items() if self._last_events.get(number) == event]

    def line(self, with_bar: bool) -> str:
        scorings = {job for job in self.jobs.values() if job.stage == "evaluate"}
        counted, noun = (scorings, "scored") if scorings else (set(self.jobs.values()), "jobs")
        running = sorted(map(_activity, self.that_have("started")), key=lambda text: "step" not in text)
        layout = "|{bar:20}| " * with_bar + "{n} of {total} {unit} after {elapsed}. {desc}"
        done, elapsed = len(counted.intersection(self.that_have("finished"))), time.monotonic() - self._start
        return tqdm.format_meter(
            done, len(counted), elapsed, prefix="; ".join(running[:4]), unit=noun, bar_format=layout
        )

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


def _score(scoring: Job) -> str:
    metric, scores = read_json(scoring.folder.scored)["metric"], read_json(scoring.folder.metrics)
    interval = wording.span(scores[f"{metric}_low"], scores[f"{metric}_high"], metric)
    score = f"{wording.metric_name(metric)} {wording.score(scores[metric], metric)} ({interval})"
    return f"[{scoring.params.label}] {'test' if scoring.point else 'baseline'} {score}"


def _activity(job: Job) -> str:
    where = job.name
    if point := job.point:
        has_sizes = len({each.dataset_size for each in job.experiment.points}) > 1
        where += f" {point.percent}%" + f" of {point.dataset_size}" * has_sizes
    training = current_training(job.folder) if job.stage == "train" and job.folder.under_way.exists() else None
    what = job.label
    if training and (speed := last_json_line(training.speed)):
        what = f"step {speed['step']}" + (f"/{speed['steps']}" if "steps" in speed else "")
        what += f", {wording.duration(speed['seconds_left'])} left" if speed.get("seconds_left") else ""
    return f"{where}: {what}" if where else what
