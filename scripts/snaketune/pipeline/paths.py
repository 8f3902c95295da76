"""The one map from an experiment and a point to its paths, relative to the working directory.

The fields are plain text, so that the rules can ask for the same paths with wildcards in them.
"""

import re
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

from snaketune.config.sweep import PERCENT_PATTERN, SEED_PATTERN, SIZE_PATTERN, Point

RESULTS = Path("results")
CACHE = RESULTS / ".cache"
"""Downloads, unpacked archives and generated corpora, shared between experiments."""
LENT_TO_CONDA = CACHE / "python"
"""Holds a link to this package, for jobs that run in the conda environment."""
SUMMARY = RESULTS / "summary.csv"
REPORT = RESULTS / "report.html"
CONFIG_LOCK = RESULTS / "config.lock.yaml"
PACKAGES_LOCK = RESULTS / "packages.lock.txt"
LOGS = RESULTS / ".logs"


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
    def mlflow(self) -> Path:
        return self.root / "mlflow.json"

    @property
    def work(self) -> Path:
        """Undeclared, so Snakemake never deletes it."""
        return self.root / "work"

    def test_set(self, name: str) -> Path:
        """Holds `scores.parquet` and, for speech, `predictions.csv`."""
        return self.root if name == "test" else self.root / "extra_tests" / name

    def log(self, rule: str) -> Path:
        return self.root / "logs" / f"{rule}.log"


@dataclass(frozen=True)
class TrainingPaths:
    """One training, named by the fingerprint of its point, data and settings."""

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
    def checkpoints(self) -> Path:
        return self.root / "checkpoints"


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
        """Holds the fingerprint of the training that was started last."""
        return self.work / "current"

    def training(self, fingerprint: str) -> TrainingPaths:
        return TrainingPaths(self.work / fingerprint)

    @property
    def export(self) -> Path:
        return self.root / "export"


@dataclass(frozen=True)
class ExperimentPaths:
    name: str

    @property
    def root(self) -> Path:
        return RESULTS / self.name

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
    def tokenizer(self) -> Path:
        return self.root / "tokenizer"

    def encoded(self, part: str) -> Path:
        """The folder of `validation`, `test`, `test_<name>` or `size_<size>`."""
        return self.data / "encoded" / part

    def rows(self, part: str) -> Path:
        return self.encoded(part) / "rows.arrow"

    @property
    def baseline(self) -> ScoredPaths:
        return ScoredPaths(self.root / "baseline")

    @property
    def forecast(self) -> Path:
        return self.root / "forecast.json"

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

    def points_on_disk(self) -> list[Point]:
        """A folder such as `seed_0.bak` is none."""
        folders = ("/".join(work.parts[-4:-1]) for work in sorted(self.root.glob("size_*/percent_*/seed_*/work")))
        pattern = rf"size_({SIZE_PATTERN})/percent_({PERCENT_PATTERN})/seed_({SEED_PATTERN})"
        return [point_of(*match.groups()) for folder in folders if (match := re.fullmatch(pattern, folder))]

    def log(self, job: str) -> Path:
        return self.root / "logs" / f"{job}.log"


def point_of(size: str, percent: str, seed: str) -> Point:
    """The point whose folder has these in its name."""
    return Point(dataset_size=size, percent_sample=Decimal(percent) / 100, seed=int(seed))


def pool_part(size: str) -> str:
    return f"size_{size}"


def held_out_part(test_set: str) -> str:
    return test_set if test_set == "test" else f"test_{test_set}"
