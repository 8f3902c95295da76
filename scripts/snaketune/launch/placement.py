"""What a training or scoring job asks of Snakemake, and what its step is told of the machine."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from snaketune.config.experiment import Experiment
from snaketune.hardware.gpus import visible_gpus
from snaketune.launch.budget import MOST_OF_A_SMALL_JOB, Budget, first_share
from snaketune.utils.files import read_json_if_whole
from snaketune.utils.weight_files import stored_bytes
from snaketune.workflow.paths import ExperimentPaths
from snaketune.workflow.runtime import CardBudget, Runtime


@dataclass(frozen=True)
class Placement:
    budget: Budget
    name: str
    experiment: Experiment
    is_training: bool

    @property
    def shares_cards(self) -> bool:
        """If so, leases keep the jobs within the budget, and Snakemake only limits how many run."""
        return self.budget.uses_cuda(self.experiment) and not self._is_on_ray_cluster

    @property
    def gpus(self) -> int:
        """Gives Snakemake's resource. Of jobs that share cards, only large trainings count, so they start in order."""
        budget, experiment = self.budget, self.experiment
        if self.shares_cards:
            ranks = self._given_ranks or 1
            return ranks if self.is_training and (ranks > 1 or self._first_share > 0.5) else 0
        if not budget.is_local and experiment.device == "cpu":
            return 0
        return self._on_a_node * budget.nodes(experiment)

    @property
    def threads(self) -> int:
        if not self.shares_cards:
            return self.budget.threads(self.experiment, self._on_a_node)
        searches = not self.is_training and self.experiment.evaluate.language_model
        ranks = self._given_ranks or 1
        return self.budget.threads(self.experiment, ranks) if self.gpus or searches else ranks

    @property
    def gains_from_all_cards(self) -> bool:
        """As far as its checkpoint tells."""
        is_free = self.shares_cards and not self._given_ranks and self.budget.gpus > 1
        return is_free and self._first_share > MOST_OF_A_SMALL_JOB

    def runtime(self, gpus: int, threads: int, is_set: bool = False, is_alone: bool = False) -> Runtime:
        """`gpus` is the resource as Snakemake has it. The user may have set it, or a module's rule changed it."""
        budget, experiment = self.budget, self.experiment
        nodes = budget.nodes(experiment)
        by_user = gpus if (is_set or gpus != self.gpus) and not self._is_on_ray_cluster else 0
        on_a_node = budget.ranks(experiment) if self.is_training else budget.scoring_gpus(experiment)
        runtime = Runtime(device=self._device, ranks=by_user or on_a_node * nodes, nodes=nodes, threads=threads)
        if self.is_training:
            runtime = runtime.model_copy(update=experiment.model_dump(include={"launcher", "ray_address"}))
        if not self.shares_cards:
            return runtime
        given, whole_cards = by_user or self._given_ranks, sum(not gpu.is_mig for gpu in visible_gpus())
        most = given or max(1, min(budget.gpus, whole_cards))
        card_budget = CardBudget(
            cards=budget.gpus,
            jobs_per_card=budget.jobs_per_card,
            ranks="given" if given or most == 1 else "all_if_large" if is_alone else "fewest",
        )
        return runtime.model_copy(update={"ranks": most, "budget": card_budget})

    @property
    def _device(self) -> Literal["auto", "cuda", "cpu"]:
        """What was planned for CUDA runs there or stops: hours on a CPU would hide a broken machine."""
        device = self.experiment.device
        if self.shares_cards or (device == "auto" and not self.budget.is_local):
            return "cuda"
        # The GPUs that it insists on are the Ray cluster's, and scoring does not run there.
        return "auto" if device == "cuda" and self.experiment.ray_address and not self.is_training else device

    @property
    def _is_on_ray_cluster(self) -> bool:
        return self.is_training and bool(self.experiment.ray_address)

    @property
    def _on_a_node(self) -> int:
        return (self.budget.training_gpus if self.is_training else self.budget.scoring_gpus)(self.experiment)

    @property
    def _given_ranks(self) -> int | None:
        """It is None where the model's size decides."""
        experiment = self.experiment
        is_given = experiment.gpus or experiment.launcher == "ray" or experiment.train.shard is True
        return self._on_a_node if is_given else None

    @property
    def _first_share(self) -> float:
        """Snakemake asks again when the job is ready, and by then the checkpoint is there."""
        folder = read_json_if_whole(ExperimentPaths(self.name).download("model")).get("folder")
        return first_share(stored_bytes(Path(folder)) if folder and Path(folder).is_dir() else 0, visible_gpus())
