"""What a step asks of its ranks. Importing this costs no torch."""

from collections.abc import Sized
from contextlib import suppress
from pathlib import Path
from typing import ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from snaketune.config.base import SPEECH, Settings
from snaketune.utils.files import atomically
from snaketune.workflow.params import EvaluateParams, TrainParams
from snaketune.workflow.runtime import Runtime

RANK_PATIENCE_SECONDS = 24 * 3600
"""How long a rank waits for one that scores a long recording or writes a checkpoint. The launcher notices dead ones."""

NCCL_PATIENCE_SECONDS = 30 * 60
"""The hosts meet after every step, so an exchange between GPUs waits for no more than one step, or a compilation."""

MEETING_SECONDS = 600
"""How long the nodes of a job wait for each other at its start: first their agents, then their ranks."""

SILENCE_SECONDS = 120
"""After so long without a heartbeat, a rank of a job on several nodes counts as lost."""

SECONDS_TO_SAVE = 300
"""How long ranks that were told to stop may take over their checkpoint."""

TAKES_MORE = "--takes-more"
"""Tells ranks to wait for a further request, and to say READY_FOR_NEXT on their standard error before they do."""
READY_FOR_NEXT = "snaketune: the ranks are ready for the next request"


class Fold(Settings):
    """Names some of a pool's rows."""

    pool: Path
    positions: Path
    """A NumPy file."""

    @classmethod
    def saved_in(cls, folder: Path, pool: Path, positions: NDArray) -> Self:
        with atomically(folder / "fold.npy") as draft, draft.open("wb") as file:
            np.save(file, positions)
        return cls(pool=pool, positions=folder / "fold.npy")


class Request(Settings):
    FILE: ClassVar[str] = "request.json"

    params: TrainParams | EvaluateParams
    runtime: Runtime
    weights: Path | None
    """The checkpoint to start from or to score; None for new weights."""
    folder: Path
    """Where the ranks write."""
    fold: Fold | None = None
    """In place of the point's sample, or of the test set."""

    @classmethod
    def read(cls, file: str) -> Self:
        return cls.model_validate_json(Path(file).read_bytes())

    @property
    def file(self) -> Path:
        return self.folder / self.FILE

    @property
    def failure(self) -> Path:
        """The first rank that fails leaves the cause here."""
        return self.folder / "failure.txt"

    @property
    def running(self) -> Path:
        """Signals do not reach Ray's workers, nor pass through srun, so those ranks train while this file is there."""
        return self.folder / "running"

    @property
    def room_needed(self) -> Path:
        """A rank that has outgrown its share says here how many cards' memory it needs: 0 for simply more."""
        return self.folder / "room_needed.txt"

    @property
    def spoilt_recording(self) -> Path:
        """A rank leaves this if it can go on only in a new process, and without CUDA graphs."""
        return self.folder / "spoilt_recording"

    @property
    def outcome(self) -> Path:
        """It is written last, so it stands for success."""
        return self.folder / "outcome.json"

    def scored_rows(self, held_out: Sized) -> NDArray:
        """Gives all the rows, or for a timing enough to fill some batches."""
        a_rank = (16 if self.params.task in SPEECH else 200) * (8 if self.runtime.device == "cuda" else 1)
        count = min(a_rank * self.runtime.ranks, len(held_out)) if self.runtime.is_timing else len(held_out)
        return np.arange(count) * len(held_out) // max(1, count)

    def record_failure(self, cause: str) -> None:
        """The first rank to fail knows the cause; the others only see it go."""
        with suppress(OSError), self.failure.open("x", encoding="utf-8") as file:
            file.write(cause)

    def records(self, test_set: str) -> Path:
        return self.folder / f"{test_set}.parquet"
