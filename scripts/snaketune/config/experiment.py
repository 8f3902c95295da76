"""One experiment of the config, and the config as a whole."""

from collections.abc import Callable, Iterator
from decimal import Decimal
from functools import cache
from itertools import product
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, model_serializer, model_validator

from snaketune.config.base import ANSWERING, GENERATING, Count, Name, Positive, Settings, TaskName, Whole, as_list
from snaketune.config.data import CLASS_ROLES, DataSettings
from snaketune.config.metrics import BUILT_IN, Metric
from snaketune.config.model import ModelSettings, TokenizerSettings
from snaketune.config.sweep import SECONDS, Gain, Point, SampleShare, Size, Target, batches_of, unit_of
from snaketune.config.tasks import DESCRIPTIONS, modality, usual_metric, with_training_defaults
from snaketune.config.train import EvaluateSettings, TrainSettings, with_current_names
from snaketune.config.value_lists import Listed, combinations, listed_in, value_at, with_values

SWEEP_KEYS = ("dataset_size", "percent_sample", "seed")

_ANSWER_TOKENS = 256
_ONE_OR_MORE = BeforeValidator(as_list)
_NOT_EMPTY = Field(min_length=1)
_DISTINCT = AfterValidator(lambda values: list(dict.fromkeys(values)))


class SlurmSettings(Settings):
    minutes: Count = 240
    """Time limit of a training or scoring job. A training resumes on its retry."""
    memory_gb: Count = 32
    """Host memory of a training or scoring job, for each GPU."""
    partition: str | None = None
    """Of the jobs that need GPUs. The others, and by default all, go to the profile's `slurm_partition`."""
    gpu_model: str | None = None
    """The kind of card that they ask for, as Slurm names it, such as `a100`."""


