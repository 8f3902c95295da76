"""What each step is told: the settings that it reads, and no more. A result is stale when its params change."""

from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar, Literal, Self, TypeVar

from pydantic import BaseModel

from snaketune.config.base import GENERATING, SPEECH, Settings, TaskName
from snaketune.config.data import ALWAYS, HUB_PREFIX, Corpus, DataSettings, Filters, Sources
from snaketune.config.experiment import Experiment
from snaketune.config.language_model import LanguageModelSettings
from snaketune.config.metrics import BUILT_IN, ERROR_RATES, Metric, validation_metric
from snaketune.config.model import ModelSettings, TokenizerSettings, local_folder
from snaketune.config.sweep import Point
from snaketune.config.tasks import Modality, modality, usual_metric
from snaketune.config.train import EvaluateSettings, PseudoLabelSettings, TrainConfig
from snaketune.config.value_lists import Listed, Values, with_values
from snaketune.utils.digests import digest_file
from snaketune.utils.errors import UserError
from snaketune.utils.files import read_json_if_whole
from snaketune.utils.user_code import function_digest
from snaketune.workflow.paths import LONG_FORM, ExperimentPaths, TeacherPaths, TextPaths, held_out_part, pool_part

Part = TypeVar("Part", bound=BaseModel)
FOR_TUNING = "validation.tuning"
"""Names the records of the validation clips, as no extra test set can be named."""
VALIDATION = "validation"


def long_form_of(test_set: str) -> str:
    """Names the records of its whole recordings."""
    return f"{test_set}.{LONG_FORM}"


def part_of(settings: BaseModel, kind: type[Part]) -> Part:
    return kind(**{name: getattr(settings, name) for name in kind.model_fields})


def fetched_source(paths: ExperimentPaths, source: dict[str, Any]) -> dict[str, Any]:
    """What `download` recorded of a source, which may also be named by the commit that was fetched for it."""
    record = paths.download("corpus")
    for entry in read_json_if_whole(record).get("sources", {}).values():
        if source in (entry.get("source"), entry.get("source", {}) | {"revision": entry.get("revision")}):
            return entry
    return {}


def _with_commits(settings: Any, paths: ExperimentPaths) -> Any:
    """Each Hub data set at the commit that was fetched, so that naming it, as the lock file does, is no change."""
    if isinstance(settings, list):
        return [_with_commits(item, paths) for item in settings]
    if not isinstance(settings, dict):
        return settings
    if str(settings.get("path")).startswith(HUB_PREFIX) and (entry := fetched_source(paths, settings)):
        return settings | {"revision": entry["revision"]}
    return {key: _with_commits(value, paths) for key, value in settings.items()}


class SmallFile(Settings):
    """A file of the user's that is quick to hash, so that its digest can be a setting of the job that reads it."""

    path: str
    digest: str | None

    @classmethod
    def at(cls, path: str | Path) -> Self:
        file = Path(path).expanduser()
        return cls(path=str(path), digest=digest_file(file) if file.is_file() else None)


class Scorer(Settings):
    """An entry of `evaluate.metrics`. A function counts by its code."""

    source: str
    digest: str | None = None

    @classmethod
    def of(cls, source: str) -> Self:
        with suppress(UserError):  # A reader of results needs no such file, and a run has refused it.
            return cls(source=source, digest=None if source in BUILT_IN else function_digest(source))
        return cls(source=source)


class Params(Settings):
    version: int = 1
    """Of its stage. The job fills it in."""

    def settings(self) -> dict[str, Any]:
        """Without defaults, so that a newly added setting changes nothing. A checkpoint counts by its files."""
        unread: Any = {"experiment": True, "model": {"pretrained", "revision"}}
        unread |= {"pseudo_labels": {"revision"}, "train": {"pseudo_labels": {"revision"}}}
        return self.model_dump(mode="json", exclude_defaults=True, exclude=unread)

    @property
    def label(self) -> str:
        return "snaketune"


class ExperimentParams(Params):
    experiment: str
    paths_type: ClassVar[type[ExperimentPaths]] = ExperimentPaths

    @property
    def paths(self) -> ExperimentPaths:
        return self.paths_type(self.experiment)

    @property
    def label(self) -> str:
        point = getattr(self, "point", None)
        return f"{self.experiment}: {point}" if point else self.experiment


