"""What a step asks of its ranks. Importing this costs no torch."""

from pathlib import Path

from snaketune.config.base import Settings
from snaketune.pipeline.jobs import EvaluateJob, Runtime, TrainJob

RANK_PATIENCE_SECONDS = 24 * 3600
"""How long a rank waits for one that scores a long recording or writes a checkpoint. The launcher notices dead ones."""

SECONDS_TO_SAVE = 300
"""How long ranks that were told to stop may take over their checkpoint."""


class Request(Settings):
    job: TrainJob | EvaluateJob
    runtime: Runtime
    weights: Path | None
    """The checkpoint to start from or to score; None for new weights."""
    folder: Path
    """Where the ranks write."""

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

    def records(self, test_set: str) -> Path:
        return self.folder / f"{test_set}.parquet"
