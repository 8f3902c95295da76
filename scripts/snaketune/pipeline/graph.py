"""Whether what is on disk is what the config asks for. Planning and every reader of results ask here."""

import os
import re
from collections.abc import Iterator, Mapping
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from snaketune.config.experiment import Experiment
from snaketune.data.source_state import local_checkpoint
from snaketune.digests import digest_file
from snaketune.pipeline import released
from snaketune.pipeline.actions import BASELINE, Action
from snaketune.pipeline.cache import is_whole
from snaketune.pipeline.integrity import matches
from snaketune.pipeline.paths import DROPPED_WEIGHTS, MODEL_CARD, POINT_PATTERN, RESULTS, ExperimentPaths, place_of
from snaketune.pipeline.records import Receipt
from snaketune.pipeline.stages import STAGES, job_of

NOT_MADE = "has not finished"
LEFT_OUT = "left out"


class Graph:
    """A view of one moment: it reads each file once."""

    def __init__(self, experiments: Mapping[str, Experiment], selected: Mapping[str, Experiment] | None = None) -> None:
        self.experiments: Mapping[str, Experiment] = experiments
        self.selected = experiments if selected is None else selected
        self._action = cache(lambda *address: Action(self, *address))
        self.inputs = cache(lambda action: STAGES[action.stage].inputs(action))
        self.receipt = cache(lambda action: Receipt.read(action.receipt))
        self.parent = cache(self._parent)
        self._changed_source = cache(_changed_source)
        self.staleness = cache(self._staleness)
        self.damaged_files = cache(self._damaged_files)
        self._changed_since_release = cache(
            lambda name: released.changed_source(ExperimentPaths(name), experiments[name])
        )

    def action(self, stage: str, name: str = "", place: str = "", part: str = "") -> Action:
        return self._action(stage, name, place, part)

    def as_selected(self, name: str) -> Experiment:
        return self.selected.get(name) or self.experiments[name]

    def at_points(self, stage: str, name: str) -> list[Action]:
        """At the baseline and the points that the run asks for."""
        points = (self.action(stage, name, place_of(point)) for point in self.as_selected(name).points)
        return [*self.at_baseline(stage, name), *points]

    def on_disk(self, stage: str, name: str) -> list[Action]:
        """At the baseline and the points that have a folder, be they in the config or not."""
        points = (self.action(stage, name, place_of(point)) for point in ExperimentPaths(name).points_on_disk())
        return [*(each for each in self.at_baseline(stage, name) if each.folder.root.exists()), *points]

    def at_baseline(self, stage: str, name: str) -> list[Action]:
        has_one = STAGES[stage].at_baseline and self.experiments[name].model.pretrained
        return [self.action(stage, name, BASELINE)] if has_one else []

    def upstream(self, *actions: Action) -> list[Action]:
        """These and all that they rest on, each after its inputs."""
        found: dict[Action, None] = {}

        def visit(action: Action) -> None:
            if action not in found:
                for earlier in self.inputs(action):
                    visit(earlier)
                found[action] = None

        for action in actions:
            visit(action)
        return list(found)

    @cached_property
    def selected_and_parents(self) -> list[str]:
        """The selected experiments, and those whose models they start from."""
        downloads = [self.action("download_model", name) for name in self.selected]
        return list(dict.fromkeys(action.name for action in self.upstream(*downloads)))

    def input_digests(self, action: Action) -> list[str]:
        return [receipt.digest if (receipt := self.receipt(each)) else "" for each in self.inputs(action)]

    def is_current(self, action: Action) -> bool:
        """Its files are there, and are those that the config asks for."""
        receipt = self.receipt(action)
        if not receipt or self.staleness(action) or self.damaged_files(action):
            return False
        is_renamed = STAGES[action.stage].names_experiment and receipt.experiment != action.name
        is_downloaded = not action.stage.startswith("download") or all(map(is_whole, receipt.entries))
        return is_downloaded and not is_renamed

    def changed_setting(self, action: Action) -> str | None:
        """Of its own, since it was made."""
        receipt = self.receipt(action)
        if not receipt or (settings := job_of(action).settings()) == receipt.settings:
            return None
        if settings.get("version") != receipt.settings.get("version"):
            return f"this snaketune has a new version of {action.stage}"
        return ", ".join(_differences(receipt.settings, settings))

    def forget(self) -> None:
        """For when an action has been made again."""
        for view in (self.receipt, self.staleness, self.damaged_files):
            view.cache_clear()

    def why_left_out(self, scoring: Action) -> str | None:
        """Why a score cannot be shown. It can without its weights, and without the rows that led to it."""
        folder = scoring.folder
        if not self.receipt(scoring) and released.has_unadopted_score(folder):
            reason = released.staleness(scoring.paths, scoring.experiment, scoring.point)
            return reason or ((file := self._changed_since_release(scoring.name)) and f"{file} changed")
        if reason := self.staleness(scoring):
            return reason
        made = [scoring.here("train"), scoring] if scoring.point else [scoring]
        lost = [file for action in made for file in self.damaged_files(action) if not file.startswith("model/")]
        return f"{lost[0]} is missing or was changed" if lost else None

    @cached_property
    def state_of_results(self) -> dict[str, str]:
        """All that the summary, the report and the lock file read besides the config."""
        state = {"order": " ".join(self.experiments)}
        for name in self.experiments:
            for action in (self.action(stage, name) for stage in ("download_corpus", "download_model", "audit")):
                state[f"{name}/{action.stage}"] = receipt.digest if (receipt := self.receipt(action)) else ""
            optional = [self.action(stage, name) for stage in ("list_test", "score_external", "find_suspects")]
            for action in (*optional, *self.at_baseline("validate", name)):
                if (receipt := self.receipt(action)) and self.is_current(action):
                    state[f"{name}/{action.stage}"] = receipt.digest
            for action in self.on_disk("evaluate", name):
                receipt, reason = self.receipt(action), self.why_left_out(action)
                shown = receipt.digest if receipt else "as released"
                state[f"{name}/{action.place}"] = f"{LEFT_OUT}: {reason}" if reason else shown
        return state

    def _parent(self, name: str) -> Action | None:
        """The training whose published model an experiment starts from."""
        if folder := local_checkpoint(self.experiments[name].model):
            within = os.path.relpath(folder.resolve(), RESULTS.resolve())
            match = re.fullmatch(rf"([^/]+)/({POINT_PATTERN})/model", within)
            if match and match[1] in self.experiments:
                return self.action("train", match[1], match[2])
        return None

    def _staleness(self, action: Action) -> str | None:
        """Why its receipt does not vouch for today's config and files. The earliest cause is named."""
        receipt, inputs = self.receipt(action), self.inputs(action)
        for earlier in inputs:
            if reason := self.staleness(earlier):
                return reason if earlier.name == action.name else f"in {earlier.name}, {reason}"
        if not receipt:
            return f"{action.label} {NOT_MADE}"
        if reason := self.changed_setting(action):
            return reason
        if STAGES[action.stage].changed_source and (reason := self._changed_source(action, receipt.sources)):
            return reason
        digests = self.input_digests(action)
        if digests == receipt.inputs:
            return None
        remade = [each for each, digest in zip(inputs, digests, strict=True) if digest not in receipt.inputs]
        return f"{remade[0].label} has given another result since" if remade else "its inputs changed"

    def _damaged_files(self, action: Action) -> list[str]:
        receipt, root = self.receipt(action), action.folder.root
        if not receipt:
            return []

        def is_excused(file: Path) -> bool:
            if file.exists():
                return file.name == MODEL_CARD  # It is there to be edited.
            model = action.folder.model
            return file.suffix == ".safetensors" and model in file.parents and (model / DROPPED_WEIGHTS).exists()

        return [
            name for name, was in receipt.files.items() if not (matches(root / name, was) or is_excused(root / name))
        ]


def digest_if_there(file: Path) -> str | None:
    return digest_file(file) if file.exists() else None


def _changed_source(action: Action, recorded: str | None) -> str | None:
    if recorded != digest_if_there(action.sources):
        return f"{action.label} {NOT_MADE}"
    find_change = STAGES[action.stage].changed_source
    return f"{file} changed" if find_change and (file := find_change(action)) else None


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
