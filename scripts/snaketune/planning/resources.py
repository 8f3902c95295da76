"""What each job asks of the machine, and which goes first. No result depends on any of it."""

from bisect import bisect_left
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

from snaketune.config.experiment import Experiment
from snaketune.config.sweep import SECONDS, Point, batches_of, number_of, unit_of
from snaketune.hardware.gpus import usable_together, visible_gpus
from snaketune.hardware.torch_builds import require_suitable_torch
from snaketune.launch.budget import Budget, real_cores, settle_budget
from snaketune.launch.placement import Placement
from snaketune.launch.slurm import early_signal, even_spread
from snaketune.planning.adapter import Snakemake, for_rules
from snaketune.planning.rule_names import RuleNames
from snaketune.utils.errors import UserError, refusing_plainly
from snaketune.workflow.graph import Graph
from snaketune.workflow.job import Job
from snaketune.workflow.paths import point_of, pool_part
from snaketune.workflow.runtime import Runtime

_TRAINING = ("train", "self_label")
_ROWS_PER_UNIT = {"": 1, "tokens": 1 / 100} | {unit: seconds / 5 for unit, seconds in SECONDS.items()}
"""Rough, and only to order sizes that are given in different units."""


class Resources:
    def __init__(self, snakemake: Snakemake, graph: Graph, must_run: Callable[[Job], bool], names: RuleNames) -> None:
        self._declared = names.declared
        self._snakemake, self._graph, self._must_run = snakemake, graph, must_run
        self._experiments = {name: graph.experiments[name] for name in graph.selected_and_parents}
        self._amounts = cache(self._sorted_amounts)

    def settle(self) -> None:
        snakemake = self._snakemake
        snakemake.limit("in_order", 1)
        if not snakemake.has_job_limit:
            if snakemake.cores is None:
                snakemake.start_again_with_cores(real_cores())
            _ = self.budget  # Refuse early. With `--jobs` it has to wait until Snakemake has chosen its executor.

    @cached_property
    def budget(self) -> Budget:
        snakemake, experiments = self._snakemake, self._experiments
        asked, is_local = snakemake.gpus, snakemake.is_local
        with refusing_plainly():
            if is_local and asked is not None and not (isinstance(asked, int) and asked > 0):
                raise UserError(f"--resources gpu={asked}: give a number from 1 up. To use no GPU, set device: cpu.")
            budget = settle_budget(experiments, asked, snakemake.cores, len(visible_gpus()), is_local)
            on_cuda = [experiment for experiment in experiments.values() if budget.uses_cuda(experiment)]
            if on_cuda and not snakemake.uses_conda:
                require_suitable_torch(visible_gpus())
            for experiment in on_cuda:
                usable_together(visible_gpus(), min(experiment.gpus or 1, budget.gpus))
        if is_local:
            snakemake.limit("gpu", budget.gpus)
            snakemake.limit("gpu_jobs", budget.gpus * budget.jobs_per_card)
        return budget

    @for_rules
    def small_points_first(self, wildcards: Any) -> float:
        """Gives a priority under 1, so that a curve appears early."""
        amount = _rows_in(wildcards.dataset_size) * float(wildcards.percent_sample)
        return 1 / (2 + self._rank(wildcards.experiment, amount))

    @for_rules
    def small_pools_first(self, wildcards: Any) -> float:
        """Held-out rows go first, since every training needs them."""
        return 1 / (2 + self._rank(wildcards.experiment, 100 * _rows_in(size))) if (size := _size_of(wildcards)) else 1

    @for_rules
    def pools_in_order(self, wildcards: Any) -> int:
        return int(bool(_size_of(wildcards)) and len(self._experiment(wildcards).dataset_size) > 1)

    def _rank(self, name: str, amount: float) -> int:
        return bisect_left(self._amounts(name), amount)

    def _sorted_amounts(self, name: str) -> list[float]:
        return sorted(map(_amount_of, self._graph.experiments[name].points))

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
    def gpu_jobs(self, wildcards: Any, rulename: str) -> int:
        """A last training that will take all cards asks for every place, so it starts when the others have ended."""
        placement = self._placement(wildcards, is_training=True)
        if self._declared.get(rulename) == "train" and placement.gains_from_all_cards:
            point = point_of(wildcards.dataset_size, wildcards.percent_sample, wildcards.seed)
            if [(job.name, job.point) for job in self._trainings[-1:]] == [(wildcards.experiment, point)]:
                return self.budget.gpus * self.budget.jobs_per_card
        return int(placement.shares_cards)

    @for_rules
    def memory_mb(self, wildcards: Any) -> int:
        experiment = self._experiment(wildcards)
        return 1000 * experiment.slurm.memory_gb * self.budget.ranks(experiment)

    def of_gpu_job(self, gpus: Any) -> dict[str, Any]:
        """Slurm's are left out where no scheduler can read them, since Snakemake works each out for every job."""
        common = {"gpu": gpus, "gpu_jobs": self.gpu_jobs, "mem_mb": self.memory_mb}
        if not (self._snakemake.has_job_limit or self._snakemake.is_cluster_job):
            return common
        spread = {"nodes": self.nodes, "tasks": self.tasks, "mpi": self.mpi, "slurm_extra": self.slurm_options}
        cards = {"gpu_model": self.gpu_model, "slurm_partition": self.partition}
        # One task per node, not per GPU: torchrun starts the ranks.
        return common | spread | cards | {"runtime": self.minutes, "tasks_per_gpu": 0}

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
        options = (
            [early_signal(self.minutes(wildcards))] if self._declared.get(context["rulename"]) in _TRAINING else []
        )
        if (nodes := self.nodes(wildcards)) > 1:
            options.append(even_spread(self.training_gpus(wildcards) // nodes, self.gpu_model(wildcards, **context)))
        options.append(self._snakemake.default_resource("slurm_extra", wildcards, **context))
        return " ".join(filter(None, options)) or None

    def runtime(self, job: Job, gpus: int, threads: int) -> Runtime:
        placement = Placement(self.budget, job.name, job.experiment, is_training=job.stage in _TRAINING)
        is_set = job.rule.name in map(self._declared.get, self._snakemake.rules_with_set_gpus)
        is_last = placement.shares_cards and self._trainings[-1:] == [job]
        is_alone = is_last and (len(self._trainings) == 1 or placement.gains_from_all_cards)
        return placement.runtime(gpus, threads, is_set, is_alone)

    @cached_property
    def _trainings(self) -> list[Job]:
        """Those that have to run, in the order in which they start."""
        trainings = [job for name in self._graph.selected for job in self._graph.at_points("train", name)]
        return sorted(
            filter(self._must_run, trainings), key=lambda job: self._rank(job.name, _amount_of(job.trained_point))
        )

    def _placement(self, wildcards: Any, is_training: bool) -> Placement:
        return Placement(self.budget, wildcards.experiment, self._experiment(wildcards), is_training)

    def _experiment(self, wildcards: Any) -> Experiment:
        return self._graph.experiments[wildcards.experiment]


def _size_of(wildcards: Any) -> str:
    return wildcards.part.removeprefix(pool_part("")) if wildcards.part.startswith(pool_part("")) else ""


def _rows_in(size: str) -> float:
    if size == "all" or batches_of(size):
        return 1e15
    return float(number_of(size)) * _ROWS_PER_UNIT[unit_of(size)]


def _amount_of(point: Point) -> float:
    return _rows_in(point.dataset_size) * float(point.percent)
