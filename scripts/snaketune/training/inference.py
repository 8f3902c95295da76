"""Running a model over held-out examples: each once, on one rank, whatever their number."""

import time
from typing import Any

import numpy as np
import torch

from snaketune.config.train import Decoding
from snaketune.console import log
from snaketune.tasks.base import Task
from snaketune.tasks.examples import Batch, Examples
from snaketune.training.batching import Batcher
from snaketune.training.ranks import Ranks

_SECONDS_BETWEEN_MESSAGES = 30


def score_examples(
    task: Task, examples: Examples, ranks: Ranks, batcher: Batcher, decoding: Decoding
) -> list[dict[str, Any]]:
    """The records of all ranks; incomplete if a rank was asked to stop."""
    # By content, so that the order of the file changes no batch and no rounding.
    order = np.lexsort((examples.start, examples.store.column("digest")[examples.row], examples.length))
    share = batcher.share(examples.batch(order))

    def score(micro_batches: list[Batch]) -> list[dict[str, Any]]:
        records: list[dict[str, Any]] = []
        last_message = time.monotonic()
        for micro_batch in micro_batches:
            if ranks.asked_to_stop:
                break
            records += task.score(micro_batch, decoding)
            if ranks.is_first and time.monotonic() - last_message > _SECONDS_BETWEEN_MESSAGES:
                log.info("scored %.0f%% of %s examples", 100 * len(records) / len(share), f"{len(examples):,}")
                last_message = time.monotonic()
        return records

    task.model.eval()
    with torch.no_grad(), ranks.autocast(decoding.precision):
        return ranks.gather(batcher.run(share, score))
