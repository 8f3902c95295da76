"""An experiment's results as a learning curve: points grouped by size, and compared with each other."""

import math
import statistics
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snaketune.config.metrics import rises
from snaketune.config.sweep import SECONDS, Point, batches_of, number_of, unit_of
from snaketune.config.tasks import modality
from snaketune.config.train import TrainSettings
from snaketune.config.value_lists import Values, with_values
from snaketune.evaluation.champion import choose_champion
from snaketune.evaluation.comparison import Change, Totals, average, compare, read_totals
from snaketune.evaluation.error_rates import ErrorMetric
from snaketune.evaluation.intervals import Estimate
from snaketune.evaluation.scores import RATIOS, perplexity_of, read_rows
from snaketune.report.analysis.training import Training
from snaketune.utils import wording
from snaketune.utils.files import read_json, read_json_if_whole
from snaketune.workflow.results import ExperimentResults, Result

_BLANK_SHARE = 0.5
_MORE_STEPS = 1.25
_FEW_SPEAKERS = 3
_DOMINANCE = 2
"""How many times an average other speaker's speech a dominant one gives."""


class Undertrained(Enum):
    """Why a curve may understate what its data can give. Each value is a clause."""

    BLANK = "the model still writes nothing for most clips"
    FIXED_LENGTH = "training had a fixed length, and ended before validation had passed its best"
    STILL_IMPROVING = "validation was still improving when training ended"
    ONE_EPOCH = "one pass over the sample cannot show that training had levelled off"
    ONE_VALIDATION = "one validation cannot show that training had levelled off"


@dataclass(frozen=True)
class Model:
    result: Result
    totals: Totals

    @property
    def examples(self) -> int:
        return self.result.metrics["train_examples"]

    @property
    def seed(self) -> int:
        assert self.result.point
        return self.result.point.seed

    @property
    def sample(self) -> dict[str, Any]:
        return self.result.run.get("sample", {})

    @property
    def validation(self) -> float | None:
        return self.result.validation

    @cached_property
    def chosen(self) -> Values:
        """Gives those of its settings that a list or a search left open."""
        values = next((trial.values for trial in self.result.trials if trial.chosen), {})
        return values | ({"learning_rate": search.learning_rate} if (search := self.result.search) else {})

    @cached_property
    def is_blank(self) -> bool:
        """Tells whether it writes nothing for most of the clips in which something is said."""
        if not self.result.metrics.get("empty_hypotheses"):
            return False
        rows = read_rows(self.result.paths.root, ["characters", "hypothesis_normalized"]).to_pydict()
        heard = [text for said, text in zip(*rows.values(), strict=True) if said]
        return heard.count("") >= max(1, _BLANK_SHARE * len(heard))

    @cached_property
    def looped_errors(self) -> NDArray:
        """Gives each test clip's errors beyond the reference's length, if its output ran to the length cap."""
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
    """The models trained on one number of examples; where samples are whole groups, on about that many."""

    examples: int
    models: list[Model]
    totals: Totals
    """The mean of the models' totals."""
    score: Estimate
    """It is in the main metric, and has test-set noise alone."""
    against_baseline: Change | None
    against_smaller: Change | None

    @property
    def is_worse_than_baseline(self) -> bool:
        return bool(self.against_baseline and self.against_baseline.verdict == "worse")

    @property
    def steps(self) -> float:
        return statistics.fmean(model.result.run["steps"] for model in self.models)

    def mean_of_sample(self, key: str) -> float:
        return statistics.fmean(model.sample.get(key) or 0 for model in self.models)


