"""From the config to what each rule needs: its inputs, its job and its share of the machine."""

import gc
import json
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from snaketune.config.experiment import Experiment
from snaketune.config.sweep import Point
from snaketune.digests import digest_json
from snaketune.errors import UserError
from snaketune.hardware.gpus import usable_together, visible_gpus
from snaketune.hardware.torch_builds import require_suitable_torch
from snaketune.launch import forked
from snaketune.launch.budget import Budget, real_cores, settle_budget
from snaketune.launch.placement import Placement
from snaketune.launch.slurm import early_signal, even_spread
from snaketune.pipeline.actions import BASELINE, Action
from snaketune.pipeline.graph import Graph
from snaketune.pipeline.model_cache import has_dropped_weights
from snaketune.pipeline.paths import LENT_TO_CONDA, PLANS, ExperimentPaths
from snaketune.pipeline.records import RunPlan
from snaketune.pipeline.results import read_experiment
from snaketune.pipeline.stages import STAGES, is_forced
from snaketune.planning.adapter import Snakemake, for_rules, with_signature
from snaketune.planning.new_defaults import notices_of_new_defaults
from snaketune.planning.progress import PlannedJob
from snaketune.planning.snakemake_log import keep_off_terminal
from snaketune.planning.study import checked_study
from snaketune.tracking.state import is_logged
from snaketune.versions import require_supported_versions
from snaketune.watchdog import own_descendants

PLAN_VARIABLE = "SNAKETUNE_PLAN"
"""Tells the Snakemake of a cluster job the run's plan, since the config may have been edited while the job queued."""

_STAGE_OF_RULE = {stage.rule or name: name for name, stage in STAGES.items()} | {"download": "download_{what}"}
_STAGE_OF_RULE |= {f"{name}_{BASELINE}": name for name, stage in STAGES.items() if stage.at_baseline}


@contextmanager
def refusing_plainly() -> Iterator[None]:
    """Snakemake would wrap any exception, SystemExit too, in a traceback."""
    try:
        yield
    except UserError as error:
        print(f"snaketune cannot start:\n{error}", file=sys.stderr, flush=True)
        os._exit(2)


