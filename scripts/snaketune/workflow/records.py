"""What the workflow writes down for itself."""

import math
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from snaketune.config.experiment import Experiment
from snaketune.config.metrics import Metric, validated
from snaketune.utils.errors import UserError
from snaketune.utils.files import atomically

FORMAT_VERSION = 1
FileSummary = tuple[int, str]
"""A file's size and digest."""


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    format: int = FORMAT_VERSION

    @classmethod
    def read(cls, path: Path) -> Self | None:
        """None if the file is absent or damaged: whatever it vouched for is then made again."""
        try:
            record = cls.model_validate_json(path.read_bytes())
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError, ValidationError):
            return None
        if record.format > FORMAT_VERSION:
            raise UserError(f"{path} was written by a newer snaketune. Upgrade to read it.")
        return record

    def as_json(self) -> str:
        """Less what was never set, so that the report can tell the user's own settings from the defaults."""
        return self.model_copy(update={"format": self.format}).model_dump_json(exclude_unset=True)

    def write(self, path: Path) -> None:
        with atomically(path) as draft:
            draft.write_text(self.as_json(), encoding="utf-8")


class Receipt(Record):
    """Written last by an action that succeeds."""

    experiment: str
    settings: dict[str, Any]
    """With the stage's version."""
    inputs: list[str]
    """The digests in the receipts of the actions before it."""
    sources: str | None = None
    """The digest of the record of the user's files that it read."""
    files: dict[str, FileSummary]
    """What it wrote, from its own folder."""
    digest: str
    entries: list[Path] = []
    """The folders of the cache that it rests on."""

    def files_under(self, root: Path) -> dict[Path, FileSummary]:
        return {root / name: summary for name, summary in self.files.items()}


class Seal(Record):
    """What an entry of the cache held when it was finished."""

    files: dict[str, FileSummary]


class Attempt(Record):
    """There from the start of an action until it succeeds."""

    settings: dict[str, Any]
    error: str | None = None


class Trial(BaseModel):
    """In a point's `run.json`, under `trials`."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    values: dict[str, Any]
    validation: dict[str, float] | None = None
    """The main metric, then the loss. A pilot has only the loss that the search compares. None if it diverged."""
    pilot_rows: int | None = None
    """A pilot is trained to find the rate, on so many of the point's rows, and is never the point's model."""
    steps: int | None = None
    examples_seen: int | None = None
    train_seconds: float | None = None
    cache_entry: str
    chosen: bool = False

    @classmethod
    def all_of(cls, run: dict[str, Any]) -> list["Trial"]:
        """Gives the trainings behind a `run.json`: its trials, or else itself."""
        figures = {name: run.get(name) for name in ("validation", "steps", "examples_seen", "train_seconds")}
        only = cls(values={}, cache_entry=run["fingerprint"], chosen=True, **figures)
        return [cls.model_validate(trial) for trial in run.get("trials", [])] or [only]

    def score(self, metric: Metric) -> float | None:
        return validated(self.validation, metric)

    @property
    def rank(self) -> tuple[list[float], str]:
        """Lowest is best. A tie goes by the values, so that the order of a list decides nothing."""
        return list(self.validation.values()) if self.validation else [math.inf], str(self.values)


class RateSearch(BaseModel):
    """In a point's `run.json`, under `search`: how `learning_rate: auto` came by its rate."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    learning_rate: float
    pilot_rows: int
    edge: Literal["lowest", "highest"] | None = None
    """Set if the search reached its limit while each further rate was still better."""


class TrainingTimes(Record):
    """What a few steps say of a whole training."""

    ranks: int
    seconds_per_example: float
    validation_examples: int
    validation_seconds: float
    seconds_per_watched: float
    """Of a validation example that is scored in the cheapest way, to steer `epochs: auto`."""
    fixed_seconds: float
    """Loading the model, checking it, and saving it."""
    examples_per_row: float
    peak_memory_bytes: int
    checkpoint_bytes: int


class RunPlan(Record):
    """The config as one run read it. Its jobs read this, so editing the config does not reach them."""

    experiments: dict[str, Experiment]
    """All of the config, with the sweep values that `--config` adds."""
    selected: dict[str, Experiment]
    forced: list[str] = []
    """The rules and files that the user asked to have made again; `*` is all."""


class RunStart(Record):
    """Tells `snaketune status` whether the run is still alive."""

    host: str
    pid: int
    process_created: float
    folder: Path
    plan: Path