class ParamsWithMetric(ExperimentParams):
    metric: Metric
    is_metric_chosen: bool = False
    """The config names an error rate, so the script of the references does not decide."""

    def with_corpus_metric(self) -> Self:
        """As the step runs it. Naming the rate that the corpus has anyway then repeats no work."""
        metric = self.metric if self.is_metric_chosen else _by_script(self.paths, self.metric)
        return self.model_copy(update={"metric": metric, "is_metric_chosen": False})


def _by_script(paths: ExperimentPaths, planned: Metric) -> Metric:
    return read_json_if_whole(paths.corpus_facts).get("metric", planned) if planned in ERROR_RATES else planned


def corpus_metric(paths: ExperimentPaths, experiment: Experiment) -> Metric:
    """The main metric. For speech it follows the script of the references, which only `preprocess` knows."""
    return experiment.main_metric or _by_script(paths, experiment.metric)


def _scorers(experiment: Experiment) -> dict[str, Scorer]:
    return {name: Scorer.of(source) for name, source in experiment.evaluate.metrics.items()}


class DownloadCorpusParams(ExperimentParams):
    """Local sources are left to `preprocess`, so that it is the first rule to run when one changes."""

    source: Corpus
    extra_tests: dict[str, Sources] = {}
    always: Sources = []
    max_rows: int | None = None
    seed: int = 0

    @classmethod
    def of(cls, name: str, experiment: Experiment) -> Self:
        data = experiment.data
        return cls(
            experiment=name,
            source=data.source,
            extra_tests=data.extra_tests,
            always=data.always,
            max_rows=data.max_rows,
            seed=data.seed if data.max_rows else 0,
        )

    def settings(self) -> dict[str, Any]:
        return _with_commits(super().settings(), self.paths)


class DownloadModelParams(ExperimentParams):
    pretrained: str | None = None
    revision: str | None = None
    trust_remote_code: bool = False
    languages: list[str] = []
    """Whose adapters to fetch, if the checkpoint has any."""
    is_trained_here: bool = False
    """`pretrained` is the model that another experiment of the config publishes."""

    @classmethod
    def of(cls, name: str, experiment: Experiment, is_trained_here: bool = False) -> Self:
        model = experiment.model
        may_fetch_adapter = experiment.task == "speech_ctc" and not local_folder(model.pretrained)
        languages = [experiment.data.language, model.stand_in_language] if may_fetch_adapter else []
        return cls(
            languages=list(filter(None, languages)),
            is_trained_here=is_trained_here,
            experiment=name,
            pretrained=model.pretrained,
            revision=model.revision,
            trust_remote_code=model.trust_remote_code,
        )

    def settings(self) -> dict[str, Any]:
        """To name the commit that was fetched, as the lock file does, is no change."""
        file = self.paths.download("model")
        record = read_json_if_whole(file) if self.revision else {}
        is_fetched = record and (record["pretrained"], record["revision"]) == (self.pretrained, self.revision)
        return Params.settings(self.model_copy(update={"revision": record["asked_revision"]}) if is_fetched else self)


class PreprocessParams(ExperimentParams):
    modality: Modality
    data: DataSettings
    has_classes: bool = False
    splits: SmallFile | None = None

    @classmethod
    def of(cls, name: str, experiment: Experiment) -> Self:
        data = experiment.data.model_copy(update=dict(Filters(), unlabelled=None))  # Later stages read these.
        if data.sample_by == "speaker":  # Every corpus table holds the speaker, so one serves both ways of sampling.
            data = data.model_copy(update={"sample_by": "row"})
        has_classes = experiment.task == "text_classification"
        splits = SmallFile.at(data.splits) if data.splits else None
        return cls(
            experiment=name, modality=modality(experiment.task), data=data, has_classes=has_classes, splits=splits
        )

    def settings(self) -> dict[str, Any]:
        return _with_commits(super().settings(), self.paths)


class DownloadTextParams(DownloadCorpusParams):
    paths_type = TextPaths

    @classmethod
    def of(cls, name: str, experiment: Experiment) -> Self:
        assert experiment.evaluate.language_model
        text = experiment.evaluate.language_model.as_corpus
        return cls(experiment=name, source=text.source, max_rows=text.max_rows)


class ReadTextParams(PreprocessParams):
    paths_type = TextPaths


