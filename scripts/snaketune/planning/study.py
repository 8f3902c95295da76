"""The checks that come before any job."""

import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from snaketune.config.data import all_sources
from snaketune.config.experiment import Experiment
from snaketune.config.load import Study, load_study
from snaketune.config.messages import did_you_mean
from snaketune.config.metrics import BUILT_IN
from snaketune.config.model import local_folder
from snaketune.data.source_state import local_paths, missing_sources
from snaketune.demo import NAMES as DEMO_NAMES
from snaketune.utils.errors import UserError
from snaketune.utils.user_code import function_digest
from snaketune.workflow.graph import Graph
from snaketune.workflow.job import Job
from snaketune.workflow.paths import CACHE, RESULTS


def checked_study(files: Sequence[Path], overrides: Mapping[str, Any], check_files: bool = True) -> Study:
    """A reader of results needs neither the corpus nor the checkpoint."""
    for link in (RESULTS, CACHE):
        if link.is_symlink() and not link.exists():
            raise UserError(
                f"{link} links to {link.readlink()}, which is not there. Mount that disk, or remove the link."
            )
    study = load_study(files, overrides)
    graph = Graph(study.widened(), study.selected)
    problems = [f"experiments.{name}.{problem}" for name in study.experiments for problem in _circle(graph, name)]
    if problems:
        raise UserError("\n".join(problems))
    if check_files:
        require_files(graph)
    return study


def require_files(graph: Graph, to_be_made: Collection[str] = ()) -> None:
    problems = [
        f"experiments.{name}.{problem}"
        for name, experiment in graph.selected.items()
        for problem in _problems(experiment, graph.parent(name) is not None, to_be_made)
    ]
    if problems:
        raise UserError("\n".join(problems))


def files_read_by(job: Job) -> list[str]:
    """Gives the corpus's or the checkpoint's paths, which a rule of the user's own may make."""
    if job.label == "download_corpus":
        return list(map(os.path.normpath, local_paths(job.experiment.data)))
    is_users = job.label == "download_model" and not job.graph.parent(job.name)
    return [str(folder)] if is_users and (folder := local_folder(job.experiment.model.pretrained)) else []


def _circle(graph: Graph, name: str) -> list[str]:
    line = [name]
    while (parent := graph.parent(line[-1])) and parent.name not in line:
        line.append(parent.name)
    is_circle = parent and parent.name == name
    return [f"model.pretrained: {' starts from '.join([*line, name])} is a circle."] if is_circle else []


def _problems(experiment: Experiment, has_parent: bool, to_be_made: Collection[str]) -> list[str]:
    missing = [path for path in missing_sources(experiment.data) if os.path.normpath(path) not in to_be_made]
    problems = [f"data: nothing is at {path}.{_nearby(path)}" for path in missing]
    if (language_model := experiment.evaluate.language_model) and not language_model.is_of_sample:
        missing = missing_sources(language_model.as_corpus)
        problems += [f"evaluate.language_model: nothing is at {path}.{_nearby(path)}" for path in missing]
    for system, path in experiment.evaluate.external.items():
        if not Path(path).expanduser().is_file():
            problems.append(f"evaluate.external.{system}: {path} is no file.{_nearby(path)}")
    for name, function in experiment.evaluate.metrics.items():
        try:
            if function not in BUILT_IN:
                function_digest(function)
        except UserError as error:
            problems.append(f"evaluate.metrics.{name}: {error}")
    if experiment.data.unlabelled:
        missing = missing_sources(experiment.data.unlabelled_corpus)
        problems += [f"data.unlabelled: nothing is at {path}.{_nearby(path)}" for path in missing]
    if (teacher := local_folder(experiment.named_teacher)) and not teacher.is_dir():
        problems.append(f"train.pseudo_labels.teacher: {teacher} is no folder.{_nearby(str(teacher))}")
    elif teacher and teacher.resolve().is_relative_to(RESULTS.resolve()):
        problems.append(f"train.pseudo_labels.teacher: a run may replace {teacher}. Copy it with `snaketune export`.")
    for key in ("exclude", "splits"):
        if not (listing := getattr(experiment.data, key)):
            continue
        if not Path(listing).expanduser().is_file():
            problems.append(f"data.{key}: {listing} is no file.{_nearby(listing)}")
        elif Path(listing).expanduser().resolve().is_relative_to(RESULTS.resolve()):
            problems.append(f"data.{key}: a run may replace {listing}. Copy its rows to a file outside of {RESULTS}/.")
    demos = [f"demo:{name}" for name in DEMO_NAMES]
    for _, source in all_sources(experiment.data.source, experiment.data.extra_tests, experiment.data.always):
        if source.path.startswith("demo:") and source.path not in demos:
            problems.append(f"data.source: {source.path} is not one of {', '.join(demos)}.")
    if (folder := local_folder(experiment.model.pretrained)) and not (
        has_parent or folder.is_dir() or str(folder) in to_be_made
    ):
        problems.append(f"model.pretrained: {folder} is no folder.{_nearby(str(folder))}")
    for point in experiment.points:
        if point.dataset_size.isdigit() and not point.sample_size(int(point.dataset_size)):
            problems.append(f"percent_sample: {point.percent}% of {point.dataset_size} rows is less than one row.")
    if experiment.task == "masked_lm":
        faulty = [prompt for prompt in experiment.evaluate.prompts if prompt.lower().count("mask") == 0]
        problems += [f'evaluate.prompts: "{prompt}" has no <mask> to fill.' for prompt in faulty]
    return list(dict.fromkeys(problems))


def _nearby(path: str) -> str:
    folder = Path(path).parent
    hint = did_you_mean(path, map(str, folder.iterdir())) if folder.is_dir() else ""
    return hint or f" Relative paths start at {Path.cwd()}."
