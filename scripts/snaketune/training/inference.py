"""Running a model over held-out examples: each once, on one rank, whatever their number."""

import time
from functools import partial
from typing import Any

import numpy as np
import torch

from snaketune.config.train import Decoding
from snaketune.tasks.examples import Examples
from snaketune.training.batching import Batcher, fits
from snaketune.training.distributed.strategy import Strategy, computing_in
from snaketune.utils.console import log

_SECONDS_BETWEEN_MESSAGES = 30


def score_examples(
    strategy: Strategy, examples: Examples, batcher: Batcher, decoding: Decoding, force_targets: bool = False
) -> list[dict[str, Any]]:
    """The records of all ranks; incomplete if a rank was asked to stop."""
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
