"""From the config to what each rule needs: its inputs, its job and its share of the machine."""

import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from snaketune.config.experiment import Experiment
from snaketune.config.sweep import Point
from snaketune.config.train import PerformanceSettings
from snaketune.data.source_state import corpus_stamp
from snaketune.errors import UserError
from snaketune.launch.budget import Budget, settle_budget
from snaketune.launch.devices import usable_together, visible_gpus
from snaketune.launch.slurm import early_signal
from snaketune.pipeline import jobs
from snaketune.pipeline.paths import LENT_TO_CONDA, ExperimentPaths, ScoredPaths, held_out_part, point_of, pool_part
from snaketune.pipeline.tracking_jobs import LogExperimentJob, LogPointJob
from snaketune.planning.study import checked_study, model_stamp
from snaketune.tracking.state import tracking_stamp
from snaketune.versions import require_supported_versions
from snaketune.watchdog import own_descendants

FORCED_VARIABLE = "SNAKETUNE_FORCED"
"""Tells the Snakemake of a cluster job, which always runs with `--force`, what the user forced."""


@contextmanager
def refusing_plainly() -> Iterator[None]:
    """Snakemake would wrap any exception, SystemExit too, in a traceback."""
    try:
        yield
    except UserError as error:
        print(f"snaketune cannot start:\n{error}", file=sys.stderr, flush=True)
        os._exit(2)


