"""How the GPUs and cores of a run are divided. A job's share follows from its model and batch alone."""

import math
import os
from dataclasses import dataclass

import psutil

from snaketune.config.experiment import Experiment
from snaketune.hardware.gpus import Gpu, selected_gpus
from snaketune.hardware.torch_builds import mismatch
from snaketune.utils.errors import UserError
from snaketune.workflow.runtime import Runtime

_CORES_PER_GPU = 4
_MOST_JOBS_PER_CARD = 8
_HOST_BYTES_PER_JOB = 4 << 30  # A process that has started CUDA holds about half of this before it has a model.
_PARTS = 8  # Shares are eighths of a card.
_LEAST_BYTES = 2 << 30  # CUDA itself takes one of them.
_BYTES_PER_STORED_BYTE = 6
MOST_OF_A_SMALL_JOB = 0.25  # Up to this, a second card would cost more in exchanges than it gains.


@dataclass(frozen=True)
class Budget:
    gpus: int
    """Without CUDA: ranks on the CPU."""
    cores: int
    """Snakemake's `--cores`, which may be more than the real ones."""
    is_local: bool
    """False when a scheduler places the jobs."""
    has_cuda: bool = False
    notices: tuple[str, ...] = ()

    def nodes(self, experiment: Experiment) -> int:
        return 1 if self.is_local else experiment.nodes

    def ranks(self, experiment: Experiment) -> int:
        """Gives the most that a job takes on each node."""
        takes_all = self.is_local and not experiment.ray_address and experiment.launcher != "ray"
        return experiment.gpus or (self.gpus if takes_all else 1)

    def training_gpus(self, experiment: Experiment) -> int:
        """Gives what a training takes from the budget."""
        return 0 if experiment.ray_address else self.ranks(experiment)

    def scoring_gpus(self, experiment: Experiment) -> int:
        """Scoring is never sent to Ray, whose workers may outnumber the GPUs here."""
        return min(self.ranks(experiment), self.gpus) if self.is_local else self.ranks(experiment)

    def uses_cuda(self, experiment: Experiment) -> bool:
        return self.has_cuda and experiment.device != "cpu"

    @property
    def jobs_per_card(self) -> int:
        """A small job keeps one core busy, and its card hardly at all."""
        by_memory = psutil.virtual_memory().total // _HOST_BYTES_PER_JOB
        jobs = min(self.cores * 3 // 4, 2 * real_cores(), by_memory)
        return max(1, min(_MOST_JOBS_PER_CARD, jobs // self.gpus))

    def threads(self, experiment: Experiment, ranks: int) -> int:
        """Counts those of all of a job's ranks on one node."""
        if not self.is_local:
            return _CORES_PER_GPU * max(1, ranks)
        per_rank = self._cores_to_feed_a_gpu if self.uses_cuda(experiment) else self._share_of_real_cores
        return max(1, per_rank * ranks)

    @property
    def preparing_threads(self) -> int:
        if not self.is_local:
            return _CORES_PER_GPU
        # Few enough that a training can start beside this job and a download.
        spare = self.cores - self._cores_to_feed_a_gpu * self.gpus - 1 if self.has_cuda else self.cores
        return max(1, min(spare, self._share_of_real_cores))

    @property
    def _share_of_real_cores(self) -> int:
        return min(self.cores, real_cores()) // self.gpus

    @property
    def _cores_to_feed_a_gpu(self) -> int:
        """A quarter of the cores is left over. A training that took all would wait for every small job to end."""
        return max(1, min(_CORES_PER_GPU, self._share_of_real_cores, self.cores * 3 // 4 // self.gpus))


def real_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def settle_budget(
    experiments: dict[str, Experiment], asked: int | None, cores: int | None, visible: int, is_local: bool
) -> Budget:
    cores = cores or real_cores()
    if not is_local:
        return Budget(asked or 1, cores, is_local)
    here = {name: experiment for name, experiment in experiments.items() if not experiment.ray_address}
    gpus, notices = asked or visible or 1, []
    if not visible:
        gpus = asked or max([1, *(experiment.gpus or 1 for experiment in here.values())])
        for name, experiment in here.items():
            if experiment.device == "cuda":
                raise UserError(f"experiments.{name}.device is cuda, but no CUDA device is visible.")
        if any(experiment.device == "auto" for experiment in here.values()):
            ranks = f"{gpus} ranks" if gpus > 1 else "one rank"
            notices.append(f"No CUDA device is visible: training runs on the CPU, as {ranks} (gloo), and is slow.")
            notices += filter(None, [mismatch(selected_gpus())])
    elif gpus > visible:
        notices.append(f"--resources gpu={gpus} is more than the {visible} visible; using {visible}.")
        gpus = visible
    for name, experiment in here.items():
        if experiment.nodes > 1:
            notices.append(f"experiments.{name}.nodes is for Slurm. Without it, this one machine does the work.")
        if (experiment.gpus or 0) > gpus:
            raise UserError(
                f"experiments.{name}.gpus is {experiment.gpus}, but the budget is {gpus}. "
                "Lower it, or raise --resources gpu=N."
            )
    return Budget(gpus, cores, is_local, bool(visible), tuple(notices))


def first_share(stored_bytes: int, gpus: list[Gpu]) -> float:
    """Gives the share to start with, by the checkpoint's size. The rank works out the true one once it has loaded."""
    # A slice is a share already, and nvidia-smi gives its card's size.
    if any(gpu.is_mig or gpu.is_exclusive for gpu in gpus):
        return 1
    return _rounded((_LEAST_BYTES + _BYTES_PER_STORED_BYTE * stored_bytes) / min(gpu.memory_bytes for gpu in gpus))


def with_room(asked: Runtime, cards: float) -> Runtime:
    """Gives the runtime of a job that needs so many cards' memory on one rank."""
    if not (budget := asked.budget):
        return asked
    is_large = cards > MOST_OF_A_SMALL_JOB
    takes_all = budget.ranks == "given" or cards > 1 or (budget.ranks == "all_if_large" and is_large)
    ranks = asked.ranks if takes_all else 1
    # Ranks that share cards with other jobs would wait for each other's turn at every exchange.
    return asked.model_copy(update={"ranks": ranks, "card_share": _rounded(cards) if ranks == 1 else 1})


def _rounded(share: float) -> float:
    return min(1, math.ceil(share * _PARTS) / _PARTS)
