"""Write the config with every default and revision resolved, and the versions of all packages beside it."""

import platform
from importlib.metadata import distributions
from typing import Any

import yaml

from snaketune import __version__
from snaketune.config.data import Source
from snaketune.config.experiment import SWEEP_KEYS, Experiment
from snaketune.data.download.fetch import resolved_revision
from snaketune.utils.files import atomically, read_json_if_whole
from snaketune.workflow.params import StudyParams
from snaketune.workflow.paths import CONFIG_LOCK, PACKAGES_LOCK, ExperimentPaths, TextPaths
from snaketune.workflow.results import ExperimentResults, read_study


def lock_config(params: StudyParams) -> None:
    experiments = {each.name: _resolved(each.name, _with_all_points(each)) for each in read_study(params.experiments)}
    with atomically(CONFIG_LOCK) as draft:
        heading = f"# Written by snaketune {__version__}. To remake the results, give this file to --configfile.\n"
        content = yaml.safe_dump({"experiments": experiments}, sort_keys=False, allow_unicode=True)
        draft.write_text(heading + content, encoding="utf-8")
    # An index has neither snaketune nor a local build such as 2.13.0+cpu, so pip gets those as comments.
    versions = {package.name: package.version.replace("+", "  # +") for package in distributions()}
    pins = [f"{name}=={versions[name]}\n" for name in sorted(versions.keys() - {"snaketune"}, key=str.lower)]
    with atomically(PACKAGES_LOCK) as draft:
        heading = f"# snaketune {__version__}, with Python {platform.python_version()} on {platform.system()}\n"
        draft.write_text(heading + "".join(pins))


def _with_all_points(results: ExperimentResults) -> Experiment:
    """Gives the sweep, widened to hold the points that the summary shows although the config has them no longer."""
    own, points = results.settings, results.outside_config
    sweep = {key: [*getattr(own, key), *(getattr(point, key) for point in points)] for key in SWEEP_KEYS}
    return own.model_copy(update={key: list(dict.fromkeys(values)) for key, values in sweep.items()})


def _resolved(name: str, experiment: Experiment) -> dict[str, Any]:
    settings = experiment.model_dump(mode="json")
    if "vocabulary" not in experiment.tokenizer.model_fields_set:
        del settings["tokenizer"]["vocabulary"]  # Written out, the default would be refused for a model with subwords.
    data, paths = experiment.data, ExperimentPaths(name)

    def pinned(sources: list[Source], paths: ExperimentPaths = paths) -> list[dict[str, Any]]:
        return [
            source.model_dump() | {"revision": resolved_revision(paths, source) or source.revision}
            for source in sources
        ]

    splits = {part: pinned(sources) for part, sources in data.source if sources}
    settings["data"]["source"] = splits.get("whole", splits)
    settings["data"]["extra_tests"] = {part: pinned(sources) for part, sources in data.extra_tests.items()}
    settings["data"]["always"] = pinned(data.always)
    if language_model := experiment.evaluate.language_model:
        settings["evaluate"]["language_model"]["text"] = pinned(language_model.text, TextPaths(name))
    teacher, labels = read_json_if_whole(paths.download("teacher")), settings["train"]["pseudo_labels"]
    if (
        teacher
        and labels
        and (teacher["pretrained"], teacher["asked_revision"]) == (labels["teacher"], labels["revision"])
    ):
        labels["revision"] = teacher["revision"] or labels["revision"]
    record = paths.download("model")
    # An experiment that `--config` left out may have no record, or one of an earlier model.
    model = read_json_if_whole(record)
    asked = (experiment.model.pretrained, experiment.model.revision)
    if model and (model["pretrained"], model["asked_revision"]) == asked:
        settings["model"]["revision"] = model["revision"] or experiment.model.revision
    return settings
