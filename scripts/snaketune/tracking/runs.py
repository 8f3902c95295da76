"""Finding, making and labelling the runs of one experiment."""

import colorsys
import time
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from snaketune.config.sweep import Point
from snaketune.tracking.content import Measurement, scores_of
from snaketune.tracking.database import OURS_TAG, follow_move
from snaketune.tracking.destination import sqlite_file
from snaketune.tracking.project import FINGERPRINT_TAG, own_name, project_tags
from snaketune.tracking.state import FORMAT_VERSION
from snaketune.utils.digests import digest_json
from snaketune.utils.files import read_json_if_whole
from snaketune.utils.wording import shortened
from snaketune.workflow.migrations.mlflow import is_released_note, without_trial_values

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

POINT_TAG = "snaketune.point"
SUPERSEDED_TAG = "superseded"
CHAMPION_TAG = "champion"
_PARENT_TAG = "snaketune.parent"
_COLOR_TAG = "mlflow.runColor"
_NOTE_TAG = "mlflow.note.content"
_OWN_NOTE_TAG = "snaketune.note"
"""The digest of the description that was written last, which tells it from one that a user has edited."""
_GOLDEN_RATIO = 0.618  # Hues that are this far apart stay distinct, however many there are.
_NESTING_TAG = "mlflow.parentRunId"
_SUPERSEDED_SUFFIX = " (superseded)"
_REJECTED_PREFIX = "rejected "
_GREY = "#b4b4b4"
_METRICS_A_REQUEST = 1000
_OTHERS_A_REQUEST = 50
_LONGEST_VALUE = 6000


def point_name(point: Point | None) -> str:
    return f"{point.percent}% of {point.dataset_size}, seed {point.seed}" if point else "baseline"


def _new_note(tags: dict[str, str], text: str) -> dict[str, str]:
    """Gives the tags that set a description, or none if the user has written one."""
    note, digest, text = tags.get(_NOTE_TAG, ""), tags.get(_OWN_NOTE_TAG), shortened(text, _LONGEST_VALUE - 1)
    is_ours = digest == digest_json(note) if digest else is_released_note(note)
    return {_NOTE_TAG: text, _OWN_NOTE_TAG: digest_json(text)} if text != note and (is_ours or not note) else {}


