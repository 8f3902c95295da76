"""One optimizer step: the summed loss of all ranks, divided by their count of targets."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from snaketune.config.train import PerformanceSettings, Precision, TrainConfig
from snaketune.errors import UserError
from snaketune.tasks.examples import Batch
from snaketune.tasks.inputs import Inputs, to_device
from snaketune.training.batching import Batcher, fits
from snaketune.training.cpu_dropout import speed_up_dropout
from snaketune.training.gradients import Gradients
from snaketune.training.memory import keep_freed_memory
from snaketune.training.optimizers import Optimizers
from snaketune.training.strategy import Strategy

_KEPT_WITH_CHECKPOINTING = 0.25


@dataclass(frozen=True)
class CollatedStep:
    """This rank's share of a step, ready on the host."""

    number: int
    whole: Batch
    micro_batches: list[Batch]
    inputs: list[Inputs]
    loss_normalizer: int
    """The count of targets is known only after the exchange; until then this keeps fp16's gradients in range."""


class _AsOneWeight:
    """The optimizers as the loss scaler sees them: with one gradient, so it need not know what is sharded."""

    def __init__(self, gradients: torch.Tensor, optimizers: Optimizers) -> None:
        weight = gradients.detach()
        weight.grad = gradients
        self.param_groups, self._optimizers = [{"params": [weight]}], optimizers

    def step(self) -> None:
        self._optimizers.step()


class Stepper:
    def __init__(
        self, strategy: Strategy, config: TrainConfig, performance: PerformanceSettings, precision: Precision
    ) -> None:
        task, ranks = strategy.task, strategy.ranks
        self._strategy, self._task, self._ranks, self._config = strategy, task, ranks, config
        self.precision = precision
        self.gradients = Gradients(task.model.parameters(), ranks)
        if ranks.device.type == "cpu":
            speed_up_dropout()
            keep_freed_memory()
        self.optimizers = Optimizers(task.model, config, torch.bfloat16 if precision == "bf16" else torch.float32)
        self.scaler = torch.amp.GradScaler(ranks.device.type, enabled=precision == "fp16")
        self._as_one_weight: Any = _AsOneWeight(self.gradients.values, self.optimizers)
        bytes_per_activation = 4.0 if precision == "fp32" else 3.0
        if performance.activation_checkpointing:
            _enable_activation_checkpointing(task.model)
            bytes_per_activation *= _KEPT_WITH_CHECKPOINTING
        self.batcher = Batcher(strategy, performance.micro_batch_size, bytes_per_activation)

    def collate(self, whole: Batch, number: int) -> CollatedStep:
        """Host only, so that a thread can do it while the device works on the step before."""
        task = self._task
        micro_batches = self.batcher.micro_batches(self.batcher.share(whole, training=True), training=True)
        inputs = [task.collate(micro_batch, training=True) for micro_batch in micro_batches]
        return CollatedStep(number, whole, micro_batches, inputs, int(task.positions(whole, training=True).sum()))

    def step(self, step: CollatedStep, rate: float) -> torch.Tensor:
        """The step's mean loss, left on the device so that the host need not wait for it."""
        while not fits(partial(self._accumulate, step)):
            if self._strategy.is_sharded:  # The other ranks are in the middle of the pass, and cannot start again.
                raise UserError(_advice_when_sharded(max(map(len, step.micro_batches), default=1)))
            self.batcher.shrink(step.micro_batches, training=True)
            step = self.collate(step.whole, step.number)
        gradients, scaler = self.gradients, self.scaler
        gradients.exchange()
        targets = gradients.targets.clamp(min=1)  # A small step may have no masked token.
        if scaler.is_enabled():
            gradients.spread_overflow()
            scaler.scale(targets)  # A rank that had no micro-batch has not yet made its scaler start.
            scaler.unscale_(self._as_one_weight)
        factor = step.loss_normalizer / targets
        if self._config.max_grad_norm:
            factor = factor * (self._config.max_grad_norm / (gradients.norm() * factor + 1e-6)).clamp(max=1)
        gradients.values.mul_(factor)
        self.optimizers.set_rate(rate)
        scaler.step(self._as_one_weight)
        scaler.update()
        return gradients.loss / targets

    def probe_gradient(self, batch: Batch) -> torch.Tensor:
        """What this rank holds of the gradient of these examples, with no update. All ranks call this."""
        inputs = self._task.collate(batch, training=True)
        self._accumulate(CollatedStep(0, batch, [batch], [inputs], int(self._task.positions(batch, True).sum())), False)
        return self.gradients.values

    def _accumulate(self, step: CollatedStep, scaled: bool = True) -> None:
        if not self._task.training:
            self._task.train()
        strategy, gradients = self._strategy, self.gradients
        gradients.zero()
        for index in range(strategy.passes(len(step.inputs))):
            is_filler = index >= len(step.inputs)
            inputs = self._filler(step.whole) if is_filler else step.inputs[index]
            strategy.seed(step.whole.seed, step.number, index)
            with self._ranks.autocast(self.precision):
                loss, targets = strategy.forward(to_device(inputs, self._ranks.device))
            if is_filler:
                loss, targets = 0 * loss, 0 * targets
            if loss.requires_grad:  # With adapters alone, LayerDrop can skip all that is trained.
                normalized = loss / step.loss_normalizer
                (self.scaler.scale(normalized) if scaled else normalized).backward()
            gradients.loss.add_(loss.detach())
            gradients.targets.add_(targets)
        strategy.end_passes()

    def _filler(self, whole: Batch) -> Inputs:
        """For a pass that counts for nothing, and that this rank makes because others need its shards."""
        return self._task.collate(whole.only(np.array([whole.length.argmin()])), training=True)


def _advice_when_sharded(examples: int) -> str:
    fewer = f"train.micro_batch_size: {examples // 2}, or " if examples > 1 else ""
    return (
        f"A GPU ran out of memory with {examples} examples at once, and sharded ranks cannot redo a step. Set {fewer}"
        "train.activation_checkpointing: true, or raise gpus. The run then resumes, since these retrain nothing."
    )


def _enable_activation_checkpointing(model: Any) -> None:
    # transformers has renamed it, and the old name warns.
    (getattr(model, "activation_checkpointing_enable", None) or model.gradient_checkpointing_enable)()
