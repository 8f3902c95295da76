"""Following the trainings that are under way, into the runs that `log_result` later completes."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from snaketune.config.sweep import Point
from snaketune.tracking.connection import connected
from snaketune.tracking.content import history_curves, params_of, speed_curves, sweep_figures
from snaketune.tracking.project import FINGERPRINT_TAG
from snaketune.tracking.runs import ExperimentRuns
from snaketune.tracking.state import CONTENT_TAG
from snaketune.utils.files import read_json
from snaketune.workflow.model_cache import current_training
from snaketune.workflow.paths import ExperimentPaths, TrainingPaths

Version = tuple[int, int]
"""A file's size and time of change."""
Training = tuple[str, Point, TrainingPaths]
"""Several experiments and points can share one folder of the cache."""


class GrowingFile:
    """Reads each line once, so that following a long training costs no more than following a short one."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.offset, self.count, self.last_line = 0, 0, b""

    def new_lines(self) -> list[dict[str, Any]]:
        if not self.path.exists():
            return []
        with self.path.open("rb") as file:
            file.seek(self.offset - len(self.last_line))
            if file.read(len(self.last_line)) != self.last_line:  # a resumed training has cut it back
                self.offset, self.count, self.last_line = 0, 0, b""
                file.seek(0)
            lines = [line + b"\n" for line in file.read().split(b"\n")[:-1]]
        if lines:
            self.offset += sum(map(len, lines))
            self.count += len(lines)
            self.last_line = lines[-1]
        return [json.loads(line) for line in lines]


class FollowedTraining:
    def __init__(self, experiment: str, point: Point, paths: TrainingPaths) -> None:
        self.experiment, self.point, self.paths = experiment, point, paths
        self.history, self.speed = GrowingFile(paths.history), GrowingFile(paths.speed)
        self.run_id: str | None = None
        self.logged: dict[str, set[int]] = {}

    def send(self, runs: ExperimentRuns) -> None:
        record = read_json(self.paths.run)
        point = self.point
        same = [run for run in runs.at(point) if run.data.tags[FINGERPRINT_TAG] == record["fingerprint"]]
        if any(CONTENT_TAG in run.data.tags for run in same):
            return  # the logging job has taken over, or this is a forced repeat of a finished training
        # The record is written as the training starts, and again as it ends. This may come much later.
        started = self.paths.run.stat().st_mtime - record.get("train_seconds", 0)
        run = same[0] if same else runs.create(point, record["fingerprint"], started)
        if run.info.run_id != self.run_id:  # the first time, or the database was replaced
            self.history, self.speed = GrowingFile(self.paths.history), GrowingFile(self.paths.speed)
            self.run_id, self.logged = run.info.run_id, {}
        runs.add_params(run, params_of(point, record))
        if not self.paths.on_trial.exists():  # One that loses must not be found by its size.
            runs.add_figures(run, sweep_figures(point, record["train_examples"]))
        history, speed = self.history.new_lines(), self.speed.new_lines()
        curves = [*history_curves(history), *speed_curves(speed, self.speed.count - len(speed))]
        runs.add_new_steps(run, curves, self.logged)
        runs.set_superseded(run, False)
        if _has_ended(record):
            runs.end(run, "FAILED" if "diverged" in record else "FINISHED", record.get("train_seconds"))
        else:
            runs.set_running(run)


class Mirror:
    def __init__(self, experiments: list[str]) -> None:
        self.experiments = experiments
        self.followed: dict[Training, FollowedTraining] = {}
        self.seen = self._versions()

    def update(self) -> None:
        versions = self._versions()
        changed = [key for key, version in versions.items() if self.seen.get(key) != version]
        due = [key for key in changed if key in self.followed or _is_worth_following(key[2])]
        if due:
            with connected() as client:
                for key in due:
                    training = self.followed.setdefault(key, FollowedTraining(*key))
                    try:
                        training.send(ExperimentRuns(client, training.experiment))
                    except BaseException:
                        training.run_id = None  # next time, ask MLflow what it has
                        raise
        self.seen = versions

    def close(self) -> None:
        if not self.followed:
            return
        self.update()
        with connected() as client:
            for name in sorted({training.experiment for training in self.followed.values()}):
                ExperimentRuns(client, name).end_abandoned()

    def _versions(self) -> dict[Training, list[Version]]:
        """It includes a followed trial, whose point may have gone on to the next before its end was seen."""
        versions = {}
        for key in (*self.followed, *self._current_trainings()):
            with suppress(FileNotFoundError):
                files = [key[2].history.stat(), key[2].run.stat()]
                if files[0].st_size:
                    versions[key] = [(file.st_size, file.st_mtime_ns) for file in files]
        return versions

    def _current_trainings(self) -> Iterator[Training]:
        for experiment in map(ExperimentPaths, self.experiments):
            for point in experiment.points_on_disk():
                with suppress(FileNotFoundError):
                    if paths := current_training(experiment.point(point)):
                        yield experiment.name, point, paths


def _is_worth_following(paths: TrainingPaths) -> bool:
    """A pilot gets no run, and a training that was over before it was noticed is left to its logging job."""
    record = read_json(paths.run)
    return not record.get("pilot") and not _has_ended(record)


def _has_ended(record: dict[str, Any]) -> bool:
    return "steps" in record or "diverged" in record