class ExperimentRuns:
    """Use it inside `connected()`: looking for a run and then making it is safe only under its lock."""

    def __init__(self, client: "MlflowClient", name: str) -> None:
        self.client, self.name = client, name
        self.registered_name = own_name(client, name)
        """The name of the experiment and its model in MLflow."""
        experiment = client.get_experiment_by_name(self.registered_name)
        if experiment is None:
            # Its kind makes MLflow's pages open on runs, unless their GenAI switch overrides it.
            tags = {OURS_TAG: str(FORMAT_VERSION), "mlflow.experimentKind": "custom_model_development"}
            self.id = client.create_experiment(self.registered_name, tags=tags | project_tags())
            if database := sqlite_file():
                follow_move(database)  # MLflow has just written down this folder as it is spelt.
        else:
            self.id = experiment.experiment_id
            if experiment.lifecycle_stage != "active":  # it keeps its name, so no other can be made
                client.restore_experiment(self.id)

    def search(self, condition: str) -> list["Run"]:
        """Gives the matching runs, oldest first."""
        runs, token = [], None
        while True:
            page = self.client.search_runs([self.id], condition, order_by=["start_time"], page_token=token)
            runs += page
            if not (token := page.token):
                return runs

    def at(self, point: Point | None) -> list["Run"]:
        return self.search(f"tags.`{POINT_TAG}` = '{point_name(point)}'")

    def children(self) -> list["Run"]:
        return self.search(f"tags.`{POINT_TAG}` != ''")

    def parent(self) -> "Run":
        if found := self.search(f"tags.`{_PARENT_TAG}` = 'true'"):
            run = found[0]
        else:
            tags = {_PARENT_TAG: "true", _COLOR_TAG: self._color(0.5)}
            run = self.client.create_run(self.id, tags=tags, run_name=f"learning curve ({self.name})")
        self.end(run, "FINISHED", 0)
        return run

    def create(self, point: Point | None, fingerprint: str, started: float) -> "Run":
        name = f"{point_name(point)} ({self.name})"  # MLflow's table shows only the start.
        tags = {
            POINT_TAG: point_name(point),
            _COLOR_TAG: self._color(0.5),
            FINGERPRINT_TAG: fingerprint,
            SUPERSEDED_TAG: "false",
            _NESTING_TAG: self.parent().info.run_id,
        }
        return self.client.create_run(self.id, start_time=int(started * 1000), tags=tags, run_name=name)

    def nest(self, run: "Run", parent: "Run") -> None:
        self.set_tags(run, {_NESTING_TAG: parent.info.run_id})

    def adopt(self, children: list["Run"], parent: "Run") -> None:
        """Nests all but those that stand under one of the others."""
        ids = {child.info.run_id for child in children}
        for child in children:
            if child.data.tags.get(_NESTING_TAG) not in ids:
                self.nest(child, parent)

    def description(self, run: "Run") -> str:
        return run.data.tags.get(_NOTE_TAG, "")

    def describe(self, run: "Run", text: str) -> None:
        self.set_tags(run, _new_note(run.data.tags, text))

    def describe_experiment(self, text: str) -> None:
        for key, value in _new_note(self.client.get_experiment(self.id).tags, text).items():
            self.client.set_experiment_tag(self.id, key, value)

    def describe_model(self, text: str) -> None:
        model = self.client.get_registered_model(self.registered_name)
        if new := _new_note(model.tags | {_NOTE_TAG: model.description or ""}, text):
            self.client.update_registered_model(self.registered_name, description=text)
            self.client.set_registered_model_tag(self.registered_name, _OWN_NOTE_TAG, new[_OWN_NOTE_TAG])

    def replace_parent(self, old: "Run") -> "Run":
        self.client.delete_run(old.info.run_id)
        kept = {name: old.data.tags[name] for name in (_NOTE_TAG, _OWN_NOTE_TAG) if name in old.data.tags}
        self.set_tags(self.parent(), kept)
        return self.parent()

    def shade(self, run: "Run", darkness: float) -> None:
        self.set_tags(run, {_COLOR_TAG: self._color(darkness)})

    def grey_out(self, run: "Run") -> None:
        self.set_tags(run, {_COLOR_TAG: _GREY})

    def _color(self, darkness: float) -> str:
        """Each experiment has a hue of its own."""
        number = int(self.id) if self.id.isdecimal() else zlib.crc32(self.id.encode())  # Some servers give UUIDs.
        hue = number % 2**32 * _GOLDEN_RATIO % 1 + 0.08 * (darkness - 0.5)
        channels = colorsys.hls_to_rgb(hue % 1, 0.75 - 0.5 * darkness, 0.75)
        return "#" + "".join(f"{round(255 * channel):02x}" for channel in channels)

    def set_running(self, run: "Run") -> None:
        if run.info.status != "RUNNING":
            self.client.update_run(run.info.run_id, status="RUNNING")

    def end(self, run: "Run", status: str, seconds: float | None = None) -> None:
        """It lasts its own `seconds`, without pauses or other trials. Without them, until its last loss arrived."""
        start = run.info.start_time
        if seconds is not None:
            end_time = start + round(1000 * seconds)
        elif run.info.status == status:
            return
        else:
            losses = self.client.get_metric_history(run.info.run_id, "train/loss")
            end_time = max([start, *(loss.timestamp for loss in losses)])
        if (run.info.status, run.info.end_time) != (status, end_time):
            self.client.set_terminated(run.info.run_id, status, end_time)

    def end_abandoned(self) -> None:
        """Call it when nothing trains: a run that says otherwise has failed, or was killed."""
        for run in self.search(f"tags.`{POINT_TAG}` != '' AND attributes.status = 'RUNNING'"):
            self.end(run, "KILLED")

    def set_superseded(self, run: "Run", superseded: bool, rejected: str | None = None) -> None:
        """`rejected` holds the values of a trial that lost, to begin its name. An empty one takes them off."""
        name = run.info.run_name.removesuffix(_SUPERSEDED_SUFFIX)
        if rejected is not None:
            name = without_trial_values(name)
            name = name.rpartition(": ")[2] if name.startswith(_REJECTED_PREFIX) else name
            name = f"{_REJECTED_PREFIX}{rejected}: {name}" if rejected else name
        name += _SUPERSEDED_SUFFIX * superseded
        if name != run.info.run_name:
            self.client.update_run(run.info.run_id, name=name)
        self.set_tags(run, {SUPERSEDED_TAG: str(superseded).lower()})

    def set_tags(self, run: "Run", tags: dict[str, str]) -> None:
        from mlflow.entities import RunTag

        changed = [RunTag(k, v[:_LONGEST_VALUE]) for k, v in tags.items() if run.data.tags.get(k) != v]
        self._send(run, "tags", changed, _OTHERS_A_REQUEST)

    def delete_tags(self, run: "Run", names: Iterable[str]) -> None:
        for name in names:
            self.client.delete_tag(run.info.run_id, name)

    def add_params(self, run: "Run", params: dict[str, str]) -> None:
        """A param cannot change. One that differs, such as a moved corpus's path, did not shape the model."""
        from mlflow.entities import Param

        new = [Param(k, v[:_LONGEST_VALUE]) for k, v in params.items() if k not in run.data.params]
        self._send(run, "params", new, _OTHERS_A_REQUEST)

    def add_metrics(self, run: "Run", measurements: Iterable[Measurement]) -> None:
        from mlflow.entities import Metric

        now = int(time.time() * 1000)
        metrics = [Metric(name, float(value), now, step) for name, step, value in measurements]
        self._send(run, "metrics", metrics, _METRICS_A_REQUEST)

    def add_figures(self, run: "Run", figures: dict[str, float]) -> None:
        self.add_metrics(
            run, [(name, 0, value) for name, value in figures.items() if run.data.metrics.get(name) != value]
        )

    def add_new_steps(self, run: "Run", measurements: Iterable[Measurement], logged: dict[str, set[int]]) -> None:
        """MLflow keeps every value that it is sent, so a step that a resumed training repeats is left out.

        `logged` remembers the steps of each curve from call to call.
        """
        new = []
        for name, step, value in measurements:
            if name not in logged:
                logged[name] = set(self.curve(run, name))
            if step not in logged[name]:
                logged[name].add(step)
                new.append((name, step, value))
        self.add_metrics(run, new)

    def curve(self, run: "Run", name: str) -> dict[int, float]:
        if name not in run.data.metrics:
            return {}
        return {metric.step: metric.value for metric in self.client.get_metric_history(run.info.run_id, name)}

    def has_artifact(self, run: "Run", path: str) -> bool:
        folder = path.rpartition("/")[0] or None
        return any(file.path == path for file in self.client.list_artifacts(run.info.run_id, folder))

    def logged_scores(self, run: "Run") -> set[str]:
        """Names the test scores that the run was last given. Other metrics on it may be the user's own."""
        if not self.has_artifact(run, "metrics.json"):
            return set()
        with TemporaryDirectory() as folder:
            file = self.client.download_artifacts(run.info.run_id, "metrics.json", folder)
            return scores_of(read_json_if_whole(Path(file))).keys() & run.data.metrics.keys()

    def delete_artifacts(self, run: "Run", names: Iterable[str]) -> None:
        from mlflow.exceptions import MlflowException
        from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

        for name in {file.path for file in self.client.list_artifacts(run.info.run_id)}.intersection(names):
            with suppress(MlflowException, OSError, NotImplementedError):  # A server's users may lack the right.
                get_artifact_repository(run.info.artifact_uri, self.client.tracking_uri).delete_artifacts(name)

    def _send(self, run: "Run", kind: str, items: list[Any], at_once: int) -> None:
        for start in range(0, len(items), at_once):
            self.client.log_batch(run.info.run_id, **{kind: items[start : start + at_once]})
