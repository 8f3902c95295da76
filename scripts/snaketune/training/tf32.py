"""Scoring with TF32's matrix products, which round their inputs to 10 bits and are several times as fast as fp32's."""

import math
from typing import Any

import numpy as np
import torch

from snaketune.config.train import Decoding
from snaketune.tasks.examples import Examples
from snaketune.training.batching import Batcher
from snaketune.training.distributed.cuda import allow_tf32
from snaketune.training.distributed.strategy import Strategy
from snaketune.training.inference import score_examples

_CHECKED_EXAMPLES = 64
_FEWEST_EXAMPLES, _LEAST_FLOPS = 4 * _CHECKED_EXAMPLES, 1e14  # Below either, the check would cost what it saves.
_LOSS_TOLERANCE = 1e-4


def use_tf32_if_scores_hold(strategy: Strategy, examples: Examples, batcher: Batcher, decoding: Decoding) -> bool:
    """Switches TF32 on if a sample gives the same answers and the same loss with it. All ranks call this."""
    task, ranks = strategy.task, strategy.ranks
    if ranks.device.type != "cuda" or len(examples) < _FEWEST_EXAMPLES:
        return False
    sample = examples.batch(
        np.argsort(examples.store.column("digest")[examples.row], kind="stable")[:_CHECKED_EXAMPLES]
    )
    weights = sum(weight.numel() for weight in task.parameters())
    flops = 2 * weights * float(task.positions(sample, training=False).mean()) * len(examples)
    [one_lacks_tf32] = ranks.any(torch.cuda.get_device_capability(ranks.device) < (8, 0))
    if flops < _LEAST_FLOPS or one_lacks_tf32:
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
