"""The one map from an experiment and a point to its paths, relative to the working directory.

The fields are plain text, so that the rules can ask for the same paths with wildcards in them.
"""

import os
import re
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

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


@dataclass(frozen=True)
class ScoredPaths:
    """The folder of a model that is scored: a point, or the baseline."""

    root: Path

    @property
    def metrics(self) -> Path:
        return self.root / "metrics.json"

    @property
    def scored(self) -> Path:
        """What was scored, on what, and how. Written last."""
        return self.root / "scored.json"

    @property
    def model(self) -> Path:
        return self.root / "model"

    @property
    def validation_scores(self) -> Path:
        """Only of the baseline: a point's are in its `run.json`."""
        return self.root / "validation.json"

    @property
    def validation_records(self) -> Path:
        return self.root / "validation.parquet"

    @property
    def export(self) -> Path:
        return self.root / "export"

    @property
    def mlflow(self) -> Path:
        return self.root / "mlflow.json"

    @property
    def work(self) -> Path:
        return self.root / "work"

    def receipt(self, label: str) -> Path:
        return receipt_in(self.root, label)

    @property
    def built_language_model(self) -> Path:
        return self.work / "language_model"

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

    @property
    def run(self) -> Path:
        return self.root / "run.json"

    @property
    def history(self) -> Path:
        return self.root / "history.jsonl"

    @property
    def speed(self) -> Path:
        """Apart from the history, which is the same every time."""
        return self.root / "speed.jsonl"

    @property
    def model(self) -> Path:
        return self.root / "model"

    @property
    def validation(self) -> Path:
        """Holds what the model gave for each validation example."""
        return self.root / "validation.parquet"

    @property
    def checkpoints(self) -> Path:
        return self.root / "checkpoints"

    @property
    def outcome(self) -> Path:
        """Written last by the ranks."""
        return self.root / "outcome.json"

    @property
    def times(self) -> Path:
        """Only of a training that is timed for an estimate."""
        return self.root / "times.json"

    @property
    def on_trial(self) -> Path:
        """There until some point publishes the training. Until then, losing costs it its weights."""
        return self.root / "on_trial"


@dataclass(frozen=True)
class PointPaths(ScoredPaths):
    @property
    def sample_ids(self) -> Path:
        return self.root / "sample.csv"

    @property
    def sample_rows(self) -> Path:
        """Positions in the pool, as a NumPy file."""
        return self.root / "sample.npy"

    @property
    def published(self) -> TrainingPaths:
        """Where the finished training appears."""
        return TrainingPaths(self.root)

    @property
    def current(self) -> Path:
        """Holds the name in the cache of the training that was started last."""
        return self.work / "current"

    @property
    def under_way(self) -> Path:
        """A link to that training until it is published, for whoever wants to watch its history grow."""
        return self.work / "training"

    @property
    def kept_card(self) -> Path:
        return self.work / "model_card.json"

    @property
    def kept_scorings(self) -> Path:
        """Copies of the cache's, for a point whose weights are gone."""
        return self.work / "scorings"

    @property
    def trials(self) -> Path:
        return self.root / "trials"

    def trial(self, cache_entry: str) -> TrainingPaths:
        """Its `run.json` and its history, without weights."""
        return TrainingPaths(self.trials / cache_entry)


@dataclass(frozen=True)
class ExperimentPaths:
    name: str
    results: Path = RESULTS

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

    @property
    def data(self) -> Path:
        return self.root / "data"

    @property
    def corpus(self) -> Path:
        """The folder that `preprocess` writes."""
        return self.data / "corpus"

    @property
    def corpus_facts(self) -> Path:
        return self.corpus / "facts.json"

    @property
    def audit(self) -> Path:
        return self.data / "audit.json"

    @property
    def rejected(self) -> Path:
        return self.data / "rejected.csv"

    @property
    def splits(self) -> Path:
        return self.data / "splits.csv"

    @property
    def earlier_splits(self) -> Path:
        """Those of the finished study, once its corpus has been prepared anew."""
        return self.data / "splits.earlier.csv"

    @property
    def earlier_rows(self) -> Path:
        return self.root / "work" / "earlier_rows.json"

    @property
    def to_label(self) -> Path:
        return self.data / "to_label.csv"

    @property
    def labelling_tasks(self) -> Path:
        """The same rows for Label Studio."""
        return self.data / "to_label.json"

    @property
    def suspects(self) -> Path:
        return self.data / "suspects.csv"

    @property
    def top_suspects(self) -> Path:
        """What the report says of them."""
        return self.root / "work" / "top_suspects.json"

    @property
    def test_list(self) -> Path:
        return self.data / "test.csv"

    @property
    def test_audio(self) -> Path:
        return self.data / "test_audio"

    @property
    def test_groups(self) -> Path:
        """Each test clip's cells in the columns of `evaluate.by`."""
        return self.data / "test_groups.json"

    @property
    def groups(self) -> Path:
        return self.root / "groups.csv"

    @property
    def classes(self) -> Path:
        return self.root / "classes.csv"

    @property
    def external(self) -> Path:
        """Holds a folder of scores for each other system."""
        return self.root / "external"

    @property
    def tokenizer(self) -> Path:
        """The steps read this one, and never the published copy."""
        return self.root / "work" / "tokenizer"

    @property
    def published_tokenizer(self) -> Path:
        return self.root / "tokenizer"

    @property
    def clips(self) -> Path:
        """Holds those that the report plays."""
        return self.root / "work" / "clips"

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

    @property
    def report(self) -> Path:
        """The report of this experiment alone, for MLflow."""
        return self.root / "work" / "report.html"

    @property
    def forecast(self) -> Path:
        return self.root / "forecast.json"

    @property
    def trials(self) -> Path:
        return self.root / "trials.csv"

    @property
    def curve(self) -> Path:
        return self.root / "curve.svg"

    @property
    def mlflow(self) -> Path:
        return self.root / "mlflow.json"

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

    def log(self, params: str) -> Path:
        return self.root / "logs" / f"{params}.log"


class TextPaths(ExperimentPaths):
    """The language model's text is fetched and read like a corpus, but has a record of its own."""

    def download(self, what: str) -> Path:
        return super().download("text")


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
