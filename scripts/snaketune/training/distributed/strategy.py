"""Loading a task onto the ranks' devices: whole on each, or sharded."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import torch

from snaketune.config.train import Precision
from snaketune.tasks.base import Task
from snaketune.tasks.examples import Examples
from snaketune.training import memory
from snaketune.training.distributed.cuda import allow_tf32
from snaketune.training.distributed.ranks import Ranks
from snaketune.training.distributed.replication import Replicated
from snaketune.utils.weight_files import stored_bytes

if TYPE_CHECKING:
    from snaketune.training.distributed.sharding import Sharded

Strategy: TypeAlias = "Replicated | Sharded"

_LARGE_CHECKPOINT_BYTES = 4 << 30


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
