"""The table of stages: what each reads, what it writes, and its version."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from snaketune import doubts
from snaketune.config.base import SPEECH
from snaketune.config.data import ALWAYS
from snaketune.config.experiment import Experiment
from snaketune.data.source_state import changed_checkpoint, changed_corpus, local_checkpoint
from snaketune.pipeline import jobs, paths
from snaketune.pipeline.actions import BASELINE, Action
from snaketune.pipeline.finished_study import keep_splits, refuse_moved_rows
from snaketune.pipeline.paths import held_out_part, pool_part


@dataclass(frozen=True)
class Stage:
    job: Callable[[Action], jobs.Job]
    """The settings that it reads. Its step is told nothing else."""
    outputs: Callable[[Action], list[Path]]
    """As its rule declares them, less the receipt."""
    inputs: Callable[[Action], list[Action]] = lambda _: []
    version: int | Callable[[Action], int] = 1
    """Raise it when a change of code alters the results. A function raises it for the cases concerned alone."""
    extras: Callable[[Action], Iterable[Path]] = lambda _: []
    """Files that it may write besides."""
    changed_source: Callable[[Action], str | None] | None = None
    """For a stage that reads the user's files: which of them is no longer as `Action.sources` records."""
    before_removal: Callable[[Action], None] = lambda _: None
    """Is shown the earlier outputs before they go."""
    check_outputs: Callable[[Action], None] = lambda _: None
    """May refuse the new ones, also where they come from the cache."""
    cached: bool = False
    """Actions with equal settings and inputs share the outputs. Those that run a model have finer keys."""
    names_experiment: bool = False
    """Its files hold the experiment's name, and are published again under a new one."""
    at_baseline: bool = False
    """It runs for the untouched checkpoint too, as the rule `<stage>_baseline`."""
    rule: str | None = None
    """If it is not named after the stage."""
    module: str | None = None
    """Of `steps`, if it is not named after the stage."""


def _test_sets(action: Action) -> list[Action]:
    names = ["test", *sorted(action.experiment.data.extra_tests)]
    return [action.above("encode", held_out_part(name)) for name in names]


def _test_clips(action: Action) -> list[Action]:
    return [action.above("preprocess"), action.above("encode", "test")]


def _prepared(action: Action) -> list[Action]:
    return [action.above("preprocess"), action.above("train_tokenizer")]


def _pool(action: Action) -> Action:
    return action.above("encode", pool_part(action.trained_point.dataset_size))


def _for_sample(action: Action) -> list[Action]:
    data = action.experiment.data
    return [_pool(action), *([action.above("preprocess")] if data.sample_by != "row" or data.splits else [])]


def _held_out_for_pool(action: Action) -> list[Action]:
    """A pool leaves out the audio that stands in these."""
    is_trained_on = action.part.startswith((pool_part(""), ALWAYS))
    return [action.above("encode", "validation"), *_test_sets(action)] if is_trained_on else []


def _for_encoding(action: Action) -> list[Action]:
    is_pool = action.part.startswith(pool_part(""))
    fixed = [action.above("encode", ALWAYS)] if is_pool and action.experiment.data.always else []
    return [*_prepared(action), *_held_out_for_pool(action), *fixed]


def _encoded_parts(action: Action) -> list[Action]:
    experiment = action.graph.as_selected(action.name)
    parts = ["validation", *map(pool_part, sorted(experiment.dataset_size))] if experiment.points else []
    parts += [ALWAYS] if parts and experiment.data.always else []
    return [*(action.above("encode", part) for part in parts), *_test_sets(action)]


def _for_judges(action: Action) -> list[Action]:
    parts = ["validation", *map(pool_part, sorted(action.experiment.dataset_size))]
    return [action.above("download_model"), *_prepared(action), *(action.above("encode", part) for part in parts)]


def _for_labelling(action: Action) -> list[Action]:
    """All that the verdict and the champion rest on."""
    graph, name = action.graph, action.name
    scores = [*graph.at_points("evaluate", name), *graph.at_baseline("validate", name)]
    return [action.above("download_model"), *_prepared(action), action.above("audit"), *scores]


