"""How many cards a job takes, and how much of each. It follows from the model and the batch, never from other jobs."""

import math

from snaketune.hardware.gpus import Gpu
from snaketune.workflow.runtime import Runtime

_PARTS = 8  # Shares are eighths of a card.
_LEAST_BYTES = 2 << 30  # CUDA itself takes one of them.
_BYTES_PER_STORED_BYTE = 6
_MOST_OF_A_SMALL_JOB = 0.25  # Up to this, a second card would cost more in exchanges than it gains.


def first_guess(stored_bytes: int, gpus: list[Gpu]) -> float:
    """Gives the share to start with, by the checkpoint's size. The rank works out the true one once it has loaded."""
    if any(gpu.is_mig for gpu in gpus):  # A slice is a share already, and nvidia-smi gives its card's size.
        return 1
    return _rounded((_LEAST_BYTES + _BYTES_PER_STORED_BYTE * stored_bytes) / min(gpu.memory_bytes for gpu in gpus))


def is_large(share: float) -> bool:
    return share > _MOST_OF_A_SMALL_JOB


def with_room(asked: Runtime, cards: float) -> Runtime:
    """Gives the runtime of a job that needs so many cards' memory on one rank."""
    if not (budget := asked.budget):
        return asked
    takes_all = budget.ranks == "given" or cards > 1 or (budget.ranks == "all_if_large" and is_large(cards))
    ranks = asked.ranks if takes_all else 1
    # Ranks that share cards with other jobs would wait for each other's turn at every exchange.
    return asked.model_copy(update={"ranks": ranks, "card_share": _rounded(cards) if ranks == 1 else 1})


def _rounded(share: float) -> float:
    return min(1, math.ceil(share * _PARTS) / _PARTS)