class Plan:
    """Methods that take `wildcards` are the rules' input, params and resource functions."""

    def __init__(self, workflow: Any, config_beside_snakefile: Path) -> None:
        self._workflow = workflow
        given = workflow.config_settings
        defaults = [path for path in (Path("config.yaml"), config_beside_snakefile) if path.exists()]
        files = given.configfiles or defaults[:1] or [Path("config.yaml")]
        self.uses_conda = any(method.name == "CONDA" for method in workflow.deployment_settings.deployment_method)
        with refusing_plainly():
            if not self.uses_conda:  # Its jobs have packages of their own, which the ranks check.
                require_supported_versions()
            self.study = checked_study(files, given.config or {})
        self.experiments = self.study.experiments | self.study.selected
        self._corpus_stamp = cache(lambda name: corpus_stamp(name, self.experiments[name].data))
        own_descendants()
        if not workflow.resource_settings.nodes:
            _ = self.budget  # Refuse early. With `--jobs` it has to wait until Snakemake has chosen its executor.

    @cached_property
    def budget(self) -> Budget:
        workflow = self._workflow
        # A dry run does not say which executor it stands for, and the answer changes only the resources shown.
        is_scheduled = workflow.resource_settings.nodes and (workflow.dryrun or not workflow.local_exec)
        is_local = not (workflow.remote_exec or is_scheduled)
        asked = workflow.global_resources.get("gpu").value
        with refusing_plainly():
            if is_local and asked is not None and not (isinstance(asked, int) and asked > 0):
                raise UserError(f"--resources gpu={asked}: give a number from 1 up. To use no GPU, set device: cpu.")
            cores = workflow.resource_settings.cores
            budget = settle_budget(self.study.selected, asked, cores, len(visible_gpus()), is_local)
            for experiment in self.study.selected.values():
                if budget.has_cuda and experiment.device != "cpu":
                    usable_together(visible_gpus(), budget.scoring_gpus(experiment))
        if is_local:
            workflow.register_resource("gpu", budget.gpus)
        return budget

    # What the run is asked for

    def each_experiment(self, path: Callable[[ExperimentPaths], Path]) -> list[Path]:
        return [path(ExperimentPaths(name)) for name in self.study.selected]

    def scored_folders(self, name: str | None = None) -> list[ScoredPaths]:
        folders: list[ScoredPaths] = []
        for selected in [name] if name else self.study.selected:
            experiment, paths = self.experiments[selected], ExperimentPaths(selected)
            folders += [paths.baseline] if experiment.model.pretrained else []
            folders += map(paths.point, experiment.points)
        return folders

    def exports(self) -> list[Path]:
        return [
            ExperimentPaths(name).point(point).export
            for name, experiment in self.study.selected.items()
            for point in experiment.points
            if experiment.task == "speech_seq2seq"
        ]

    # Inputs

    def test_sets(self, wildcards: Any) -> list[Path]:
        names = ["test", *sorted(self._experiment(wildcards).data.extra_tests)]
        return [ExperimentPaths(wildcards.experiment).encoded(held_out_part(name)) for name in names]

    def held_out_for_pool(self, wildcards: Any) -> list[Path]:
        """A pool leaves out the audio that stands in these."""
        if not wildcards.part.startswith(pool_part("")):
            return []
        return [ExperimentPaths(wildcards.experiment).encoded("validation"), *self.test_sets(wildcards)]

    def encoded_parts(self, wildcards: Any) -> list[Path]:
        paths, experiment = ExperimentPaths(wildcards.experiment), self._experiment(wildcards)
        parts = ["validation", *map(pool_part, sorted(experiment.dataset_size))] if experiment.points else []
        return [*map(paths.encoded, parts), *self.test_sets(wildcards)]

    # Jobs: all that Snakemake compares to decide on a rerun

    def download_job(self, wildcards: Any) -> str:
        name, experiment = wildcards.experiment, self._experiment(wildcards)
        if wildcards.what == "model":
            return jobs.DownloadModelJob.of(name, experiment, model_stamp(experiment)).argument()
        return jobs.DownloadCorpusJob.of(name, experiment).argument()

    def preprocess_job(self, wildcards: Any) -> str:
        name = wildcards.experiment
        return jobs.PreprocessJob.of(name, self.experiments[name], self._corpus_stamp(name)).argument()

    def tokenizer_job(self, wildcards: Any) -> str:
        return jobs.TokenizerJob.of(wildcards.experiment, self._experiment(wildcards)).argument()

    def encode_job(self, wildcards: Any) -> str:
        return jobs.EncodeJob.of(wildcards.experiment, self._experiment(wildcards), wildcards.part).argument()

    def audit_job(self, wildcards: Any) -> str:
        parts = [folder.name for folder in self.encoded_parts(wildcards)]
        return jobs.AuditJob(experiment=wildcards.experiment, version=1, parts=parts).argument()

    def sample_job(self, wildcards: Any) -> str:
        return jobs.SampleJob.of(wildcards.experiment, _point(wildcards)).argument()

    def train_job(self, wildcards: Any) -> str:
        return jobs.TrainJob.of(wildcards.experiment, self._experiment(wildcards), _point(wildcards)).argument()

    def evaluate_job(self, wildcards: Any) -> str:
        return jobs.EvaluateJob.of(wildcards.experiment, self._experiment(wildcards), _scored(wildcards)).argument()

    def log_job(self, wildcards: Any) -> str:
        name, point = wildcards.experiment, _scored(wildcards)
        stamp = tracking_stamp(ExperimentPaths(name).scored_at(point).mlflow)
        return LogPointJob.of(name, self.experiments[name], point, stamp).argument()

    def log_experiment_job(self, wildcards: Any) -> str:
        name = wildcards.experiment
        return LogExperimentJob.of(
            name, self.experiments[name], tracking_stamp(ExperimentPaths(name).mlflow)
        ).argument()

    def study_job(self, wildcards: Any = None) -> str:
        return jobs.StudyJob(version=1, experiments=self.experiments).argument()

    def lock_job(self, wildcards: Any) -> str:
        return jobs.StudyJob(version=1, experiments=self.study.widened()).argument()

    # How jobs run. Snakemake does not track a params function that takes `threads`, and no result depends on these.

    def python(self, wildcards: Any, threads: int) -> list[str]:
        # Snakemake clears PYTHONPATH in a conda environment, so the command has to set it.
        return ["env", f"PYTHONPATH={LENT_TO_CONDA.resolve()}", "python"] if self.uses_conda else [sys.executable]

    def training_gpus(self, wildcards: Any) -> int:
        return self._requested(wildcards, self.budget.training_gpus(self._experiment(wildcards)))

    def scoring_gpus(self, wildcards: Any) -> int:
        return self._requested(wildcards, self.budget.scoring_gpus(self._experiment(wildcards)))

    def preparing_threads(self, wildcards: Any) -> int:
        return self.budget.preparing_threads

    def training_threads(self, wildcards: Any) -> int:
        experiment = self._experiment(wildcards)
        return self.budget.threads(experiment, self.budget.training_gpus(experiment))

    def scoring_threads(self, wildcards: Any) -> int:
        experiment = self._experiment(wildcards)
        return self.budget.threads(experiment, self.budget.scoring_gpus(experiment))

    def memory_mb(self, wildcards: Any) -> int:
        experiment = self._experiment(wildcards)
        return 1000 * experiment.slurm.memory_gb * self.budget.ranks(experiment)

    def minutes(self, wildcards: Any) -> int:
        return self._experiment(wildcards).slurm.minutes

    def training_slurm_options(
        self, wildcards: Any, input: Any, attempt: int, threads: int, rulename: str, async_run: Any
    ) -> str | None:
        """A rule's `slurm_extra` replaces the profile's, so that is repeated here: last, where its `--signal` wins."""
        if self.budget.is_local:
            return None
        context = {"input": input, "attempt": attempt, "threads": threads, "rulename": rulename, "async_run": async_run}
        default = self._workflow.resource_settings._parsed_default_resources.get("slurm_extra")
        return f"{early_signal(self.minutes(wildcards))} {default.evaluate(wildcards, **context).value or ''}".strip()

    def training_runtime(self, wildcards: Any, threads: int) -> str:
        experiment = self._experiment(wildcards)
        return self._runtime(
            experiment,
            ranks=self.budget.ranks(experiment),
            threads=threads,
            launcher=experiment.launcher,
            ray_address=experiment.ray_address,
            prompts=experiment.evaluate.prompts,
            forced=self._is_forced(
                "train", ExperimentPaths(wildcards.experiment).point(_point(wildcards)).published.model
            ),
            settings=experiment.model_dump(mode="json"),
        )

    def scoring_runtime(self, wildcards: Any, threads: int) -> str:
        experiment, point = self._experiment(wildcards), _scored(wildcards)
        metrics = ExperimentPaths(wildcards.experiment).scored_at(point).metrics
        if experiment.ray_address and experiment.device == "cuda":
            # The GPUs that it insists on are the Ray cluster's, and scoring does not run there.
            experiment = experiment.model_copy(update={"device": "auto"})
        return self._runtime(
            experiment,
            ranks=self.budget.scoring_gpus(experiment),
            threads=threads,
            forced=self._is_forced("evaluate" if point else "evaluate_baseline", metrics),
        )

    def forced(self) -> list[str]:
        """The rules and files that the user asked to have made again; `*` is all."""
        if self._workflow.remote_exec:
            return json.loads(os.environ.get(FORCED_VARIABLE, "[]"))
        asked = self._workflow.dag_settings
        names = ["*"] if asked.forceall else [*asked.forcerun, *(asked.targets if asked.forcetargets else [])]
        return [os.path.relpath(name) for name in names]

    def _is_forced(self, rule: str, output: Path) -> bool:
        return not {"*", rule, str(output)}.isdisjoint(self.forced())

    def _runtime(self, experiment: Experiment, **settings: Any) -> str:
        # A node that was given a GPU and has none is broken; hours on its CPU would hide that.
        device = "cuda" if experiment.device == "auto" and not self.budget.is_local else experiment.device
        return jobs.Runtime(
            device=device, pacing=jobs.part_of(experiment.train, PerformanceSettings), **settings
        ).argument()

    def _requested(self, wildcards: Any, gpus: int) -> int:
        return gpus if self.budget.is_local or self._experiment(wildcards).device != "cpu" else 0

    def _experiment(self, wildcards: Any) -> Experiment:
        return self.experiments[wildcards.experiment]


def _point(wildcards: Any) -> Point:
    return point_of(wildcards.dataset_size, wildcards.percent_sample, wildcards.seed)


def _scored(wildcards: Any) -> Point | None:
    """None for the baseline."""
    return _point(wildcards) if wildcards.get("seed") else None