def _with_parents(action: Action) -> dict[str, Experiment]:
    parent = action.graph.parent(action.name)
    return {action.name: action.experiment} | (_with_parents(parent) if parent else {})


def _starting_point(action: Action) -> list[Action]:
    """The training of another experiment whose model this one starts from."""
    return [parent] if (parent := action.graph.parent(action.name)) else []


def _language_model(scoring: Action) -> list[Action]:
    """With the clips on which its weights are tuned."""
    job = jobs.EvaluateJob.of(scoring.name, scoring.experiment, scoring.point)
    if not (job.evaluate.language_model and job.uses_language_model):
        return []
    is_own = job.evaluate.language_model.is_of_sample
    built = scoring.here("sample_language_model") if is_own else scoring.above("build_language_model")
    return [built, scoring.above("encode", "validation")]


def _for_validation(action: Action) -> list[Action]:
    """With a language model also the baseline's scoring, which tunes the search that is saved with it."""
    search = _language_model(scoring := action.here("evaluate"))
    inputs = [action.above("download_model"), action.above("train_tokenizer"), action.above("encode", "validation")]
    return list(dict.fromkeys([*inputs, *search, scoring])) if search else inputs


def _changed_text(action: Action) -> str | None:
    job = jobs.LanguageModelJob.of(action.name, action.experiment, None)
    return changed_corpus(action.sources, job.language_model.as_corpus)


def _changed_checkpoint(action: Action) -> str | None:
    folder = local_checkpoint(action.experiment.model)
    return changed_checkpoint(action.sources, folder) if folder and not _starting_point(action) else None


def _selected(action: Action, *stages: str) -> list[Action]:
    return [action.graph.action(stage, name) for name in action.graph.selected for stage in stages]


def _scorings(action: Action) -> list[Action]:
    graph = action.graph
    rechecks = [each for each in _selected(action, "recheck") if _outside_places(each)]
    return [*(each for name in graph.selected for each in graph.at_points("evaluate", name)), *rechecks]


def _comparisons(action: Action) -> list[Action]:
    lists = [each for each in _selected(action, "list_test") if each.experiment.gives_answers]
    return [*lists, *(each.above("score_external") for each in lists if each.experiment.evaluate.external)]


def _all_results(action: Action) -> list[Action]:
    """A study's job holds the state of all these, so it must not start before one of them."""
    graph = action.graph
    sources = [experiment.data.source for experiment in graph.experiments.values() if experiment.points]
    # An untouched model competes with the experiments that train on its corpus.
    competing = [name for name, each in graph.selected.items() if each.points or each.data.source in sources]
    validations = [each for name in competing for each in graph.at_baseline("validate", name)]
    return [*_scorings(action), *validations, *_selected(action, "audit"), *_comparisons(action)]


def _outside_places(action: Action) -> list[str]:
    """Of the points that were trained, but that this run does not ask for."""
    asked = {*action.graph.at_points("train", action.name), *map(action.graph.parent, action.graph.experiments)}
    others = (each for each in action.graph.on_disk("train", action.name) if each not in asked)
    return [each.place for each in others if each.folder.current.exists() or each.folder.published.run.exists()]


def _figures(action: Action) -> list[Path]:
    folders = [paths.ExperimentPaths(name) for name in action.graph.experiments]
    files = ((each.curve, each.forecast, each.groups, each.classes, each.report, each.clips) for each in folders)
    return [file for own in files for file in own]


def _study_job(action: Action) -> jobs.StudyJob:
    return jobs.StudyJob(experiments=dict(action.graph.experiments), state=action.graph.state_of_results)


