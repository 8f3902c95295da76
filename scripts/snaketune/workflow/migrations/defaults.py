"""Tells the user, before any job, of stored trainings that a changed default is about to replace."""

from collections.abc import Iterator, Mapping
from typing import Any

from snaketune.config.experiment import Experiment
from snaketune.utils.files import read_json
from snaketune.workflow.params import TrainParams
from snaketune.workflow.paths import ExperimentPaths


def notices_of_new_defaults(experiments: Mapping[str, Experiment]) -> Iterator[str]:
    for name, experiment in experiments.items():
        if kept := _replaced_settings(name, experiment):
            lines = "".join(f"\n      {key}: {str(value).lower()}" for key, value in kept.items())
            yield (
                f"{name} will be trained again: an earlier snaketune trained it with defaults that have changed.\n"
                f"To keep those results instead, stop now and add this to the experiment. Nothing is lost meanwhile.\n"
                f"    train:{lines}"
            )


def _replaced_settings(name: str, experiment: Experiment) -> dict[str, Any]:
    for point in experiment.points:
        try:
            run = read_json(ExperimentPaths(name).point(point).published.run)
            then = run["settings"]["train"]
        except (OSError, ValueError, KeyError):  # Unfinished, or not as it was written.
            continue
        if "examples_seen" in run:  # Recorded since the defaults changed.
            continue
        now = experiment.train
        replaced = {
            key: then[key]
            for key in ("epochs", "learning_rate")
            if getattr(now, key) == "auto" and then.get(key) not in ("auto", None)
        }
        if now.timestamps == "auto" and TrainParams.of(name, experiment, point).train.timestamps:
            replaced |= {} if then.get("timestamps") else {"timestamps": False}
        return {key: value for key, value in replaced.items() if key not in experiment.listed}
    return {}