class LanguageModelParams(ExperimentParams):
    language_model: LanguageModelSettings
    point: Point | None = None
    """Whose sample it is made of."""

    @classmethod
    def of(cls, name: str, experiment: Experiment, point: Point | None) -> Self:
        assert experiment.evaluate.language_model
        return cls(experiment=name, language_model=experiment.evaluate.language_model, point=point)


class TokenizerParams(ExperimentParams):
    task: TaskName
    model: ModelSettings
    tokenizer: TokenizerSettings = TokenizerSettings()
    language: str | None = None
    rows: str = "line"
    has_lora: bool = False
    """For a causal model, whose embeddings then stay as they are."""

    @classmethod
    def of(cls, name: str, experiment: Experiment) -> Self:
        return cls(
            experiment=name,
            task=experiment.task,
            model=experiment.model,
            tokenizer=experiment.tokenizer,
            language=experiment.data.language,
            rows=experiment.data.rows,
            has_lora=experiment.task == "causal_lm" and bool(experiment.train.lora),
        )


class DownloadTeacherParams(DownloadModelParams):
    paths_type = TeacherPaths

    @classmethod
    def of(cls, name: str, experiment: Experiment, is_trained_here: bool = False) -> Self:
        settings = experiment.train.pseudo_labels
        assert settings
        languages = list(filter(None, [experiment.data.language]))
        return cls(experiment=name, pretrained=settings.teacher, revision=settings.revision, languages=languages)


class TeacherTokenizerParams(TokenizerParams):
    paths_type = TeacherPaths


class UnlabelledParams(ExperimentParams):
    task: TaskName
    data: DataSettings

    @classmethod
    def of(cls, name: str, experiment: Experiment) -> Self:
        read = {key: getattr(experiment.data, key) for key in ("unlabelled", "columns", "language", "skip_checks")}
        return cls(
            experiment=name, task=experiment.task, data=experiment.data.unlabelled_corpus.model_copy(update=read)
        )


class EncodeParams(ExperimentParams):
    task: TaskName
    part: str
    """`validation`, `test`, `test_<name>`, `always` or `size_<size>`."""
    filters: Filters = Filters()
    excluded: SmallFile | None = None
    max_broken_share: float
    sample_by: str = "row"
    seed: int = 0
    """Of the order of the groups."""

    @classmethod
    def of(cls, name: str, experiment: Experiment, part: str) -> Self:
        filters = part_of(experiment.data, Filters) if part.startswith(("size_", ALWAYS)) else Filters()
        is_grouped = experiment.data.sample_by != "row" and part.removeprefix("size_")[0].isdigit()
        return cls(
            experiment=name,
            task=experiment.task,
            part=part,
            filters=filters,
            excluded=SmallFile.at(filters.exclude) if filters.exclude else None,
            max_broken_share=experiment.data.max_broken_share,
            sample_by=experiment.data.sample_by if is_grouped else "row",
            seed=experiment.data.seed if is_grouped else 0,
        )


class AuditParams(ExperimentParams):
    parts: list[str]
    """The encoded parts whose rejections are merged with those of `preprocess`."""
    sample_by: str = "row"


class SampleParams(ExperimentParams):
    point: Point
    sample_by: str = "row"
    of_first_batch: bool = False
    """A share of `all` stays the sample that it was before further batches came."""

    @classmethod
    def of(cls, name: str, experiment: Experiment, point: Point) -> Self:
        of_first_batch = bool(experiment.data.splits) and point.dataset_size == "all" and point.percent_sample < 1
        return cls(experiment=name, point=point, sample_by=experiment.data.sample_by, of_first_batch=of_first_batch)


