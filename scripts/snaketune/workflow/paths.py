"""The one map from an experiment and a point to its paths, relative to the working directory.

The fields are plain text, so that the rules can ask for the same paths with wildcards in them.
"""

import os
import re
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

from snaketune import RESULTS_VARIABLE
from snaketune.config.sweep import PERCENT_PATTERN, SEED_PATTERN, SIZE_PATTERN, Point

RESULTS = Path(os.environ.get(RESULTS_VARIABLE, "results"))
CACHE = RESULTS / ".cache"
"""Downloads, prepared rows, trainings and scores, shared between experiments."""
PLANS = CACHE / "plans"
MODEL_COMMITS = CACHE / "model_commits.json"
DECODED_AUDIO = CACHE / "decoded"
LENT_TO_CONDA = CACHE / "python"
"""Holds a link to this package, for jobs that run in the conda environment."""
VERIFIED = CACHE / "verified"
"""The digests of large files, by their size and time of change."""
WRITTEN = RESULTS / ".work" / "written"
"""Lists the files that snaketune has published."""
SET_ASIDE = RESULTS / "set.aside"
"""With a dot, which no experiment's name has."""
PROJECT_ID = RESULTS / "project.id"
SUMMARY = RESULTS / "summary.csv"
REPORT = RESULTS / "report.html"
WORTH = RESULTS / "worth.csv"
CONFIG_LOCK = RESULTS / "config.lock.yaml"
PACKAGES_LOCK = RESULTS / "packages.lock.txt"
LOGS = RESULTS / ".logs"
RUN_LOCK = RESULTS / ".lock"
OVERVIEW_LOCK = RESULTS / ".overview.lock"
"""Held while the summary or the report is written, which `snaketune report` may do during a run."""
RUN_STARTED = LOGS / "started"
"""Written when a run starts."""
MODEL_CARD = "README.md"
LANGUAGE_MODEL = "ngram"
"""Within a `model/`. Like the model card, scoring puts it there, and it is no part of the training."""
LONG_FORM = "long_form"
"""Beside a test set's scores: those of its whole recordings."""
DROPPED_WEIGHTS = "weights-dropped.txt"
"""Stands in a `model/` whose weights `snaketune clean` was told to remove."""
POINT_PATTERN = rf"size_({SIZE_PATTERN})/percent_({PERCENT_PATTERN})/seed_({SEED_PATTERN})"


def within_results(path: str) -> str:
    """Gives the rest of a path under `results/`, or nothing. A module's rules may still lack its prefix."""
    root = next((root for root in (RESULTS, "results") if Path(path).is_relative_to(root)), None)
    return Path(path).relative_to(root).as_posix() if root else ""


def receipt_in(folder: Path, label: str) -> Path:
    # Directly under results/, any name without a dot could be an experiment's.
    return folder / (".work" if folder == RESULTS else "work") / f"{label}.json"


class _Within:
    """A path within its owner's `root`."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, owner: Any, _: object = None) -> Path:
        return owner.root / self._name


@dataclass(frozen=True)
class ScoredPaths:
    """The folder of a model that is scored: a point, or the baseline."""

    root: Path
    metrics = _Within("metrics.json")
    scored = _Within("scored.json")
    """What was scored, on what, and how. Written last."""
    model = _Within("model")
    validation_scores = _Within("validation.json")
    """Only of the baseline: a point's are in its `run.json`."""
    validation_records = _Within("validation.parquet")
    export = _Within("export")
    mlflow = _Within("mlflow.json")
    work = _Within("work")
    built_language_model = _Within("work/language_model")

    def receipt(self, label: str) -> Path:
        return receipt_in(self.root, label)

    @property
    def score_tables(self) -> list[Path]:
        """The rows behind the metrics."""
        return [self.root / name for name in ("scores.parquet", "predictions.csv", LONG_FORM, "extra_tests")]

    def test_set(self, name: str) -> Path:
        """Holds `scores.parquet` and, for speech, `predictions.csv`."""
        return self.root if name == "test" else self.root / "extra_tests" / name

    def log(self, rule: str) -> Path:
        return self.root / "logs" / f"{rule}.log"


@dataclass(frozen=True)
class TrainingPaths:
    """One training: in the cache, or as published in a point's folder."""

    root: Path
    run = _Within("run.json")
    history = _Within("history.jsonl")
    speed = _Within("speed.jsonl")
    """Apart from the history, which is the same every time."""
    model = _Within("model")
    validation = _Within("validation.parquet")
    """Holds what the model gave for each validation example."""
    checkpoints = _Within("checkpoints")
    outcome = _Within("outcome.json")
    """Written last by the ranks."""
    times = _Within("times.json")
    """Only of a training that is timed for an estimate."""
    on_trial = _Within("on_trial")
    """There until some point publishes the training. Until then, losing costs it its weights."""


@dataclass(frozen=True)
class PointPaths(ScoredPaths):
    sample_ids = _Within("sample.csv")
    sample_rows = _Within("sample.npy")
    """Positions in the pool, as a NumPy file."""
    model_labelled = _Within("model_labelled")
    current = _Within("work/current")
    """Holds the name in the cache of the training that was started last."""
    under_way = _Within("work/training")
    """A link to that training until it is published, for whoever wants to watch its history grow."""
    kept_card = _Within("work/model_card.json")
    kept_scorings = _Within("work/scorings")
    """Copies of the cache's, for a point whose weights are gone."""
    trials = _Within("trials")

    @property
    def published(self) -> TrainingPaths:
        """Where the finished training appears."""
        return TrainingPaths(self.root)

    def trial(self, cache_entry: str) -> TrainingPaths:
        """Its `run.json` and its history, without weights."""
        return TrainingPaths(self.trials / cache_entry)


