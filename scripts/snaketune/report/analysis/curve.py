"""An experiment's results as a learning curve: points grouped by size, and compared with each other."""

import statistics
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snaketune.config.tasks import modality
from snaketune.evaluation.comparison import Change, Totals, average, compare, read_totals
from snaketune.evaluation.intervals import Estimate
from snaketune.evaluation.scores import RATIOS, perplexity_of, read_rows
from snaketune.files import read_json
from snaketune.pipeline.results import ExperimentResults, Result
from snaketune.report import wording
from snaketune.report.analysis.training import Training


@dataclass(frozen=True)
class Model:
    result: Result
    totals: Totals

    @property
    def examples(self) -> int:
        return self.result.metrics["train_examples"]

    @property
    def sample(self) -> dict[str, Any]:
        return self.result.run.get("sample", {})

    @property
    def validation(self) -> float:
        return self.result.run["validation"][self.result.scored["metric"]]

    @cached_property
    def looped_errors(self) -> NDArray:
        """For each test clip whose output ran to the length cap, its errors beyond the reference's length."""
        rows = read_rows(self.result.paths.root, ["hit_length_cap", *RATIOS[self.totals.measure]])
        capped, errors, lengths = (column.to_numpy() for column in rows.columns)
        return np.maximum(errors - lengths, 0) * capped.astype(bool)

    @cached_property
    def training(self) -> Training:
        return Training.of(self.result)

    def score(self, key: str) -> Estimate:
        return Estimate(*(self.result.metrics[key + suffix] for suffix in ("", "_low", "_high")))


@dataclass(frozen=True)
class Size:
    """The models trained on one number of examples."""

    examples: int
    models: list[Model]
    totals: Totals
    """Their mean."""
    score: Estimate
    """In the main metric, with test-set noise alone."""
    against_baseline: Change | None
    against_smaller: Change | None

    def mean_of_sample(self, key: str) -> float:
        return statistics.fmean(model.sample.get(key) or 0 for model in self.models)


class Curve:
    def __init__(self, results: ExperimentResults) -> None:
        self.name, self.settings, self.paths = results.name, results.settings, results.paths
        self.metric: str = self.settings.metric
        self.measure = "loss" if self.metric == "perplexity" else self.metric
        self.is_speech = modality(self.settings.task) == "speech"
        self.noun = "clip" if self.is_speech else "row"
        self.baseline = self._read(results.baseline) if results.baseline else None
        self.models = [self._read(result) for result in results.points]
        self.audit: dict[str, Any] | None = read_json(self.paths.audit) if self.paths.audit.exists() else None
        self.sizes: list[Size] = []
        for examples, models in groupby(self.models, key=lambda model: model.examples):
            self.sizes.append(self._size(examples, list(models)))

    @cached_property
    def best(self) -> Model:
        """Chosen on validation, so that its test score is not flattered. Without points, the baseline."""
        if self.baseline and not self.models:
            return self.baseline
        return min(self.models, key=lambda model: model.result.rank)

    @property
    def test_facts(self) -> dict[str, Any]:
        return self.best.result.metrics

    @property
    def has_tiny_test_set(self) -> bool:
        facts = self.test_facts
        if self.is_speech:
            return facts["test_examples"] < 50
        return facts["interval_units"] < 10 or facts["test_targets"] < 1000

    def in_metric(self, value: float) -> float:
        return perplexity_of(value) if self.measure == "loss" else value

    def as_score(self, estimate: Estimate) -> Estimate:
        return Estimate(*map(self.in_metric, estimate))

    def against_baseline(self, totals: Totals) -> Change | None:
        return compare(totals, self.baseline.totals) if self.baseline else None

    def loops_behind(self, models: list[Model], others: list[Model]) -> int:
        """The number of looping clips, if they make most of the gap between two sides' scores. Else 0."""
        if not self.is_speech or not all(model.totals.pairs_with(others[0].totals) for model in models + others):
            return 0
        ours, theirs = (np.mean([model.looped_errors for model in side], axis=0) for side in (models, others))
        gap = np.subtract(*(np.mean([model.totals.amounts.sum() for model in side]) for side in (models, others)))
        return int(np.count_nonzero(ours + theirs)) if gap and (ours - theirs).sum() / gap > 0.5 else 0

    def extra_test(self, models: list[Model], name: str) -> Totals:
        return _mean([read_totals(model.result.paths.test_set(name), self.measure) for model in models])

    def amount(self, size: Size) -> str:
        """Such as `320 clips (25 min)`."""
        hours, tokens = size.mean_of_sample("hours"), size.mean_of_sample("tokens")
        detail = wording.duration(3600 * hours) if self.is_speech else f"{wording.roughly(tokens)} tokens"
        return f"{wording.counted(size.examples, self.noun)} ({detail})"

    def where(self, models: list[Model]) -> str:
        """Such as `the baseline and the models trained on 40 and 80 clips`."""
        sizes = sorted({model.examples for model in models})
        trained = [f"{size:,}" for size in sizes if size]
        places = ["the baseline"] * (0 in sizes)
        if trained:
            subject = "model" if len(trained) == 1 else "models"
            places.append(f"the {subject} trained on {wording.listed(trained)} {self.noun}s")
        return " and ".join(places)

    def _read(self, result: Result) -> Model:
        return Model(result, read_totals(result.paths.root, self.measure))

    def _size(self, examples: int, models: list[Model]) -> Size:
        totals = _mean([model.totals for model in models])
        return Size(
            examples,
            models,
            totals,
            self.as_score(totals.estimate()),
            self.against_baseline(totals),
            compare(totals, self.sizes[-1].totals) if self.sizes else None,
        )


def _mean(models: list[Totals]) -> Totals:
    # Versions that count words differently can leave results that do not pair.
    return average([model for model in models if model.pairs_with(models[-1])])
