"""Whether what is on disk is what the config asks for. Planning and every reader of results ask here."""

import os
import re
from collections.abc import Iterator, Mapping
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from snaketune.config.experiment import Experiment
from snaketune.config.model import local_folder
from snaketune.utils.digests import digest_file
from snaketune.workflow.cache import is_whole
from snaketune.workflow.integrity import matches
from snaketune.workflow.job import BASELINE, Job
from snaketune.workflow.migrations import results as migrations
from snaketune.workflow.params import StudyParams
from snaketune.workflow.paths import (
    DROPPED_WEIGHTS,
    MODEL_CARD,
    POINT_PATTERN,
    RESULTS,
    ExperimentPaths,
    point_folder_of,
)
from snaketune.workflow.records import Receipt
from snaketune.workflow.rules import Rule, declared_rules

NOT_MADE = "has not finished"
LEFT_OUT = "left out"


class Graph:
    """A view of one moment: it reads each file once."""

    def __init__(self, experiments: Mapping[str, Experiment], selected: Mapping[str, Experiment] | None = None) -> None:
        self.experiments: Mapping[str, Experiment] = experiments
        self.selected = experiments if selected is None else selected
        self._job = cache(lambda *address: Job(self, *address))
        self.given_rules: dict[Job, Rule] = {}
        """A step is told its own job's files, so that most steps need not read the rules."""
        self.receipt = cache(lambda job: Receipt.read(job.receipt))
        self.parent = cache(self._parent)
        self._changed_source = cache(_changed_source)
        self.staleness = cache(self._staleness)
        self.damaged_files = cache(self._damaged_files)
        self._changed_since_release = cache(migrations.changed_source)

    def job(self, stage: str, name: str = "", point_folder: str = "", part: str = "") -> Job:
        return self._job(stage, name, point_folder, part)

    def as_selected(self, name: str) -> Experiment:
        return self.selected.get(name) or self.experiments[name]

    def at_points(self, stage: str, name: str) -> list[Job]:
        """At the baseline and the points that the run asks for."""
        points = (self.job(stage, name, point_folder_of(point)) for point in self.as_selected(name).points)
        return [*self.at_baseline(stage, name), *points]

    def on_disk(self, stage: str, name: str) -> list[Job]:
        """At the baseline and the points that have a folder, be they in the config or not."""
        folders = ExperimentPaths(name).points_on_disk() if (stage, False) in declared_rules() else []
        points = (self.job(stage, name, point_folder_of(point)) for point in folders)
        return [*(each for each in self.at_baseline(stage, name) if each.folder.root.exists()), *points]

    def outside_run(self, name: str) -> list[str]:
        """Gives the folders of the points that were trained, but that this run does not ask for."""
        asked = {*self.at_points("train", name), *map(self.parent, self.experiments)}
        others = (job for job in self.on_disk("train", name) if job not in asked)
        return [job.point_folder for job in others if job.folder.current.exists() or job.folder.published.run.exists()]

    def at_baseline(self, stage: str, name: str) -> list[Job]:
        has_one = (stage, True) in declared_rules() and self.experiments[name].model.pretrained
        return [self.job(stage, name, BASELINE)] if has_one else []

    def upstream(self, *jobs: Job) -> list[Job]:
        """These and all that they rest on, each after its inputs."""
        found: dict[Job, None] = {}

        def visit(job: Job) -> None:
            if job not in found:
                for earlier in job.inputs:
                    visit(earlier)
                found[job] = None

        for job in jobs:
            visit(job)
        return list(found)

    @cached_property
    def selected_and_parents(self) -> list[str]:
        """The selected experiments, and those whose models they start from."""
        return list(dict.fromkeys(each for name in self.selected for each in reversed(self.with_parents(name))))

    def with_parents(self, name: str) -> list[str]:
        return [name, *(self.with_parents(parent.name) if (parent := self.parent(name)) else [])]

    def input_digests(self, job: Job) -> list[str]:
        return [receipt.digest if (receipt := self.receipt(each)) else "" for each in job.inputs]

    def is_current(self, job: Job) -> bool:
        """Its files are there, and are those that the config asks for."""
        receipt = self.receipt(job)
        if not receipt or self.staleness(job) or self.damaged_files(job):
            return False
        is_renamed = job.step.names_experiment and receipt.experiment != job.name
        is_downloaded = job.stage != "download" or all(map(is_whole, receipt.entries))
        return is_downloaded and not is_renamed

    def changed_setting(self, job: Job) -> str | None:
        """Of its own, since it was made."""
        receipt = self.receipt(job)
        if not receipt or (settings := job.params.settings()) == receipt.settings:
            return None
        if settings.get("version") != receipt.settings.get("version"):
            return f"this snaketune has a new version of {job.stage}"
        return ", ".join(_differences(receipt.settings, settings))

    def forget(self) -> None:
        """For when an action has been made again."""
        for view in (self.receipt, self.staleness, self.damaged_files):
            view.cache_clear()

    def why_left_out(self, scoring: Job) -> str | None:
        """Why a score cannot be shown. It can without its weights, and without the rows that led to it."""
        folder = scoring.folder
        if not self.receipt(scoring) and migrations.has_unadopted_score(folder):
            reason = migrations.staleness(scoring.paths, scoring.experiment, scoring.point)
            return reason or ((file := self._changed_since_release(scoring.above("preprocess"))) and f"{file} changed")
        if reason := self.staleness(scoring):
            return reason
        made = [scoring.here("train"), scoring] if scoring.point else [scoring]
        lost = [file for job in made for file in self.damaged_files(job) if not file.startswith("model/")]
        return f"{lost[0]} is missing or was changed" if lost else None

    @property
    def study_params(self) -> StudyParams:
        return StudyParams(experiments=dict(self.experiments), state=self.state_of_results)

    @cached_property
    def state_of_results(self) -> dict[str, str]:
        """All that the summary, the report and the lock file read besides the config."""
        state = {"order": " ".join(self.experiments)}
        for name in self.experiments:
            audit = self.job("audit", name)
            for job in (audit.above("download", "corpus"), audit.above("download", "model"), audit):
                state[f"{name}/{job.label}"] = receipt.digest if (receipt := self.receipt(job)) else ""
            optional = [self.job(stage, name) for stage in ("list_test", "score_external", "find_suspects")]
            for job in (*optional, *self.at_baseline("validate", name)):
                if (receipt := self.receipt(job)) and self.is_current(job):
                    state[f"{name}/{job.stage}"] = receipt.digest
            for job in self.on_disk("evaluate", name):
                receipt, reason = self.receipt(job), self.why_left_out(job)
                shown = receipt.digest if receipt else "as released"
                state[f"{name}/{job.point_folder}"] = f"{LEFT_OUT}: {reason}" if reason else shown
        return state

    def _parent(self, name: str) -> Job | None:
        """The training whose published model an experiment starts from."""
        if folder := local_folder(self.experiments[name].model.pretrained):
            within = os.path.relpath(folder.resolve(), RESULTS.resolve())
            match = re.fullmatch(rf"([^/]+)/({POINT_PATTERN})/model", within)
            if match and match[1] in self.experiments:
                return self.job("train", match[1], match[2])
        return None

    def _staleness(self, job: Job) -> str | None:
        """Why its receipt does not vouch for today's config and files. The earliest cause is named."""
        if not job.step.applies(job):
            return f"the config no longer asks for {job.label}"
        receipt, inputs = self.receipt(job), job.inputs
        for earlier in inputs:
            if reason := self.staleness(earlier):
                return reason if earlier.name == job.name else f"in {earlier.name}, {reason}"
        if not receipt:
            return f"{job.label} {NOT_MADE}"
        if reason := self.changed_setting(job):
            return reason
        if job.step.changed_source and (reason := self._changed_source(job, receipt.sources)):
            return reason
        digests = self.input_digests(job)
        if digests == receipt.inputs:
            return None
        remade = [each for each, digest in zip(inputs, digests, strict=True) if digest not in receipt.inputs]
        return f"{remade[0].label} has given another result since" if remade else "its inputs changed"

    def _damaged_files(self, job: Job) -> list[str]:
        receipt, root = self.receipt(job), job.folder.root
        if not receipt:
            return []

        def is_excused(file: Path) -> bool:
            if file.exists():
                return file.name == MODEL_CARD  # It is there to be edited.
            model = job.folder.model
            return file.suffix == ".safetensors" and model in file.parents and (model / DROPPED_WEIGHTS).exists()

        return [
            name for name, was in receipt.files.items() if not (matches(root / name, was) or is_excused(root / name))
        ]


def digest_if_there(file: Path) -> str | None:
    return digest_file(file) if file.exists() else None


def _changed_source(job: Job, recorded: str | None) -> str | None:
    if recorded != digest_if_there(job.sources):
        return f"{job.label} {NOT_MADE}"
    find_change = job.step.changed_source
    return f"{file} changed" if find_change and (file := find_change(job, job.sources)) else None


def _differences(old: dict[str, Any], new: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for key in sorted(old.keys() | new.keys()):
        was, now = old.get(key, {}), new.get(key, {})
        if was == now:
            continue
        if isinstance(was, dict) and isinstance(now, dict):
            yield from _differences(was, now, f"{prefix}{key}.")
        elif isinstance(was, list) or isinstance(now, list):
            yield f"{prefix}{key} changed"
        else:
            was, now = ("its default" if value == {} else value for value in (was, now))
            yield f"{prefix}{key} changed from {was} to {now}"
