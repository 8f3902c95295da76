"""What a step asks of its ranks. Importing this costs no torch."""

from collections.abc import Sized
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from snaketune.config.base import SPEECH, Settings
from snaketune.pipeline.jobs import EvaluateJob, Runtime, TrainJob

RANK_PATIENCE_SECONDS = 24 * 3600
"""How long a rank waits for one that scores a long recording or writes a checkpoint. The launcher notices dead ones."""

SECONDS_TO_SAVE = 300
"""How long ranks that were told to stop may take over their checkpoint."""


class Fold(Settings):
    """Some of a pool's rows."""

    pool: Path
    positions: Path
    """A NumPy file."""


class Request(Settings):
    job: TrainJob | EvaluateJob
    runtime: Runtime
    weights: Path | None
    """The checkpoint to start from or to score; None for new weights."""
    folder: Path
    """Where the ranks write."""
    fold: Fold | None = None
    """In place of the point's sample, or of the test set."""

    @property
    def file(self) -> Path:
        return self.folder / "request.json"

    @property
    def failure(self) -> Path:
        """Where the first rank that fails leaves the cause."""
        return self.folder / "failure.txt"

    @property
    def running(self) -> Path:
        """Signals do not reach Ray's workers, so they train for as long as this file is there."""
        return self.folder / "running"

    @property
    def outcome(self) -> Path:
        """Written last, so it stands for success."""
        return self.folder / "outcome.json"

    def scored_rows(self, held_out: Sized) -> NDArray:
        """All of them, or for a timing enough to fill some batches."""
        enough = (
            (16 if self.job.task in SPEECH else 200) * self.runtime.ranks * (8 if self.runtime.device == "cuda" else 1)
        )
        count = min(enough, len(held_out)) if self.runtime.is_timing else len(held_out)
        return np.arange(count) * len(held_out) // max(1, count)

    def records(self, test_set: str) -> Path:
        return self.folder / f"{test_set}.parquet"
