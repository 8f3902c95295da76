"""What each rule's command is told: the settings that it reads and its stage's version, and no more.

Snakemake reruns a job when this changes.
"""

import json
from typing import Any, Literal, Self, TypeVar

from pydantic import BaseModel

from snaketune.config.base import Settings, TaskName
from snaketune.config.data import Corpus, DataSettings, Filters, Sources
from snaketune.config.experiment import Experiment
from snaketune.config.model import ModelSettings, TokenizerSettings
from snaketune.config.sweep import Point
from snaketune.config.tasks import Metric, Modality, modality
from snaketune.config.train import EvaluateSettings, PerformanceSettings, TrainConfig
from snaketune.digests import digest_json
from snaketune.pipeline.paths import ExperimentPaths

Part = TypeVar("Part", bound=BaseModel)

VERSIONS = {"preprocess": 2, "train_tokenizer": 2, "encode": 2, "sample": 1, "train": 2, "evaluate": 1}
"""Raise one when a change alters that stage's results. Its jobs then rerun, and old scores leave the curve."""


def part_of(settings: BaseModel, kind: type[Part]) -> Part:
    return kind(**{name: getattr(settings, name) for name in kind.model_fields})


class Job(Settings):
    def argument(self) -> str:
        """Sorted, and without defaults, so that neither key order nor a newly added setting reruns a job."""
        content = self.model_dump(mode="json", exclude_defaults=True)
        return json.dumps(content, sort_keys=True, separators=(",", ":"))

    @property
    def label(self) -> str:
        return "snaketune"


class ExperimentJob(Job):
    experiment: str
    version: int

    @property
    def paths(self) -> ExperimentPaths:
        return ExperimentPaths(self.experiment)

    @property
    def label(self) -> str:
        point = getattr(self, "point", None)
        return f"{self.experiment}: {point}" if point else self.experiment


class DownloadCorpusJob(ExperimentJob):
    """Local sources are left to `preprocess`, so that it is the first rule to run when one changes."""

    source: Corpus
    extra_tests: dict[str, Sources] = {}
    max_rows: int | None = None
    seed: int = 0

    @classmethod
    def of(cls, name: str, experiment: Experiment) -> Self:
        data = experiment.data
        return cls(
            experiment=name,
            version=1,
            source=data.source,
            extra_tests=data.extra_tests,
            max_rows=data.max_rows,
            seed=data.seed if data.max_rows else 0,
        )


class DownloadModelJob(ExperimentJob):
    pretrained: str | None = None
    revision: str | None = None
    trust_remote_code: bool = False
    stamp: str = ""
    """Changes when the files of a local checkpoint do."""

    @classmethod
    def of(cls, name: str, experiment: Experiment, stamp: str = "") -> Self:
        model = experiment.model
        return cls(
            experiment=name,
            version=1,
            pretrained=model.pretrained,
            revision=model.revision,
            trust_remote_code=model.trust_remote_code,
            stamp=stamp,
        )


class PreprocessJob(ExperimentJob):
    modality: Modality
    data: DataSettings
    stamp: str = ""
    """Changes when a local file of the corpus does, its audio included."""

    @classmethod
    def of(cls, name: str, experiment: Experiment, stamp: str = "") -> Self:
        kind = modality(experiment.task)
        return cls(experiment=name, version=VERSIONS["preprocess"], modality=kind, data=experiment.data, stamp=stamp)


class TokenizerJob(ExperimentJob):
    task: TaskName
    model: ModelSettings
    tokenizer: TokenizerSettings = TokenizerSettings()
    language: str | None = None
    rows: str = "line"

    @classmethod
    def of(cls, name: str, experiment: Experiment) -> Self:
        return cls(
            experiment=name,
            version=VERSIONS["train_tokenizer"],
            task=experiment.task,
            model=experiment.model,
            tokenizer=experiment.tokenizer,
            language=experiment.data.language,
            rows=experiment.data.rows,
        )


class EncodeJob(ExperimentJob):
    task: TaskName
    part: str
    """`validation`, `test`, `test_<name>` or `size_<size>`."""
    filters: Filters = Filters()
    max_broken_share: float

    @classmethod
    def of(cls, name: str, experiment: Experiment, part: str) -> Self:
        return cls(
            experiment=name,
            version=VERSIONS["encode"],
            task=experiment.task,
            part=part,
            filters=part_of(experiment.data, Filters) if part.startswith("size_") else Filters(),
            max_broken_share=experiment.data.max_broken_share,
        )


class AuditJob(ExperimentJob):
    parts: list[str]
    """The encoded parts whose rejections are merged with those of `preprocess`."""


class SampleJob(ExperimentJob):
    point: Point

    @classmethod
    def of(cls, name: str, point: Point) -> Self:
        return cls(experiment=name, version=VERSIONS["sample"], point=point)


class TrainJob(ExperimentJob):
    point: Point
    task: TaskName
    model: ModelSettings
    train: TrainConfig
    metric: Metric

    @classmethod
    def of(cls, name: str, experiment: Experiment, point: Point) -> Self:
        return cls(
            experiment=name,
            version=VERSIONS["train"],
            point=point,
            task=experiment.task,
            model=experiment.model,
            train=part_of(experiment.train, TrainConfig),
            metric=experiment.metric,
        )


class EvaluateJob(ExperimentJob):
    point: Point | None = None
    """None for the baseline."""
    task: TaskName
    model: ModelSettings
    evaluate: EvaluateSettings = EvaluateSettings()
    metric: Metric
    test_sets: list[str]
    settings_key: str

    @classmethod
    def of(cls, name: str, experiment: Experiment, point: Point | None) -> Self:
        return cls(
            experiment=name,
            version=VERSIONS["evaluate"],
            point=point,
            task=experiment.task,
            model=experiment.model,
            evaluate=experiment.evaluate,
            metric=experiment.metric,
            test_sets=["test", *sorted(experiment.data.extra_tests)],
            settings_key=settings_key(experiment, trained=point is not None),
        )


class StudyJob(Job):
    """For the rules that look across points."""

    version: int
    experiments: dict[str, Experiment]
    """All experiments of the config, however `--config` narrowed the run."""

    def argument(self) -> str:
        # An experiment's defaults depend on its task, so a value may equal the field's default and still matter.
        return json.dumps(self.model_dump(mode="json", exclude_unset=True), sort_keys=True)


class Runtime(Job):
    """How a training or scoring job runs. Snakemake does not track it: no result depends on it."""

    ranks: int = 1
    threads: int = 1
    device: Literal["auto", "cuda", "cpu"] = "auto"
    launcher: Literal["torchrun", "ray"] = "torchrun"
    ray_address: str | None = None
    pacing: PerformanceSettings = PerformanceSettings()
    prompts: list[str] = []
    forced: bool = False
    """Asked for by `-R` or `-F`: work that is already done is done again."""
    settings: dict[str, Any] = {}
    """The experiment as resolved, for `run.json`."""


def settings_key(experiment: Experiment, trained: bool) -> str:
    """Names the settings behind a score, so that a result on disk can be matched with today's config."""
    sections: list[BaseModel] = [experiment.data, experiment.model, experiment.tokenizer, experiment.evaluate]
    if trained:
        sections.append(part_of(experiment.train, TrainConfig))
    content = [section.model_dump(mode="json", exclude_defaults=True) for section in sections]
    stages = [stage for stage in VERSIONS if trained or stage not in ("sample", "train")]
    raised = [(stage, VERSIONS[stage]) for stage in stages if VERSIONS[stage] > 1]
    return digest_json([experiment.task, *content, *raised])
