"""Running a model over held-out examples: each once, on one rank, whatever their number."""

import math
import time
from functools import partial
from typing import Any

import numpy as np
import torch

from snaketune.config.train import Decoding
from snaketune.tasks.examples import Examples
from snaketune.training.batching import Batcher, fits
from snaketune.training.distributed.cuda import allow_tf32
from snaketune.training.distributed.strategy import Strategy, computing_in
from snaketune.utils.console import log

_SECONDS_BETWEEN_MESSAGES = 30
_CHECKED_EXAMPLES = 64
# Below either, the check would cost what it saves.
_FEWEST_EXAMPLES_FOR_TF32, _LEAST_FLOPS_FOR_TF32 = 4 * _CHECKED_EXAMPLES, 1e14
_LOSS_TOLERANCE = 1e-4


def score_examples(
    strategy: Strategy, examples: Examples, batcher: Batcher, decoding: Decoding, force_targets: bool = False
) -> list[dict[str, Any]]:
    """Gives the records of all ranks, which are incomplete if a rank was asked to stop."""
    task, ranks = strategy.task, strategy.ranks
    # By content, so that the order of the file changes no batch and no rounding.
    order = np.lexsort((examples.start, examples.store.column("digest")[examples.row], examples.length))
    share = batcher.share(examples.batch(order), training=False)
    records: list[dict[str, Any]] = []
    waiting, last_message = batcher.micro_batches(share, training=False), time.monotonic()
    score = task.score_forced if force_targets else partial(task.score, decoding=decoding)
    task.eval()
    with torch.no_grad(), computing_in(strategy, decoding.precision), strategy.scoring():
        while waiting and not ranks.asked_to_stop:
            if fits(lambda: records.extend(score(waiting[0]))):
                del waiting[0]
            else:
                batcher.shrink(waiting[:1], training=False)
                waiting[:] = [part for batch in waiting for part in batcher.micro_batches(batch, training=False)]
            if ranks.is_main and time.monotonic() - last_message > _SECONDS_BETWEEN_MESSAGES:
                log.debug("scored %.0f%% of %s examples", 100 * len(records) / len(share), f"{len(examples):,}")
                last_message = time.monotonic()
    return ranks.gather(records)


def use_tf32_if_scores_hold(strategy: Strategy, examples: Examples, batcher: Batcher, decoding: Decoding) -> bool:
    """Switches on TF32's faster, 10-bit products if a sample's answers and loss hold with them. All ranks call this."""
    task, ranks = strategy.task, strategy.ranks
    if ranks.device.type != "cuda" or len(examples) < _FEWEST_EXAMPLES_FOR_TF32:
        return False
    sample = examples.batch(
        np.argsort(examples.store.column("digest")[examples.row], kind="stable")[:_CHECKED_EXAMPLES]
    )
    weights = sum(weight.numel() for weight in task.parameters())
    flops = 2 * weights * float(task.positions(sample, training=False).mean()) * len(examples)
    [one_lacks_tf32] = ranks.any(torch.cuda.get_device_capability(ranks.device) < (8, 0))
    if flops < _LEAST_FLOPS_FOR_TF32 or one_lacks_tf32:
        return False
    exact = score_examples(strategy, sample, batcher, decoding)
    allow_tf32(True)
    holds = _are_the_same(score_examples(strategy, sample, batcher, decoding), exact)
    allow_tf32(holds)
    return holds


def _are_the_same(found: list[dict[str, Any]], exact: list[dict[str, Any]]) -> bool:
    def answers(records: list[dict[str, Any]]) -> list[str]:
        return sorted(str([value for value in each.values() if isinstance(value, str | int)]) for each in records)

    found_loss, exact_loss = (math.fsum(record["loss"] for record in records) for records in (found, exact))
    return answers(found) == answers(exact) and math.isclose(found_loss, exact_loss, rel_tol=_LOSS_TOLERANCE)
