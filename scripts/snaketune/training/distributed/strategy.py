"""Loading a task onto the ranks' devices: whole on each, or sharded by `sharding.py`."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import torch

from snaketune.config.train import Precision
from snaketune.tasks.base import Task
from snaketune.tasks.examples import Examples
from snaketune.tasks.inputs import Inputs
from snaketune.training import memory
from snaketune.training.distributed.cuda import allow_tf32
from snaketune.training.distributed.ranks import Ranks
from snaketune.utils.rng import keyed_bits
from snaketune.utils.weight_files import stored_bytes

if TYPE_CHECKING:
    from snaketune.training.distributed.sharding import Sharded

Strategy: TypeAlias = "Replicated | Sharded"

_LARGE_CHECKPOINT_BYTES = 4 << 30


class Replicated:
    """Each rank holds the whole model, and is asked nothing between two exchanges of gradients.

    Unlike under DDP, it may have no micro-batch, skip layers (LayerDrop), or redo a step that ran out of memory.
    """

    is_sharded = False

    def __init__(self, task: Task, ranks: Ranks, working_bytes: int) -> None:
        self.task, self.ranks = task, ranks
        self.working_bytes = working_bytes
        """What a pass takes on the device besides its activations."""
        task.move_to(ranks.device)
        if ranks.device.type == "cpu":
            # Otherwise each micro-batch fills a table as large as the vocabulary with zeros, to add a few rows.
            for table in task.model.modules():
                if isinstance(table, torch.nn.Embedding):
                    table.sparse = True

    def passes(self, micro_batches: int) -> int:
        """Gives how many forward and backward passes this rank makes in a step."""
        return micro_batches

    def seed(self, seed: int, step: int, index: int) -> None:
        # torch.manual_seed takes as long as a small step, for it notes a stack trace for each kind of device.
        key = int(keyed_bits(seed, step, self.ranks.rank, index)[0])
        torch.default_generator.manual_seed(key)
        if self.ranks.device.type == "cuda":
            torch.cuda.manual_seed(key)

    def forward(self, inputs: Inputs) -> tuple[torch.Tensor, torch.Tensor]:
        return self.task(inputs)

    def end_passes(self) -> None:
        """Is called before the optimizer changes the weights."""

    def scoring(self) -> AbstractContextManager[Any]:
        """All ranks enter this together, and each may then run the model as it likes, without gradients."""
        return nullcontext()

    def gather_on_main(self) -> None:
        """Gives the main rank a plain model to save. All ranks call this, and none runs the model afterwards."""


def parallelize(
    load: Callable[[], Task],
    weights: Path | None,
    ranks: Ranks,
    shard: Literal["auto"] | bool,
    precision: Precision,
    activation_bytes: Callable[[Task], float] = lambda _: 0,
) -> Strategy:
    """All ranks decide alike, by the device with the least room."""
    if ranks.device.type == "cpu":
        memory.keep_freed_memory()
    free = ranks.all_min(memory.free_bytes(ranks))
    # A rank holds the whole model on the host until it is on the device.
    with ranks.in_turns(stored_bytes(weights) > _LARGE_CHECKPOINT_BYTES):
        task = load()
        if ranks.world_size == 1 or not (should_shard(task, ranks, precision, free) if shard == "auto" else shard):
            replicated = memory.replicated(task, precision)
            memory.require_share(ranks, replicated, activation_bytes(task))
            memory.require_room(task, ranks, replicated, free, is_sharded=False)
            return Replicated(task, ranks, replicated.working)
        from snaketune.training.distributed.sharding import Sharded

        sharded = memory.sharded(task, ranks.world_size)
        memory.require_room(task, ranks, sharded, free, is_sharded=True)
        strategy = Sharded(task, ranks, precision, sharded.working)
    strategy.start()
    return strategy


def should_shard(task: Task, ranks: Ranks, precision: Precision, free: int) -> bool:
    replicated = memory.replicated(task, precision)
    return not replicated.leaves_room(free) and memory.sharded(task, ranks.world_size).total < replicated.total


def computing_in(strategy: Strategy, precision: Precision) -> AbstractContextManager[Any]:
    return strategy.task.without_autocast() if precision == "fp32" else strategy.ranks.autocast(precision)


def detect_language(strategy: Strategy, held_out: Examples) -> None:
    with strategy.scoring(), strategy.task.without_autocast():
        strategy.task.detect_language(held_out)


def try_prompts(strategy: Strategy, prompts: list[str], precision: Precision) -> list[dict[str, Any]]:
    """All ranks call this, and the main one gets the answers."""
    if not prompts:
        return []
    with torch.no_grad(), computing_in(strategy, precision), strategy.scoring():
        return strategy.task.eval().try_prompts(prompts) if strategy.ranks.is_main else []


def check_fast_path(strategy: Strategy, examples: Examples, precision: Precision) -> None:
    """The ranks deal a step among themselves by its lengths on that path, so all use it or none does."""
    task = strategy.task
    allow_tf32(False)
    with strategy.scoring(), task.without_autocast():
        task.check_fast_path(examples)
    task.uses_fast_path = not strategy.ranks.any(not task.uses_fast_path)[0]
    allow_tf32(precision != "fp32")  # Whoever asks for fp32 means all of its digits.
