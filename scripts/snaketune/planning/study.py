"""The checks that come before any job."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from snaketune.config.data import all_sources
from snaketune.config.experiment import Experiment
from snaketune.config.load import Study, load_study
from snaketune.config.messages import did_you_mean
from snaketune.data.source_state import missing_sources
from snaketune.demo import NAMES as DEMO_NAMES
from snaketune.digests import digest_json, files_in
from snaketune.errors import UserError
from snaketune.pipeline.jobs import StudyJob

_MOST_STUDY_BYTES = 120_000  # The report gets all experiments on its command line, and Linux allows 128 KiB.


def checked_study(files: Sequence[Path], overrides: Mapping[str, Any]) -> Study:
    study = load_study(files, overrides)
    problems = [
        f"experiments.{name}.{problem}"
        for name, experiment in study.selected.items()
        for problem in _problems(experiment)
    ]
    if (size := len(StudyJob(version=1, experiments=study.widened()).argument())) > _MOST_STUDY_BYTES:
        problems.append(f"experiments: together they take {size:,} bytes of {_MOST_STUDY_BYTES:,}. Split the config.")
    if problems:
        raise UserError("\n".join(problems))
    return study


def model_stamp(experiment: Experiment) -> str:
    """Changes with the files of a local checkpoint."""
    folder = _local_checkpoint(experiment)
    if folder is None or not folder.is_dir():
        return ""
    files = [path for path in files_in(folder) if path.suffix != ".md"]
    return digest_json([(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in files])


def _local_checkpoint(experiment: Experiment) -> Path | None:
    name = experiment.model.pretrained
    if name and (name.startswith((".", "/", "~")) or name.count("/") > 1 or Path(name).is_dir()):
        return Path(name).expanduser()
    return None


def _problems(experiment: Experiment) -> list[str]:
    problems = [f"data: nothing is at {path}.{_nearby(path)}" for path in missing_sources(experiment.data)]
    demos = [f"demo:{name}" for name in DEMO_NAMES]
    for _, source in all_sources(experiment.data.source, experiment.data.extra_tests):
        if source.path.startswith("demo:") and source.path not in demos:
            problems.append(f"data.source: {source.path} is not one of {', '.join(demos)}.")
    if (folder := _local_checkpoint(experiment)) and not folder.is_dir():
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