class Curve:
    def __init__(self, results: ExperimentResults, metric: str | None = None) -> None:
        self.results = results
        self.name, self.settings, self.paths = results.name, results.settings, results.paths
        self.metric = metric or self.settings.metric
        self.metric_name = wording.metric_name(self.metric)
        self.measure = "loss" if self.metric == "perplexity" else self.metric
        self.rises = rises(self.metric)
        """Higher is better. The measure behind it, what is missing to 100%, falls like all others."""
        self.shortfall = "wrong answers" if self.metric in ("exact_match", "accuracy") else "gap to 100%"
        self.is_speech = modality(self.settings.task) == "speech"
        self.noun = "clip" if self.is_speech else "row"
        units = set(map(unit_of, self.settings.dataset_size))
        self.unit = next((unit for unit in ("tokens", "h", "min") if unit in units), "")
        """The unit of `dataset_size`, which is empty for rows."""
        self.baseline = self._read(results.baseline) if results.baseline else None
        self.baseline_name = results.baseline.baseline_name if results.baseline else "the untouched model"
        self.models = [self._read(result) for result in results.points]
        self.scored = [self.baseline, *self.models] if self.baseline else self.models
        self.audit: dict[str, Any] | None = read_json(self.paths.audit) if self.paths.audit.exists() else None
        systems = [] if self.metric == "perplexity" else results.external
        self.external = {name: read_totals(self.paths.external / name, self.measure) for name in systems}
        self.test_groups = self.paths.test_groups if results.has_groups else None
        self.sizes: list[Size] = []
        by_size = _by_examples if self.settings.data.sample_by == "row" else _by_asked_size
        for examples, models in by_size(self.models).items():
            self.sizes.append(self._size(examples, models))
        given = choose_champion(results) or results.baseline
        self.champion = next(model for model in self.scored if model.result is given)
        """The model that the user is given. Without points, the baseline."""
        self.champion_size = next((size for size in self.sizes if any(self.champion is m for m in size.models)), None)

    @cached_property
    def of_answers(self) -> "Curve":
        """Gives the curve for groups and other systems, which are compared by their answers and not by perplexity."""
        if self.metric != "perplexity" or not (self.results.external or self.test_groups):
            return self
        return Curve(self.results, next(iter(self.settings.evaluate.metrics), "exact_match"))

    @property
    def error_rate(self) -> ErrorMetric:
        """Names the error rate of speech, also where another metric is the main one."""
        rate = read_json_if_whole(self.paths.corpus_facts).get("metric") if self.rises else self.metric
        return "cer" if rate == "cer" else "wer"

    @property
    def test_facts(self) -> dict[str, Any]:
        return self.champion.result.metrics

    @property
    def has_tiny_test_set(self) -> bool:
        facts = self.test_facts
        if self.is_speech:
            return facts["test_examples"] < 50
        if self.rises:
            return facts["test_answers"] < 50
        return facts["interval_units"] < 10 or facts["test_targets"] < 1000

    @property
    def now(self) -> Estimate:
        return self.champion.score(self.metric)

    @property
    def champion_is_largest(self) -> bool:
        return not self.sizes or self.champion_size is self.sizes[-1]

    @property
    def unfinished(self) -> list[Point]:
        finished = {model.result.point for model in self.models}
        open_ = [point for point in self.settings.points if point not in finished]
        # A batch that repeats another point is finished, but not among the models.
        return [point for point in open_ if not (batches_of(point.dataset_size) and self._is_repeat(point))]

    def _is_repeat(self, point: Point) -> bool:
        return str(point) not in self.results.left_out and self.paths.point(point).metrics.exists()

    @property
    def rows_at_hand(self) -> int:
        """Gives the training rows of the corpus, used or not."""
        return self.audit["splits"].get("train", {}).get("rows", 0) if self.audit else 0

    @property
    def has_unread_rows(self) -> bool:
        return bool(self.audit and self.audit.get("cut_by_max_rows"))

    @cached_property
    def train(self) -> TrainSettings:
        """Gives the settings with the values that were chosen at the largest size."""
        return self.train_of(self.models[-1]) if self.models else self.settings.train

    @property
    def steps_grow(self) -> bool:
        if self.train.epochs == "auto":  # Then no size would gain from more steps alone.
            return False
        return bool(self.sizes) and self.sizes[-1].steps > _MORE_STEPS * self.sizes[0].steps

    @property
    def beats_baseline(self) -> bool | None:
        """Tells whether any size is measurably better. It is None where there is nothing to compare."""
        changes = [size.against_baseline.verdict for size in self.sizes if size.against_baseline]
        return "better" in changes if changes else None

    @cached_property
    def undertrained(self) -> Undertrained | None:
        models = [model for model in self.models if self.why_undertrained(model)]
        return self.why_undertrained(models[-1]) if self.rests_on(models) else None

    @property
    def few_voices(self) -> str:
        """Gives a clause, or nothing where the voices are many or unknown."""
        sample = self.sizes[-1].models[0].sample if self.sizes else {}
        speakers, top = sample.get("speakers") or 0, sample.get("top_speaker_share") or 0
        if speakers > 1 and top > max(0.5, _DOMINANCE * (1 - top) / (speakers - 1)):
            return f"one of {speakers:,} speakers gives {top:.0%} of the training speech"
        return f"training has only {wording.counted(speakers, 'voice')}" if 0 < speakers <= _FEW_SPEAKERS else ""

    def rests_on(self, models: list[Model]) -> bool:
        """Tells whether they are half of all, or have a part in the last step, which weighs most in a forecast."""
        last = [model.result.point for size in self.sizes[-2:] for model in size.models]
        return any(model.result.point in last for model in models) or 0 < len(self.models) <= 2 * len(models)

    def train_of(self, model: Model) -> TrainSettings:
        return TrainSettings.model_validate(with_values(self.settings.train.model_dump(), model.chosen))

    def say(self, score: float) -> str:
        return wording.score(score, self.metric)

    def hours(self, examples: float) -> float:
        return examples * self.sizes[-1].mean_of_sample("hours") / self.sizes[-1].examples

    def tokens(self, examples: float) -> float:
        return examples * self.sizes[-1].mean_of_sample("tokens") / self.sizes[-1].examples

    def in_unit(self, examples: float, unit: str) -> float:
        if unit in SECONDS:
            return self.hours(examples) * 3600 / SECONDS[unit]
        return self.tokens(examples) if unit else examples

    def measured_in_unit(self, size: Size) -> float:
        if self.unit in SECONDS:
            return size.mean_of_sample("hours") * 3600 / SECONDS[self.unit]
        return size.mean_of_sample("tokens") if self.unit else size.examples

    def examples_in(self, amount: str) -> int:
        """Converts a size as the config writes it, if new rows are as long as the old."""
        return round(float(number_of(amount)) / self.in_unit(1, unit_of(amount)))

    def rough_amount(self, examples: int) -> str:
        """Gives words such as `2.5 h of speech`, `3,200 rows` or `2,000,000 tokens`."""
        if self.is_speech:
            return f"{wording.duration(3600 * self.hours(examples))} of speech"
        if self.unit:
            return f"{wording.roughly(self.tokens(examples))} tokens"
        return f"{wording.roughly(examples)} row" + "s" * (examples != 1)

    def in_metric(self, value: float) -> float:
        if self.rises:
            return max(1 - value, 0.0)
        return perplexity_of(value) if self.measure == "loss" else value

    def in_measure(self, score: float) -> float:
        return 1 - score if self.rises else math.log(score) if self.measure == "loss" else score

    def as_score(self, estimate: Estimate) -> Estimate:
        value, *bounds = map(self.in_metric, estimate)
        return Estimate(value, *sorted(bounds))

    def against_baseline(self, totals: Totals) -> Change | None:
        return compare(totals, self.baseline.totals) if self.baseline else None

    def loops_behind(self, models: list[Model], others: list[Model]) -> int:
        """Gives the number of looping clips, if they make most of the gap between two sides' scores. Else 0."""
        if (
            not self.is_speech
            or self.rises
            or not all(model.totals.pairs_with(others[0].totals) for model in models + others)
        ):
            return 0
        ours, theirs = (np.mean([model.looped_errors for model in side], axis=0) for side in (models, others))
        gap = np.subtract(*(np.mean([model.totals.amounts.sum() for model in side]) for side in (models, others)))
        return int(np.count_nonzero(ours + theirs)) if gap and (ours - theirs).sum() / gap > 0.5 else 0

    def greedy(self, size: Size) -> Estimate | None:
        """Gives the score without the language model, if there is one. Its bounds are the mean of the seeds'."""
        if not self.settings.evaluate.language_model or self.rises:
            return None
        return Estimate(*np.mean([model.score(f"{self.metric}_greedy") for model in size.models], axis=0).tolist())

    def extra_test(self, models: list[Model], name: str) -> Totals:
        return _mean([read_totals(model.result.paths.test_set(name), self.measure) for model in models])

    def amount(self, size: Size) -> str:
        """Gives words such as `320 clips (25 min)`, with the config's unit first."""
        hours, tokens = size.mean_of_sample("hours"), size.mean_of_sample("tokens")
        detail = wording.duration(3600 * hours) if self.is_speech else f"{wording.roughly(tokens)} tokens"
        rows = wording.counted(size.examples, self.noun)
        return f"{detail} ({rows})" if self.unit else f"{rows} ({detail})"

    def name_of(self, model: Model) -> str:
        """Gives words such as `the model trained on 80 clips with seed 1`."""
        if not (point := model.result.point):
            return self.baseline_name
        return self.where([model]) + f" with seed {point.seed}" * (len(self.models) > len(self.sizes))

    def where(self, models: list[Model]) -> str:
        """Gives words such as `the baseline and the models trained on 40 and 80 clips`."""
        sizes = sorted({model.examples for model in models})
        trained = [f"{size:,}" for size in sizes if size]
        places = ["the baseline"] * (0 in sizes)
        if trained:
            subject = "model" if len(trained) == 1 else "models"
            places.append(f"the {subject} trained on {wording.listed(trained)} {self.noun}s")
        return " and ".join(places)

    def why_undertrained(self, model: Model) -> Undertrained | None:
        run, training = model.result.run, model.training
        if model.is_blank:
            return Undertrained.BLANK
        if run.get("hit_cap") or training.still_improving:
            return Undertrained.STILL_IMPROVING
        if training.validations < 2:
            return Undertrained.ONE_VALIDATION
        if run["stopped_early"]:
            return None
        # A rate that decays to zero flattens validation by itself, so a small last gain shows nothing.
        if run["best_step"] >= run["steps"] or training.ended_at_lowest_loss:
            return Undertrained.FIXED_LENGTH
        # No row was seen twice, so a turn for the worse is noise, and not the start of overfitting.
        train = self.train_of(model)
        epochs = train.steps * train.batch_size / model.examples if train.steps else train.epochs
        return Undertrained.ONE_EPOCH if isinstance(epochs, int | float) and epochs <= 1 else None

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


def _by_examples(models: list[Model]) -> dict[int, list[Model]]:
    return {examples: list(group) for examples, group in groupby(models, key=lambda model: model.examples)}


def _by_asked_size(models: list[Model]) -> dict[int, list[Model]]:
    """Whole groups give each seed another number of examples, so a size stands at their mean."""
    asked: dict[tuple[str, str], dict[int, Model]] = {}
    for model in models:
        point = model.result.point
        assert point
        asked.setdefault((point.dataset_size, point.percent), {})[point.seed] = model
    # Two shares that end in the same groups are the same trainings, and count once.
    sizes: dict[int, dict[int, Model]] = {}
    for seeds in asked.values():
        sizes.setdefault(round(statistics.fmean(model.examples for model in seeds.values())), {}).update(seeds)
    return {examples: list(sizes[examples].values()) for examples in sorted(sizes)}


def _mean(models: list[Totals]) -> Totals:
    # Versions that count words differently can leave results that do not pair.
    return average([model for model in models if model.pairs_with(models[-1])])
