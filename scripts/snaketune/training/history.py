"""The record of a run's steps, and the progress line."""

import json
import math
import time
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch

from snaketune.training.batch_sampler import BatchSampler
from snaketune.utils.console import log
from snaketune.utils.errors import UserError
from snaketune.utils.files import atomically, read_json_lines
from snaketune.workflow.paths import TrainingPaths

_SECONDS_BETWEEN_LINES = 5


class History:
    """Only the main rank keeps one."""

    def __init__(self, paths: TrainingPaths, sampler: BatchSampler, step: int) -> None:
        """Forgets what lies beyond `step`, the one from which the run goes on."""
        self._paths, self._sampler = paths, sampler
        for path in (paths.history, paths.speed):
            kept = [record for record in read_json_lines(path) if record["step"] <= step]
            with atomically(path) as draft:
                _append(draft, kept)
        self._pending: list[tuple[int, torch.Tensor, float]] = []
        self._start = self._last_line = (step, time.monotonic())
        self._first_step = step + 1

    def add(self, step: int, loss: torch.Tensor, rate: float, memory_bytes: int, last_step: int | None) -> None:
        self._pending.append((step, loss, rate))
        is_due = time.monotonic() - self._last_line[1] >= _SECONDS_BETWEEN_LINES
        is_due |= step in (self._first_step, last_step)
        # Reading a loss from a GPU makes the host wait for it, so there they are read a few seconds' worth at a time.
        if is_due or loss.device.type == "cpu":
            self.flush()
        if is_due:
            self._show(step, self._last_loss, memory_bytes, last_step)

    def flush(self) -> None:
        if not self._pending:
            return
        steps, losses, rates = zip(*self._pending, strict=True)
        records: list[dict[str, Any]] = [
            {"step": step, "examples": self._sampler.seen_after(step), "loss": loss, "learning_rate": rate}
            for step, loss, rate in zip(steps, torch.stack(losses).tolist(), rates, strict=True)
        ]
        self._pending.clear()
        self._last_loss = records[-1]["loss"]
        _append(self._paths.history, records)
        for record in records:
            require_finite(record["loss"], "loss", record["step"])

    def amend(self, values: dict[str, Any]) -> None:
        """Adds to the last step's line."""
        *earlier, last = self._paths.history.read_bytes().splitlines(keepends=True)
        with atomically(self._paths.history) as draft:
            draft.write_bytes(b"".join(earlier))
            _append(draft, [json.loads(last) | values])

    def _show(self, step: int, loss: float, memory_bytes: int, last_step: int | None) -> None:
        now, seen_after = time.monotonic(), self._sampler.seen_after
        speed = (seen_after(step) - seen_after(self._last_line[0])) / (now - self._last_line[1])
        self._last_line = (step, now)
        line = {"step": step, "examples_per_second": speed, "memory_bytes": memory_bytes}
        if last_step is None:
            _append(self._paths.speed, [line])
            log.debug("step %d, loss %.4f, %.1f examples/s", step, loss, speed)
            return
        left = timedelta(seconds=round((last_step - step) * (now - self._start[1]) / (step - self._start[0])))
        _append(self._paths.speed, [line | {"steps": last_step, "seconds_left": left.total_seconds()}])
        log.debug("step %d/%d, loss %.4f, %.1f examples/s, %s left", step, last_step, loss, speed, left)


def require_finite(loss: float, name: str, step: int) -> None:
    if not math.isfinite(loss):
        raise UserError(
            f"The {name} is {loss} at step {step}. Lower train.learning_rate, or try train.precision: fp32."
        )


def _append(path: Path, records: list[dict[str, Any]]) -> None:
    with path.open("a", encoding="utf-8") as file:
        file.writelines(json.dumps(record, ensure_ascii=False) + "\n" for record in records)