STAGES = {
    "download_corpus": Stage(
        job=lambda a: jobs.DownloadCorpusJob.of(a.name, a.experiment),
        outputs=lambda a: [a.paths.download("corpus")],
        rule="download",
        module="download",
    ),
    "download_model": Stage(
        job=lambda a: jobs.DownloadModelJob.of(a.name, a.experiment, is_trained_here=bool(_starting_point(a))),
        inputs=_starting_point,
        outputs=lambda a: [a.paths.download("model")],
        changed_source=_changed_checkpoint,
        rule="download",
        module="download",
    ),
    "download_text": Stage(
        job=lambda a: jobs.DownloadTextJob.of(a.name, a.experiment),
        outputs=lambda a: [a.paths.download("text")],
        rule="download",
        module="download",
    ),
    "preprocess": Stage(
        version=3,
        job=lambda a: jobs.PreprocessJob.of(a.name, a.experiment),
        inputs=lambda a: [a.above("download_corpus")],
        outputs=lambda a: [a.paths.corpus],
        changed_source=lambda a: changed_corpus(a.sources, a.experiment.data),
        before_removal=keep_splits,
        check_outputs=refuse_moved_rows,
        cached=True,
    ),
    "train_tokenizer": Stage(
        version=4,
        job=lambda a: jobs.TokenizerJob.of(a.name, a.experiment),
        inputs=lambda a: [a.above("preprocess"), a.above("download_model")],
        outputs=lambda a: [a.paths.tokenizer, a.paths.published_tokenizer],
        cached=True,
    ),
    "encode": Stage(
        version=lambda a: 4 if a.experiment.task in SPEECH else 3,
        job=lambda a: jobs.EncodeJob.of(a.name, a.experiment, a.part),
        inputs=_for_encoding,
        outputs=lambda a: [a.paths.encoded(a.part)],
        cached=True,
    ),
    "audit": Stage(
        version=2,
        job=lambda a: jobs.AuditJob(
            experiment=a.name, parts=[each.part for each in _encoded_parts(a)], sample_by=a.experiment.data.sample_by
        ),
        inputs=lambda a: [*_prepared(a), *_encoded_parts(a)],
        outputs=lambda a: [a.paths.audit, a.paths.rejected, a.paths.splits],
    ),
    "sample": Stage(
        job=lambda a: jobs.SampleJob.of(a.name, a.experiment, a.trained_point),
        inputs=_for_sample,
        outputs=lambda a: [a.folder.sample_ids, a.folder.sample_rows],
    ),
    "train": Stage(
        version=2,
        job=lambda a: jobs.TrainJob.of(a.name, a.experiment, a.trained_point),
        inputs=lambda a: [
            *(a.here("sample"), _pool(a), a.above("encode", "validation")),
            *(*_prepared(a), a.above("download_model")),
        ],
        outputs=lambda a: [a.folder.published.model, a.folder.published.run, a.folder.published.history],
        extras=lambda a: [a.folder.published.speed, a.folder.published.validation, a.folder.trials],
        names_experiment=True,
    ),
    "build_language_model": Stage(
        job=lambda a: jobs.LanguageModelJob.of(a.name, a.experiment, None),
        inputs=lambda a: [a.above("download_text"), *_prepared(a)],
        outputs=lambda a: [a.folder.built_language_model],
        changed_source=_changed_text,
        cached=True,
    ),
    "sample_language_model": Stage(
        job=lambda a: jobs.LanguageModelJob.of(a.name, a.experiment, a.point),
        inputs=lambda a: [a.here("sample"), _pool(a), *_prepared(a)],
        module="build_language_model",
        outputs=lambda a: [a.folder.built_language_model],
        cached=True,
    ),
    "evaluate": Stage(
        job=lambda a: jobs.EvaluateJob.of(a.name, a.experiment, a.point),
        inputs=lambda a: [
            a.above("download_model") if a.place == BASELINE else a.here("train"),
            *(*_prepared(a), *_test_sets(a), *_language_model(a)),
        ],
        outputs=lambda a: [a.folder.metrics, a.folder.scored],
        extras=lambda a: [
            *a.folder.score_tables,
            a.folder.root / doubts.FILE,
            *(a.folder.model / name for name in (paths.MODEL_CARD, paths.LANGUAGE_MODEL) if a.point),
        ],
        at_baseline=True,
    ),
    "validate": Stage(
        job=lambda a: jobs.EvaluateJob.of_validation(a.name, a.experiment),
        inputs=_for_validation,
        outputs=lambda a: [a.folder.validation_scores, a.folder.validation_records, a.folder.model],
        at_baseline=True,
    ),
    "list_test": Stage(
        job=lambda a: jobs.ListTestJob.of(a.name, a.experiment),
        inputs=_test_clips,
        outputs=lambda a: [a.paths.test_list],
        extras=lambda a: [a.paths.test_groups],
    ),
    "copy_test_audio": Stage(
        job=lambda a: jobs.ExperimentJob(experiment=a.name),
        inputs=_test_clips,
        outputs=lambda a: [a.paths.test_audio],
    ),
    "score_external": Stage(
        job=lambda a: jobs.ExternalJob.of(a.name, a.experiment),
        inputs=lambda a: [*_test_clips(a), a.above("list_test")],
        outputs=lambda a: [a.paths.external],
    ),
    "find_suspects": Stage(
        job=lambda a: jobs.SuspectsJob.of(a.name, a.experiment),
        inputs=_for_judges,
        outputs=lambda a: [a.paths.suspects],
        extras=lambda a: [a.paths.top_suspects],
    ),
    "choose_to_label": Stage(
        job=lambda a: jobs.ToLabelJob(experiment=a.name, experiments=_with_parents(a)),
        inputs=_for_labelling,
        outputs=lambda a: [a.paths.to_label, a.paths.labelling_tasks],
        changed_source=lambda a: changed_corpus(a.sources, a.experiment.data.unlabelled_corpus),
    ),
    "export": Stage(
        job=lambda a: jobs.EvaluateJob.of(a.name, a.experiment, a.point),
        inputs=lambda a: [a.here("train" if a.point else "validate"), a.here("evaluate"), a.above("encode", "test")],
        outputs=lambda a: [a.folder.export],
        cached=True,
        at_baseline=True,
        rule="export_model",
    ),
    "log_mlflow": Stage(
        job=lambda a: jobs.LogPointJob(experiment=a.name, point=a.point),
        inputs=lambda a: [a.here("evaluate")],
        outputs=lambda a: [a.folder.mlflow],
        at_baseline=True,
        names_experiment=True,
    ),
    "recheck": Stage(
        job=lambda a: jobs.RecheckJob(
            experiment=a.name, experiments=dict(a.graph.experiments), places=_outside_places(a)
        ),
        inputs=lambda a: [a.above("audit"), a.above("download_model"), *_prepared(a)],
        outputs=lambda _: [],
        names_experiment=True,
    ),
    "summary": Stage(
        version=2,
        job=_study_job,
        inputs=_all_results,
        outputs=lambda _: [paths.SUMMARY],
        extras=lambda a: [paths.ExperimentPaths(name).trials for name in a.graph.experiments],
    ),
    "report": Stage(
        version=4,
        job=_study_job,
        inputs=_all_results,
        outputs=lambda _: [paths.REPORT, paths.WORTH],
        extras=_figures,
    ),
    "lock_config": Stage(
        job=_study_job,
        inputs=lambda a: [*_all_results(a), *_selected(a, "download_corpus", "download_model")],
        outputs=lambda _: [paths.CONFIG_LOCK, paths.PACKAGES_LOCK],
    ),
    "log_experiment": Stage(
        version=3,
        job=lambda a: jobs.LogExperimentJob(experiment=a.name, experiments=dict(a.graph.experiments)),
        inputs=lambda a: [*map(a.graph.action, ("report", "lock_config")), *a.graph.at_points("log_mlflow", a.name)],
        outputs=lambda a: [a.paths.mlflow],
        names_experiment=True,
    ),
}


def job_of(action: Action) -> jobs.Job:
    stage = STAGES[action.stage]
    version = stage.version(action) if callable(stage.version) else stage.version
    return stage.job(action).model_copy(update={"version": version})


def rule_of(action: Action) -> str:
    return f"{action.stage}_{BASELINE}" if action.place == BASELINE else STAGES[action.stage].rule or action.stage


def is_forced(action: Action, forced: Iterable[str]) -> bool:
    """`forced` holds what `-R`, `-f` and `-F` name."""
    named = set(forced)
    return bool(named) and not named.isdisjoint(["*", rule_of(action), *map(str, STAGES[action.stage].outputs(action))])
