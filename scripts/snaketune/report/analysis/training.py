"""What a training's history says about how it ended."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from snaketune.config.metrics import validation_metric
from snaketune.workflow.results import Result

_LOSS_GAIN = 0.005
_ERROR_RATE_GAIN = 0.02
_OVERFITTING_RISE = 0.03
_DRAWN_STEPS = 150


@dataclass(frozen=True)
class Training:
    train_loss: NDArray
    """Rows of step and loss, averaged over stretches of a long run."""
    validation_loss: NDArray
    validation_errors: NDArray
    """Rows of step and error rate. Empty where the metric is perplexity."""
    validation_token_errors: NDArray
    """The same for a run that watched the tokens of the references, and did not decode."""
    stopped_early: bool
    returned: tuple[int, int] | None
    """The step at which the run went back to its best weights, and the step of those."""
    prompts: list[tuple[int, list[dict[str, Any]]]]
    """The prompts' outputs, by step."""

    @classmethod
    def of(cls, result: Result) -> Self:
        history, metric = result.history(), result.scored["metric"]

        def series(key: str) -> NDArray:
            pairs = [(line["step"], line[key]) for line in history if line.get(key) is not None]
            return np.array(pairs, dtype=float).reshape(-1, 2)

        return cls(
            _thinned(series("loss")),
            series("validation_loss"),
            np.empty((0, 2)) if metric == "perplexity" else series(f"validation_{validation_metric(metric)}"),
            series("validation_token_error_rate"),
            result.run["stopped_early"],
            next(((line["step"], line["returned_to_step"]) for line in history if "returned_to_step" in line), None),
            [(line["step"], line["prompts"]) for line in history if line.get("prompts")],
        )

    @property
    def still_improving(self) -> bool:
        return not self.stopped_early and (
            _late_gain(self.validation_loss) > _LOSS_GAIN or _late_gain(self.validation_errors) > _ERROR_RATE_GAIN
        )

    @property
    def ended_at_lowest_loss(self) -> bool:
        """An error rate on a few clips can be best early by luck, while the loss shows that the model still learns."""
        losses = self.validation_loss[:, 1]
        return len(losses) > 1 and bool(losses[-1] < losses[:-1].min())

    @property
    def validations(self) -> int:
        return max(len(self.validation_loss), len(self.validation_errors))

    @property
    def overfitted(self) -> bool:
        """Tells whether validation loss rose while training loss went on falling, and the error rate gained no more."""
        if len(self.validation_loss) < 2 or self.still_improving:
            return False
        turn, lowest = self.validation_loss[self.validation_loss[:, 1].argmin()]
        steps, losses = self.train_loss.T
        before, after = losses[steps <= turn], losses[steps > turn]
        if not len(before) or not len(after) or self.validation_loss[-1, 1] <= lowest * (1 + _OVERFITTING_RISE):
            return False
        return bool(after[len(after) // 2 :].mean() < before[len(before) // 2 :].mean())


def _late_gain(series: NDArray) -> float:
    """Gives by what share the best value fell in the last quarter of the run."""
    if len(series) < 2:
        return 0.0
    steps, values = series.T
    quarter_mark = np.abs(steps[:-1] - 0.75 * steps[-1]).argmin()
    earlier = values[: quarter_mark + 1].min()
    return float(1 - values.min() / earlier) if earlier else 0.0


def _thinned(series: NDArray) -> NDArray:
    if len(series) <= _DRAWN_STEPS:
        return series
    starts = np.linspace(0, len(series), _DRAWN_STEPS + 1).astype(int)
    return np.add.reduceat(series, starts[:-1]) / np.diff(starts)[:, None]