class Experiment(Settings):
    task: TaskName
    """What the model does."""
    data: DataSettings
    model: ModelSettings
    tokenizer: TokenizerSettings = TokenizerSettings()
    train: TrainSettings
    evaluate: EvaluateSettings = EvaluateSettings()
    dataset_size: Annotated[list[Size], _NOT_EMPTY, _ONE_OR_MORE, _DISTINCT] = ["all"]
    """Training rows drawn from the corpus: a count such as `10k`, `2M tokens`, `30min`, `10h`, or `all`."""
    percent_sample: Annotated[list[SampleShare], _NOT_EMPTY, _ONE_OR_MORE, _DISTINCT] = [Decimal(1)]
    """Shares of those rows: fractions, or `"10%"`. 0 alone scores only the baseline."""
    seed: Annotated[list[Whole], _NOT_EMPTY, _ONE_OR_MORE, _DISTINCT] = [0]
    """Seeds of the sample, the new weights and the training order."""
    main_metric: Name | None = None
    """What the curve shows and validation chooses by: a metric of the task or of `evaluate.metrics`. It retrains."""
    target: Target | None = None
    """The main metric to reach, such as 0.1 or 10% for a WER. The report says how much data that needs."""
    min_gain: Gain = 0.05
    """The least gain from twice the data that is worth having: 0.05 is a WER of 20% falling to 19%."""
    extra_data: Annotated[list[Size], _ONE_OR_MORE, _DISTINCT] = []
    """Amounts to ask about, such as `10h` or 5000: the report says what that much more data would bring."""
    price_per_hour: Positive | None = None
    """The price of an hour of new speech, in any currency. The report says what `target` costs."""
    price_per_example: Positive | None = None
    """Instead of `price_per_hour`: the price of a new clip or row."""
    gpus: Count | None = None
    """GPUs per job, or with `nodes` per node. Default: [as the model needs](operating.md#how-jobs-share-the-cards)."""
    nodes: Count = 1
    """On Slurm: the nodes that share [one training](operating.md#slurm), and its scoring."""
    device: Literal["auto", "cuda", "cpu"] = "auto"
    """`auto` falls back to the CPU and says so; `cuda` makes that an error."""
    launcher: Literal["torchrun", "ray"] = "torchrun"
    """What starts the training ranks."""
    ray_address: str | None = None
    """A Ray cluster's address. Default: start a local instance."""
    slurm: SlurmSettings = SlurmSettings()

    _metric: Metric | None = None
    _listed: Listed = {}

    @classmethod
    def of_run(cls, run: dict[str, Any]) -> "Experiment":
        """Reads the settings in a `run.json`."""
        return cls.model_validate(run["settings"] | {"train": with_current_names(run["settings"]["train"])})

    @property
    def listed(self) -> Listed:
        """The settings of `train` that have several values. `train` itself holds the first of each."""
        return self._listed

    @property
    def metric(self) -> Metric:
        """Until the corpus has been read, and `with_metric` called, the language stands in for its script."""
        return self._metric or self.main_metric or usual_metric(self.task, self.data.language)

    def with_metric(self, metric: Metric) -> "Experiment":
        copy = self.model_copy()
        copy._metric = metric
        return copy

    @property
    def points(self) -> list[Point]:
        """With `data.splits`, what was all of the corpus at each earlier batch stays a point."""
        has_all = "all" in self.dataset_size and 1 in self.percent_sample
        batches = [f"batch{number + 1}" for number in range(self.data.listed_batches if has_all else 0)]
        keys = [*product(self.dataset_size, self.percent_sample, self.seed), *product(batches, [Decimal(1)], self.seed)]
        return [_point(size, share, seed) for size, share, seed in dict.fromkeys(keys) if share]

    @property
    def gives_answers(self) -> bool:
        return self.evaluate.exact_match if self.task in GENERATING else self.task in ANSWERING

    @property
    def named_teacher(self) -> str | None:
        """The checkpoint that labels `data.unlabelled`, unless the points' own models do."""
        settings = self.train.pseudo_labels
        return settings.teacher if settings and not settings.is_self else None

    @property
    def has_training_clips(self) -> bool:
        return modality(self.task) == "speech" and bool(self.data.source.whole or self.data.source.train)

    @model_validator(mode="before")
    @classmethod
    def _add_defaults(cls, given: Any) -> Any:
        if not isinstance(given, dict) or not isinstance(given.get("train", {}), dict):
            return given
        model = given.get("model")
        is_new = isinstance(model, dict) and model.get("pretrained") is None
        train = with_training_defaults(str(given.get("task")), not is_new, given.get("train", {}))
        evaluate = given.get("evaluate", {})
        if isinstance(evaluate, dict) and isinstance(evaluate.get("metrics", {}), dict):
            given = given | {"evaluate": _with_implied(evaluate, given.get("task"), given.get("main_metric"))}
        return given | {"train": train}

    @model_validator(mode="after")
    def _consistent(self) -> "Experiment":
        problems = [*self._foreign_settings(), *self._contradictions()]
        if problems:
            raise ValueError("; ".join(problems))
        return self

    @model_validator(mode="wrap")
    @classmethod
    def _each_trial(cls, given: Any, validate: Callable[[Any], "Experiment"]) -> "Experiment":
        """It stands last, so that the validators above see one trial at a time."""
        if not (listed := listed_in(given.get("train") if isinstance(given, dict) else None)):
            return validate(given)
        each = [cls.model_validate(given | {"train": with_values(given["train"], one)}) for one in combinations(listed)]
        sections = [trial.train.model_dump(mode="json") for trial in each]
        first = {key: value_at(sections[0], key) for key in listed}
        if any(with_values(section, first) != sections[0] for section in sections):
            raise ValueError("train.steps lists null beside a number: list `epochs` or `steps`, and not both kinds")
        experiment = validate(given | {"train": with_values(given["train"], first)})
        experiment._listed = {
            key: list(dict.fromkeys(value_at(section, key) for section in sections)) for key in listed
        }
        return experiment

    @model_serializer(mode="wrap")
    def _with_lists(self, dump: Callable[["Experiment"], dict[str, Any]]) -> dict[str, Any]:
        content = dump(self)
        return content | {"train": with_values(content["train"], self._listed)} if "train" in content else content

    def _foreign_settings(self) -> Iterator[str]:
        for name in ("data", "model", "tokenizer", "train", "evaluate"):
            section = getattr(self, name)
            for key, field in type(section).model_fields.items():
                tasks = (field.json_schema_extra or {}).get("tasks", [self.task])
                if self.task not in tasks and getattr(section, key) != field.default:
                    yield f"{name}.{key} is for {' and '.join(tasks)}, not {self.task}"

    def _contradictions(self) -> Iterator[str]:
        pretrained, corpus = self.model.pretrained, self.data.source
        for key in ("dataset_size", "extra_data"):
            units = set(map(unit_of, getattr(self, key)))
            if modality(self.task) == "text" and units & SECONDS.keys():
                yield f"{key} in hours or minutes is for speech"
            if modality(self.task) == "speech" and "tokens" in units:
                yield f"{key} in tokens is for text"
        if any(map(batches_of, self.dataset_size)) and not self.data.splits:
            yield "dataset_size in batches needs data.splits"
        if "all" in self.extra_data or any(map(batches_of, self.extra_data)):
            yield "extra_data is an amount of new data: write a number of rows, or such as 10h or 2M tokens"
        if self.price_per_hour and (self.price_per_example or modality(self.task) == "text"):
            yield "give price_per_hour, which is for speech, or price_per_example, but not both"
        if not pretrained and not self.points:
            yield "percent_sample 0 scores only the baseline, and new weights have none"
        if self.points and not (corpus.whole or corpus.train):
            yield "data.source has no train: add one, or set percent_sample: 0 to score only the baseline"
        if self.evaluate.language_model and not (corpus.whole or corpus.train or corpus.validation):
            yield "evaluate.language_model is tuned on validation clips: add some to data.source as validation"
        if pretrained and self.tokenizer.vocab_size:
            yield "tokenizer.vocab_size is for new weights: a pretrained model keeps its tokenizer"
        if self.train.pseudo_labels and not self.data.unlabelled:
            yield "train.pseudo_labels needs data.unlabelled: the recordings or texts for the teacher to label"
        if not pretrained and self.train.lora:
            yield "train.lora needs model.pretrained"
        if self.task != "text_classification" and (
            roles := [role for role in CLASS_ROLES if role in self.data.columns]
        ):
            yield f"data.columns.{roles[0]} is for text_classification, not {self.task}"
        own = DESCRIPTIONS[self.task].metrics
        if self.main_metric and self.main_metric not in (known := [*own, *self.evaluate.metrics]):
            yield f"main_metric is {self.main_metric}, but the metrics of {self.task} here are {', '.join(known)}"
        for name in self.evaluate.metrics:
            if name in own or any(name.startswith(f"{test_set}_") for test_set in self.data.extra_tests):
                yield f"evaluate.metrics.{name} is taken by metrics.json: choose another name"
        if self.nodes > 1 and self.launcher == "ray":
            yield "nodes is for Slurm: Ray places its workers itself, so give their total as gpus"
        if self.ray_address and self.launcher != "ray":
            yield "ray_address needs launcher: ray"
        if self.target and self.metric != "perplexity" and self.target >= 1:
            yield f"target is a fraction: write {self.target / 100:g} or {self.target:g}%"
        if self.target and self.metric == "perplexity" and self.target <= 1:
            yield "target is a perplexity, which is always above 1"


def _with_implied(evaluate: dict[str, Any], task: Any, main_metric: Any) -> dict[str, Any]:
    """A built-in main metric need not be listed, and whatever is about answers has them generated."""
    if main_metric in BUILT_IN:
        evaluate = evaluate | {"metrics": {main_metric: main_metric} | evaluate.get("metrics", {})}
    if task not in GENERATING:
        return evaluate
    is_usual = task == "text_seq2seq" and evaluate.get("exact_match") is not False
    if (is_usual or evaluate.get("metrics")) and evaluate.get("answer_tokens") is None:
        # A wordy answer cannot match exactly, but it can earn part of another score.
        evaluate = evaluate | {"answer_tokens": _ANSWER_TOKENS}
    is_asked = main_metric == "exact_match" or any(map(evaluate.get, ("answer_tokens", "by", "external")))
    return evaluate | {"exact_match": True} if is_asked else evaluate


class Config(Settings):
    experiments: Annotated[dict[Name, Experiment], _NOT_EMPTY]
    """The experiments by name: letters, digits, - and _."""


@cache  # Planning asks for a sweep's points dozens of times.
def _point(size: str, share: Decimal, seed: int) -> Point:
    return Point(dataset_size=size, percent_sample=share, seed=seed)