@dataclass(frozen=True)
class ExperimentPaths:
    name: str
    results: Path = RESULTS
    data = _Within("data")
    corpus = _Within("data/corpus")
    """The folder that `preprocess` writes."""
    corpus_facts = _Within("data/corpus/facts.json")
    audit = _Within("data/audit.json")
    rejected = _Within("data/rejected.csv")
    splits = _Within("data/splits.csv")
    earlier_splits = _Within("data/splits.earlier.csv")
    """Those of the finished study, once its corpus has been prepared anew."""
    earlier_rows = _Within("work/earlier_rows.json")
    unlabelled = _Within("data/unlabelled")
    """The folder of the rows that a model may label."""
    to_label = _Within("data/to_label.csv")
    labelling_tasks = _Within("data/to_label.json")
    """The same rows for Label Studio."""
    suspects = _Within("data/suspects.csv")
    top_suspects = _Within("work/top_suspects.json")
    """What the report says of them."""
    test_list = _Within("data/test.csv")
    test_audio = _Within("data/test_audio")
    test_groups = _Within("data/test_groups.json")
    """Each test clip's cells in the columns of `evaluate.by`."""
    groups = _Within("groups.csv")
    classes = _Within("classes.csv")
    external = _Within("external")
    """Holds a folder of scores for each other system."""
    tokenizer = _Within("work/tokenizer")
    """The steps read this one, and never the published copy."""
    published_tokenizer = _Within("tokenizer")
    clips = _Within("work/clips")
    """Holds those that the report plays."""
    report = _Within("work/report.html")
    """The report of this experiment alone, for MLflow."""
    forecast = _Within("forecast.json")
    trials = _Within("trials.csv")
    curve = _Within("curve.svg")
    mlflow = _Within("mlflow.json")

    @property
    def root(self) -> Path:
        return self.results / self.name

    def receipt(self, label: str) -> Path:
        return receipt_in(self.root, label)

    def sources(self, stage: str) -> Path:
        """The states of the user's files that a stage read."""
        return self.receipt(f"{stage}.sources")

    def download(self, what: str) -> Path:
        """The record of where the `corpus` or the `model` is, and at which revision."""
        return self.root / "download" / f"{what}.json"

    def model_labelled(self, point: Point | None) -> Path:
        """The folder of a named teacher's labels, or of those of a point's own."""
        return self.point(point).model_labelled if point else self.data / "model_labelled"

    def encoded(self, part: str) -> Path:
        """The folder of `validation`, `test`, `test_<name>` or `size_<size>`."""
        return self.data / "encoded" / part

    def rows(self, part: str) -> Path:
        return self.encoded(part) / "rows.arrow"

    def recordings(self, part: str) -> Path:
        """Rows of whole recordings, if a test set has any."""
        return self.encoded(part) / "recordings.arrow"

    @property
    def baseline(self) -> ScoredPaths:
        return ScoredPaths(self.root / "baseline")

    def point_at(self, size: str, percent: str, seed: str) -> PointPaths:
        return PointPaths(self.root / f"size_{size}" / f"percent_{percent}" / f"seed_{seed}")

    def point(self, point: Point) -> PointPaths:
        return self.point_at(point.dataset_size, point.percent, str(point.seed))

    def scored_at(self, point: Point | None) -> ScoredPaths:
        return self.point(point) if point else self.baseline

    def built_language_model(self, point: Point | None) -> Path:
        """The experiment's, or that of a point's own sample."""
        return (self.point(point) if point else ScoredPaths(self.root)).built_language_model

    def points_on_disk(self) -> list[Point]:
        """A folder such as `seed_0.bak` is none."""
        folders = ("/".join(folder.parts[-3:]) for folder in sorted(self.root.glob("size_*/percent_*/seed_*")))
        return [point_of(*match.groups()) for folder in folders if (match := re.fullmatch(POINT_PATTERN, folder))]

    def log(self, rule: str) -> Path:
        return self.root / "logs" / f"{rule}.log"


class TextPaths(ExperimentPaths):
    """The language model's text is fetched and read like a corpus, but has a record of its own."""

    def download(self, what: str) -> Path:
        return super().download("text")


class TeacherPaths(ExperimentPaths):
    """A named teacher is fetched and prepared like the experiment's model, but into files of its own."""

    tokenizer = _Within("work/teacher_tokenizer")

    def download(self, what: str) -> Path:
        return super().download("teacher")

    def sources(self, stage: str) -> Path:
        return super().sources("download_teacher")


def experiments_on_disk() -> list[ExperimentPaths]:
    """Be they in the config or not. A folder of the user's own is none."""
    signs = (
        sign
        for name in ("download/corpus.json", "work/preprocess.json", "size_*/percent_*/seed_*")
        for sign in RESULTS.glob(f"[!.]*/{name}")
    )
    return [ExperimentPaths(name) for name in sorted({sign.relative_to(RESULTS).parts[0] for sign in signs})]


def point_of(size: str, percent: str, seed: str) -> Point:
    """The point whose folder has these in its name."""
    return Point(dataset_size=size, percent_sample=Decimal(percent) / 100, seed=int(seed))


def point_folder_of(point: Point) -> str:
    return f"size_{point.dataset_size}/percent_{point.percent}/seed_{point.seed}"


def pool_part(size: str) -> str:
    return f"size_{size}"


def held_out_part(test_set: str) -> str:
    return test_set if test_set == "test" else f"test_{test_set}"