class TrainParams(ParamsWithMetric):
    point: Point
    task: TaskName
    model: ModelSettings
    train: TrainConfig
    listed: Listed = {}
    """The settings of `train` that have several values."""
    scorer: Scorer | None = None
    """That of the main metric, if it is one of `evaluate.metrics`."""
    answer_tokens: int | None = None
    """With a scorer, so that validation cuts answers where the test does."""
    pilot_rows: int | None = None
    """A pilot trains on the sample's first rows, to find the rate, and keeps no weights."""

    @classmethod
    def of(cls, name: str, experiment: Experiment, point: Point) -> Self:
        return cls(
            experiment=name,
            point=point,
            task=experiment.task,
            model=experiment.model,
            train=part_of(experiment.train, TrainConfig),
            listed=experiment.listed,
            metric=validation_metric(experiment.metric),
            is_metric_chosen=experiment.main_metric in ERROR_RATES,
            scorer=(scorer := _scorers(experiment).get(experiment.metric)),
            answer_tokens=experiment.evaluate.answer_tokens if scorer else None,
        )._with_timestamps_settled()

    def trial(self, values: Values) -> Self:
        """The job of a config that has those values alone, with which the trial shares its training."""
        train = TrainConfig.model_validate(with_values(self.train.model_dump(), values))
        return self.model_copy(update={"train": train, "listed": {}})._with_timestamps_settled()

    def without_pseudo_labels(self) -> Self:
        return self.model_copy(update={"train": self.train.model_copy(update={"pseudo_labels": None})})

    @property
    def model_labelled(self) -> Path | None:
        """The folder of the labels that join its sample."""
        settings = self.train.pseudo_labels
        return self.paths.model_labelled(self.point if settings.is_self else None) if settings else None

    def _with_timestamps_settled(self) -> Self:
        """`auto` is true for segments of longer recordings. Settled here, it is no change for any other corpus."""
        if self.train.timestamps != "auto":
            return self
        from snaketune.store.rows import Rows  # Other plans do without pyarrow.

        pool = self.paths.rows(pool_part(self.point.dataset_size))
        timestamps = pool.exists() and Rows(pool).has_values("recording")
        return self.model_copy(update={"train": self.train.model_copy(update={"timestamps": timestamps})})


class PseudoLabelParams(ExperimentParams):
    task: TaskName
    pseudo_labels: PseudoLabelSettings
    language: str | None = None
    training: TrainParams | None = None
    """That of a point's own teacher."""

    @classmethod
    def of(cls, name: str, experiment: Experiment, training: TrainParams | None = None) -> Self:
        assert experiment.train.pseudo_labels
        return cls(
            experiment=name,
            task=experiment.task,
            pseudo_labels=experiment.train.pseudo_labels,
            language=experiment.data.language,
            training=training,
        )

    @property
    def point(self) -> Point | None:
        return self.training.point if self.training else None

    def settings(self) -> dict[str, Any]:
        return super().settings() | ({"training": self.training.settings()} if self.training else {})


class EvaluateParams(ParamsWithMetric):
    point: Point | None = None
    """None for the baseline."""
    task: TaskName
    model: ModelSettings
    evaluate: EvaluateSettings = EvaluateSettings()
    scorers: dict[str, Scorer] = {}
    metrics_version: int = 1
    """Of how the model's outputs become metrics. Unlike a new `version`, a new one runs no model again."""
    test_sets: list[str]
    is_validation: bool = False
    """The untouched checkpoint runs on the validation rows in place of the test sets, and is saved."""
    teacher: Literal["own", "named"] | None = None
    """The model labels rows, and says how sure it is of each."""

    @property
    def paths(self) -> ExperimentPaths:
        return (TeacherPaths if self.teacher == "named" else ExperimentPaths)(self.experiment)

    @classmethod
    def of(cls, name: str, experiment: Experiment, point: Point | None) -> Self:
        return cls(
            experiment=name,
            point=point,
            task=experiment.task,
            model=experiment.model,
            evaluate=experiment.evaluate.model_copy(update={"by": [], "external": {}}),  # Later stages read these.
            metric=experiment.metric,
            is_metric_chosen=experiment.main_metric in ERROR_RATES,
            scorers=_scorers(experiment),
            metrics_version=2 if experiment.evaluate.exact_match or experiment.task in SPEECH else 1,
            test_sets=["test", *sorted(experiment.data.extra_tests)],
        )

    @classmethod
    def of_validation(cls, name: str, experiment: Experiment) -> Self:
        """It decodes as a training's validation does. The language model is only put beside the weights."""
        scoring = cls.of(name, experiment, None)
        language_model = scoring.evaluate.language_model if scoring.uses_language_model else None
        scorers = {name: scorer for name, scorer in scoring.scorers.items() if name == scoring.metric}
        settings = EvaluateSettings(
            precision=experiment.train.precision,
            language_model=language_model,
            exact_match=bool(scorers) and experiment.task in GENERATING,
            answer_tokens=experiment.evaluate.answer_tokens if scorers else None,
        )
        return scoring.model_copy(
            update={"evaluate": settings, "scorers": scorers, "test_sets": [], "is_validation": True}
        )

    @property
    def error_rate(self) -> Literal["wer", "cer"]:
        """Of a speech job as its step runs it, also where another metric is the main one."""
        rate = self.metric if self.metric in ERROR_RATES else _by_script(self.paths, "wer")
        return "cer" if rate == "cer" else "wer"

    @property
    def uses_language_model(self) -> bool:
        """The baseline has no sample to make one of."""
        settings = None if self.is_validation else self.evaluate.language_model
        return settings is not None and not (settings.is_of_sample and self.point is None)

    @property
    def clip_rows(self) -> dict[str, Path]:
        """The files of the encoded rows that the model runs on, by the name of their records."""
        if self.is_validation:
            return {VALIDATION: self.paths.rows(VALIDATION)}
        rows = {name: self.paths.rows(held_out_part(name)) for name in self.test_sets}
        return rows | ({FOR_TUNING: self.paths.rows("validation")} if self.uses_language_model else {})

    @property
    def recordings(self) -> dict[str, Path]:
        """The same of the test sets' whole recordings."""
        files = {long_form_of(name): self.paths.recordings(held_out_part(name)) for name in self.test_sets}
        return {name: file for name, file in files.items() if file.exists()}

    @property
    def rows(self) -> dict[str, Path]:
        return self.clip_rows | self.recordings


