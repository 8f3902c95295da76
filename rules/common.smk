# A job writes its receipt last, so a receipt stands for all of that job's files, also on a shared file system.
# The rules name receipts as their inputs. These functions give those that follow from the config.

from snaketune.config.data import ALWAYS as ALWAYS_PART
from snaketune.config.sweep import PERCENT_PATTERN, SEED_PATTERN, SIZE_PATTERN
from snaketune.workflow.params import EvaluateParams
from snaketune.workflow.paths import ExperimentPaths, held_out_part, pool_part

RESULTS = plan.results
EXPERIMENT = ExperimentPaths("{experiment}", RESULTS)
POINT = EXPERIMENT.point_at("{dataset_size}", "{percent_sample}", "{seed}")
STEP = "exec {params.command} --input {input:q} --output {output:q} 2> {log:q}"

# With a `gpu_model` among the default resources, the Slurm executor would give every job a GPU.
NO_GPU = {"gpu_model": None}


wildcard_constraints:
    experiment="|".join(plan.experiments),
    dataset_size=SIZE_PATTERN,
    percent_sample=PERCENT_PATTERN,
    seed=SEED_PATTERN,


class RECEIPTS_OF:
    """One name for them all, since a Snakefile that includes this one shares its names."""

    @plan.input_function
    def starting_point(job):
        """The training of another experiment, whose model this one starts from."""
        parent = job.part == "model" and job.graph.parent(job.name)
        return [parent] if parent else []

    @plan.input_function
    def encoded_test_sets(job):
        return [job.above("encode", held_out_part(name)) for name in ("test", *sorted(job.experiment.data.extra_tests))]

    @plan.input_function
    def encoded_pools(job):
        return [job.above("encode", pool_part(size)) for size in sorted(job.experiment.dataset_size)]

    @plan.input_function
    def encoded_parts(job):
        """All that the run's points train and validate on."""
        experiment = job.graph.as_selected(job.name)
        parts = [
            "validation",
            *map(pool_part, sorted(experiment.dataset_size)),
            *[ALWAYS_PART] * bool(experiment.data.always),
        ]
        return [job.above("encode", part) for part in parts if experiment.points]

    @plan.input_function
    def kept_out_of_part(job):
        """Rows to train on leave out the audio that is held out. A pool also ends with the fixed corpus."""
        is_pool = job.part.startswith(pool_part(""))
        if not (is_pool or job.part == ALWAYS_PART):
            return []
        fixed = [job.above("encode", ALWAYS_PART)] if is_pool and job.experiment.data.always else []
        return [job.above("encode", "validation"), *RECEIPTS_OF.encoded_test_sets.of_job(job), *fixed]

    @plan.input_function
    def corpus_if_grouped(job):
        data = job.experiment.data
        return [job.above("preprocess")] if data.sample_by != "row" or data.splits else []

    @plan.input_function
    def model_labels(job):
        """With the rows that they label."""
        if not (settings := job.experiment.train.pseudo_labels):
            return []
        return [job.above("read_unlabelled"), job.here("self_label") if settings.is_self else job.above("pseudo_label")]

    @plan.input_function
    def ngram_model(job):
        """With the clips on which the search's weights are tuned."""
        params = EvaluateParams.of(job.name, job.experiment, job.point)
        if not params.uses_language_model:
            return []
        is_own = params.evaluate.language_model.is_of_sample
        built = job.here("sample_language_model") if is_own else job.above("build_language_model")
        return [built, job.above("encode", "validation")]

    @plan.input_function
    def tuned_ngram_search(job):
        """The baseline's scoring tunes the search that is saved with the untouched model."""
        built = RECEIPTS_OF.ngram_model.of_job(job)[:1]
        return built and [*built, *job.graph.at_baseline("evaluate", job.name)]

    @plan.input_function
    def scores_of_experiment(job):
        """All that its verdict and its champion rest on."""
        return [*job.graph.at_points("evaluate", job.name), *job.graph.at_baseline("validate", job.name)]

    @plan.input_function
    def logged_points(job):
        return job.graph.at_points("log_mlflow", job.name)

    @plan.input_function
    def all_results(job):
        """The params of a job that looks across experiments hold the state of all these."""
        graph, selected = job.graph, job.graph.selected
        sources = [experiment.data.source for experiment in graph.experiments.values() if experiment.points]
        # An untouched model competes with the experiments that train on its corpus.
        competing = [name for name, each in selected.items() if each.points or each.data.source in sources]
        answering = [name for name, each in selected.items() if each.gives_answers]
        return [
            *(each for name in selected for each in graph.at_points("evaluate", name)),
            *(graph.job("recheck", name) for name in selected if graph.outside_run(name)),
            *(each for name in competing for each in graph.at_baseline("validate", name)),
            *(graph.job("audit", name) for name in selected),
            *(graph.job("list_test", name) for name in answering),
            *(graph.job("score_external", name) for name in answering if selected[name].evaluate.external),
        ]

    @plan.input_function
    def all_downloads(job):
        return [
            job.graph.job("download", name, part=part) for name in job.graph.selected for part in ("corpus", "model")
        ]