class Plan:
    def __init__(self, workflow: Any, config_beside_snakefile: Path) -> None:
        gc.set_threshold(100_000)  # Searching a growing DAG for garbage would be a tenth of planning.
        self._snakemake = Snakemake(workflow)
        self.uses_conda = self._snakemake.uses_conda
        with refusing_plainly():
            if not self.uses_conda:  # Its jobs have packages of their own, which the ranks check.
                require_supported_versions()
            self.experiments, self.selected = self._read_config(config_beside_snakefile)
        self.graph = Graph(self.experiments, self.selected)
        self.must_run, self._ranks_by_size = cache(self._must_run), cache(self._rank_by_size)
        self.names_in_run: set[str] = set()
        """The experiments that have a job to run."""
        own_descendants()
        self.is_quiet = self._snakemake.is_quiet
        if not self._snakemake.is_cluster_job:
            for notice in notices_of_new_defaults(self.selected):
                print(f"{notice}\n", file=sys.stderr, flush=True)
        if not self._snakemake.shows_job_blocks:
            # Only Snakemake knows why a cluster ended a job.
            hides_failures = not (self._snakemake.has_job_limit or self._snakemake.shows_failed_logs)
            keep_off_terminal({*_STAGE_OF_RULE, "all", "default", "export", "suspects"}, hides_failures)
        self._snakemake.limit("sampling", 1)
        if not self._snakemake.has_job_limit:
            if not self._snakemake.cores:
                self._snakemake.use_cores(real_cores())
            _ = self.budget  # Refuse early. With `--jobs` it has to wait until Snakemake has chosen its executor.

    def _read_config(self, beside_snakefile: Path) -> tuple[dict[str, Experiment], dict[str, Experiment]]:
        if self._inherited and (plan := RunPlan.read(self._inherited)):
            return plan.experiments, plan.selected
        defaults = [path for path in (Path("config.yaml"), beside_snakefile) if path.exists()]
        files = self._snakemake.config_files or defaults[:1] or [Path("config.yaml")]
        study = checked_study(files, self._snakemake.overrides)
        return study.widened(), study.selected

    @property
    def _inherited(self) -> Path | None:
        is_given = self._snakemake.is_cluster_job and PLAN_VARIABLE in os.environ
        return Path(os.environ[PLAN_VARIABLE]) if is_given else None

    @cached_property
    def budget(self) -> Budget:
        snakemake, experiments = self._snakemake, self._with_parents
        asked, is_local = snakemake.gpus, snakemake.is_local
        with refusing_plainly():
            if is_local and asked is not None and not (isinstance(asked, int) and asked > 0):
                raise UserError(f"--resources gpu={asked}: give a number from 1 up. To use no GPU, set device: cpu.")
            budget = settle_budget(experiments, asked, snakemake.cores, len(visible_gpus()), is_local)
            on_cuda = [experiment for experiment in experiments.values() if budget.uses_cuda(experiment)]
            if on_cuda and not self.uses_conda:
                require_suitable_torch(visible_gpus())
            for experiment in on_cuda:
                usable_together(visible_gpus(), min(experiment.gpus or 1, budget.gpus))
        if is_local:
            snakemake.limit("gpu", budget.gpus)
            snakemake.limit("gpu_jobs", budget.gpus * budget.jobs_per_card)
        return budget

    @cached_property
    def _with_parents(self) -> dict[str, Experiment]:
        """The selected experiments, and those that they start from."""
        downloads = [self.graph.action("download_model", name) for name in self.selected]
        return {action.name: self.experiments[action.name] for action in self.graph.upstream(*downloads)}

    # What the run is asked for

    def each_experiment(self, path: Callable[[ExperimentPaths], Path]) -> list[Path]:
        return [path(ExperimentPaths(name)) for name in self.selected]

    def exports(self) -> list[Path]:
        whispers = {name: each for name, each in self.selected.items() if each.task == "speech_seq2seq"}
        tuned = [ExperimentPaths(name).point(point).export for name, each in whispers.items() for point in each.points]
        return [*tuned, *(ExperimentPaths(name).baseline.export for name in whispers if self._exports_untouched(name))]

    def _exports_untouched(self, name: str) -> bool:
        """Only as the champion: a poor model's export may fail its check, and that would stop the others."""
        from snaketune.evaluation.champion import choose_champion

        with refusing_plainly():
            champion = choose_champion(read_experiment(name, self.experiments[name], self.graph))
        return champion is not None and champion.point is None

    def suspects(self) -> list[Path]:
        return [ExperimentPaths(name).suspects for name, each in self.selected.items() if each.has_training_clips]

    @cached_property
    def forced(self) -> list[str]:
        """What `-R` names, and the models that are asked for after `clean` has dropped their weights."""
        targets = set(self._snakemake.targets)
        targets |= set(map(str, self.exports())) if "export" in targets else set()
        models = [Path(target).with_name("model") for target in targets if Path(target).name in ("model", "export")]
        models += [parent.folder.published.model for name in self._with_parents if (parent := self.graph.parent(name))]
        return [*self._snakemake.forced, *sorted(str(model) for model in models if has_dropped_weights(model))]

    # Which jobs run

    def inputs(self, stage: str) -> Callable[[Any], list[str]]:
        """A rule's input function, which also tells Snakemake whether the job has to run."""

        def inputs(wildcards: Any) -> list[str]:
            action, snakemake = self._action(stage, wildcards), self._snakemake
            # The receipt is written last, so it stands for all of a job's files, also on a shared file system.
            files = [earlier.receipt for earlier in self.graph.inputs(action)]
            if snakemake.is_cluster_job:
                return list(map(str, files))
            snakemake.ignore_metadata(_STAGE_OF_RULE)
            with refusing_plainly():
                if not self.must_run(action):
                    return snakemake.keep_job(files)
            self.names_in_run |= {action.name} - {""}
            return snakemake.run_job(action.receipt, files)

        return with_signature(inputs)

    def _must_run(self, action: Action) -> bool:
        if any(map(self.must_run, self.graph.inputs(action))) or is_forced(action, self.forced):
            return True
        is_logging = action.stage in ("log_mlflow", "log_experiment")
        return not self.graph.is_current(action) or (is_logging and not is_logged(action.folder.mlflow))

    def job(self, stage: str) -> Callable[[Any], list[str]]:
        """A rule's params function: the arguments from which its step works out its job."""

        def job(wildcards: Any) -> list[str]:
            action = self._action(stage, wildcards)
            address = {"stage": action.stage, "name": action.name, "place": action.place, "part": action.part}
            return [
                str(self.file),
                json.dumps({key: value for key, value in address.items() if value}, separators=(",", ":")),
            ]

        return with_signature(job)

    @cached_property
    def file(self) -> Path:
        if self._inherited:
            return self._inherited
        plan = RunPlan(experiments=self.experiments, selected=self.selected, forced=self.forced)
        file = PLANS / f"{digest_json(plan.as_json())}.json"
        if self._snakemake.needs_commands:
            plan.write(file)
        return file

    def _action(self, stage: str, wildcards: Any) -> Action:
        at = dict(wildcards.items())
        place = "size_{dataset_size}/percent_{percent_sample}/seed_{seed}".format(**at) if "seed" in at else ""
        stage = stage.format(**at)
        if not place and STAGES[stage].at_baseline:
            place = BASELINE
        return self.graph.action(stage, at.get("experiment", ""), place, at.get("part", ""))

    @property
    def only_touches(self) -> bool:
        return self._snakemake.only_touches

    def jobs_to_run(self) -> dict[int, PlannedJob]:
        """By Snakemake's numbers, once it has built the DAG."""
        jobs = [job for job in self._snakemake.jobs_to_run() if job[1] in _STAGE_OF_RULE]
        devices = self.budget.gpus if self.budget.is_local else max(1, sum(gpus for *_, gpus in jobs))
        least = self.budget.has_cuda / self.budget.jobs_per_card
        return {
            number: PlannedJob(self._action(_STAGE_OF_RULE[rule], wildcards), max(gpus, least) / devices)
            for number, rule, wildcards, gpus in jobs
        }

    # How jobs run. No result depends on these.

    @for_rules
    def small_points_first(self, wildcards: Any) -> float:
        """A priority under 1, so that a curve appears early."""
        return 1 / (
            2 + self._ranks_by_size(wildcards.experiment).get(self._action("train", wildcards).trained_point, 0)
        )

    def _rank_by_size(self, name: str) -> dict[Point, int]:
        def amount(point: Point) -> float:
            number = re.match(r"[\d.]+", point.dataset_size)
            return float(point.percent_sample) * (float(number[0]) if number else 1e15)

        return {point: rank for rank, point in enumerate(sorted(self.experiments[name].points, key=amount))}

    @for_rules
    def python(self, wildcards: Any) -> list[str]:
        if self.uses_conda:  # Snakemake clears PYTHONPATH in a conda environment, so the command has to set it.
            return ["env", f"PYTHONPATH={LENT_TO_CONDA.resolve()}", "python"]
        return [sys.executable, *(forked.OPTIONS if self.uses_fork_server else ())]

    @property
    def uses_fork_server(self) -> bool:
        return self.budget.is_local and not self.uses_conda and os.environ.get(forked.ADDRESS_VARIABLE) != "off"

    @for_rules
    def training_gpus(self, wildcards: Any) -> int:
        return self._placement(wildcards, is_training=True).gpus

    @for_rules
    def scoring_gpus(self, wildcards: Any) -> int:
        return self._placement(wildcards, is_training=False).gpus

    @for_rules
    def preparing_threads(self, wildcards: Any) -> int:
        return self.budget.preparing_threads

    @for_rules
    def training_threads(self, wildcards: Any) -> int:
        return self._placement(wildcards, is_training=True).threads

    @for_rules
    def scoring_threads(self, wildcards: Any) -> int:
        return self._placement(wildcards, is_training=False).threads

    @for_rules
    def gpu_jobs(self, wildcards: Any) -> int:
        return int(self._placement(wildcards, is_training=True).shares_cards)

    @for_rules
    def memory_mb(self, wildcards: Any) -> int:
        experiment = self._experiment(wildcards)
        return 1000 * experiment.slurm.memory_gb * self.budget.ranks(experiment)

    @property
    def gpu_resources(self) -> dict[str, Any]:
        """Slurm's are left out where no scheduler can read them, since Snakemake works each out for every job."""
        if not (self._snakemake.has_job_limit or self._snakemake.is_cluster_job):
            return {"gpu_jobs": self.gpu_jobs}
        spread = {"nodes": self.nodes, "tasks": self.tasks, "mpi": self.mpi, "slurm_extra": self.slurm_options}
        cards = {"gpu_model": self.gpu_model, "slurm_partition": self.partition}
        # One task per node, not per GPU: torchrun starts the ranks.
        return spread | cards | {"tasks_per_gpu": 0, "gpu_jobs": self.gpu_jobs}

    @for_rules
    def gpu_model(self, wildcards: Any, **context: Any) -> str | None:
        experiment = self._experiment(wildcards)
        if experiment.device == "cpu":
            return None
        return experiment.slurm.gpu_model or self._snakemake.default_resource("gpu_model", wildcards, **context)

    @for_rules
    def partition(self, wildcards: Any, **context: Any) -> str | None:
        slurm = self._experiment(wildcards).slurm
        return slurm.partition or self._snakemake.default_resource("slurm_partition", wildcards, **context)

    @for_rules
    def nodes(self, wildcards: Any) -> int:
        return self.budget.nodes(self._experiment(wildcards))

    @for_rules
    def tasks(self, wildcards: Any) -> int | None:
        return nodes if (nodes := self.nodes(wildcards)) > 1 else None

    @for_rules
    def mpi(self, wildcards: Any) -> str | None:
        """Only with this resource does the Slurm executor leave it to the job to start its tasks."""
        return "srun" if self.tasks(wildcards) else None

    @for_rules
    def minutes(self, wildcards: Any) -> int:
        return self._experiment(wildcards).slurm.minutes

    @for_rules
    def slurm_options(self, wildcards: Any, **context: Any) -> str | None:
        """A rule's `slurm_extra` replaces the profile's, so that is repeated here: last, where its `--signal` wins."""
        if self.budget.is_local:
            return None
        options = [early_signal(self.minutes(wildcards))] if context["rulename"] == "train" else []
        if (nodes := self.nodes(wildcards)) > 1:
            options.append(even_spread(self.training_gpus(wildcards) // nodes, self.gpu_model(wildcards, **context)))
        options.append(self._snakemake.default_resource("slurm_extra", wildcards, **context))
        return " ".join(filter(None, options)) or None

    @for_rules
    def training_runtime(self, wildcards: Any, threads: int, resources: Any) -> str:
        placement = self._placement(wildcards, is_training=True)
        is_last = placement.shares_cards and self._action("train", wildcards) == self._last_training
        return placement.runtime(resources.gpu, threads, is_last).model_dump_json(exclude_defaults=True)

    @for_rules
    def scoring_runtime(self, wildcards: Any, threads: int, resources: Any) -> str:
        runtime = self._placement(wildcards, is_training=False).runtime(resources.gpu, threads)
        return runtime.model_dump_json(exclude_defaults=True)

    @cached_property
    def _last_training(self) -> Action | None:
        """The one that starts when no other is left to wait."""
        trainings = [action for name in self.selected for action in self.graph.at_points("train", name)]
        return max(
            filter(self.must_run, trainings),
            key=lambda action: self._ranks_by_size(action.name).get(action.trained_point, 0),
            default=None,
        )

    def _placement(self, wildcards: Any, is_training: bool) -> Placement:
        return Placement(self.budget, wildcards.experiment, self._experiment(wildcards), is_training)

    def _experiment(self, wildcards: Any) -> Experiment:
        return self.experiments[wildcards.experiment]