class SuspectsParams(ParamsWithMetric):
    sizes: list[str]
    task: TaskName
    model: ModelSettings
    train: TrainConfig
    """For judges that have to be tuned. Of a list it has the first value, and they search for no rate."""
    evaluate: EvaluateSettings = EvaluateSettings()

    @classmethod
    def of(cls, name: str, experiment: Experiment) -> Self:
        return cls(
            experiment=name,
            sizes=sorted(experiment.dataset_size),
            task=experiment.task,
            model=experiment.model,
            train=part_of(experiment.train, TrainConfig).model_copy(
                # Judges hear single clips, and learn from people's labels alone.
                update={"timestamps": experiment.train.timestamps is True, "pseudo_labels": None}
            ),
            evaluate=experiment.evaluate.model_copy(
                update={"by": [], "external": {}, "metrics": {}, "language_model": None}
            ),
            metric=usual_metric(experiment.task, experiment.data.language),
        )


class ListTestParams(ExperimentParams):
    by: list[str] = []
    corpus: PreprocessParams | None = None
    manifests: SmallFile | None = None
    """The record of what `preprocess` read. Its own result does not change with the columns of `by`."""

    @classmethod
    def of(cls, name: str, experiment: Experiment) -> Self:
        if not experiment.evaluate.by:
            return cls(experiment=name)
        manifests = SmallFile.at(ExperimentPaths(name).sources("preprocess"))
        return cls(
            experiment=name,
            by=experiment.evaluate.by,
            corpus=PreprocessParams.of(name, experiment),
            manifests=manifests,
        )


class ExternalParams(ExperimentParams):
    files: dict[str, SmallFile]
    normalizer: str
    replacements: dict[str, str]
    scorers: dict[str, Scorer] = {}

    @classmethod
    def of(cls, name: str, experiment: Experiment) -> Self:
        settings = experiment.evaluate
        files = {system: SmallFile.at(path) for system, path in settings.external.items()}
        return cls(
            experiment=name,
            files=files,
            normalizer=settings.normalizer,
            replacements=settings.replacements,
            scorers=_scorers(experiment),
        )


class LogPointParams(ExperimentParams):
    point: Point | None = None
    """None for the baseline."""


class StudyParams(Params):
    """For the rules that look across points."""

    experiments: dict[str, Experiment]
    """All experiments of the config, however `--config` narrowed the run."""
    state: dict[str, str] = {}
    """Of the results on disk, so that the job changes with them."""


class LogExperimentParams(ExperimentParams):
    experiments: dict[str, Experiment]


class ToLabelParams(ExperimentParams):
    experiments: dict[str, Experiment]


class RecheckParams(ExperimentParams):
    experiments: dict[str, Experiment]
    places: list[str]
    """The folders of the points outside the run."""
