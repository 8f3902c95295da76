"""What a job that runs a model is told of the machine."""

from typing import Any, Literal, Self

from snaketune.config.base import Settings
from snaketune.config.experiment import Experiment
from snaketune.config.train import PerformanceSettings
from snaketune.workflow.params import part_of


class CardBudget(Settings):
    """The GPUs of a local run, which its jobs share."""

    cards: int
    jobs_per_card: int
    ranks: Literal["given", "fewest", "all_if_large"] = "given"
    """Unless they are given, `Runtime.ranks` is the most that the job may take."""


class Runtime(Settings):
    """How a training or scoring job runs. No result depends on it."""

    ranks: int = 1
    """On all nodes together."""
    nodes: int = 1
    threads: int = 1
    device: Literal["auto", "cuda", "cpu"] = "auto"
    budget: CardBudget | None = None
    """Without one, each rank has a card to itself."""
    card_share: float = 1
    """Of its card's memory, how much a rank may take."""
    may_record_graphs: bool = True
    launcher: Literal["torchrun", "ray"] = "torchrun"
    ray_address: str | None = None
    performance: PerformanceSettings = PerformanceSettings()
    prompts: list[str] = []
    trial: str = ""
    """The listed values that this training tries, in words."""
    forced: bool = False
    """Asked for by `-R` or `-F`: work that is already done is done again."""
    cached_only: bool = False
    """Work that is not in the cache is an error."""
    is_timing: bool = False
    """For an estimate: a few steps, and a few of the held-out rows."""
    settings: dict[str, Any] = {}
    """The experiment as resolved, for `run.json`."""

    def for_experiment(self, experiment: Experiment, forced: bool = False) -> Self:
        """The command gives the share of the machine, and the config the rest."""
        return self.model_copy(
            update={
                "performance": part_of(experiment.train, PerformanceSettings),
                "prompts": experiment.evaluate.prompts,
                "forced": forced,
                "settings": experiment.model_dump(mode="json"),
            }
        )
