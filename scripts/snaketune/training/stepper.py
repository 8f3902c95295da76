"""One optimizer step: the summed loss of all ranks, divided by their count of targets."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from snaketune.config.train import PerformanceSettings, TrainConfig
from snaketune.rng import keyed_bits
from snaketune.tasks.base import Task
from snaketune.tasks.examples import Batch
from snaketune.tasks.inputs import Inputs, to_device
from snaketune.training.batching import Batcher, fits
from snaketune.training.cpu_dropout import speed_up_dropout
from snaketune.training.optimizers import Optimizers
from snaketune.training.ranks import Ranks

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


class Stepper:
    """All gradients are views of one buffer, which the ranks add up once a step.

    Unlike DistributedDataParallel, this asks nothing of a rank between two exchanges: it may have no micro-batch,
    skip layers (LayerDrop), or start the step again after running out of memory.
    """

    def __init__(self, task: Task, ranks: Ranks, config: TrainConfig, performance: PerformanceSettings) -> None:
        self._task, self._ranks, self._config = task, ranks, config
        self.precision = ranks.choose_precision(config.precision)
        parameters = [parameter for parameter in task.model.parameters() if parameter.requires_grad]
        sizes = [parameter.numel() for parameter in parameters]
        self._buffer = torch.zeros(sum(sizes) + 2, device=ranks.device)
        self.gradients, self._loss, self._targets = self._buffer[:-2], self._buffer[-2], self._buffer[-1]
        for parameter, gradient in zip(parameters, self.gradients.split(sizes), strict=True):
            parameter.grad = gradient.as_strided(parameter.shape, parameter.stride())
        if ranks.device.type == "cpu":
            speed_up_dropout()
            # Otherwise each micro-batch fills a table as large as the vocabulary with zeros, to add a few rows.
            for table in task.model.modules():
                if isinstance(table, torch.nn.Embedding):
                    table.sparse = True
        self._optimizers = Optimizers(task.model, config, torch.bfloat16 if self.precision == "bf16" else torch.float32)
        self._scaler = torch.amp.GradScaler(ranks.device.type, enabled=self.precision == "fp16")
        bytes_per_activation = 4.0 if self.precision == "fp32" else 3.0
        if performance.activation_checkpointing:
            _enable_activation_checkpointing(task.model)
            bytes_per_activation *= _KEPT_WITH_CHECKPOINTING
        self.batcher = Batcher(task, ranks, performance.micro_batch_size, bytes_per_activation)

    def collate(self, whole: Batch, number: int) -> CollatedStep:
        """Host only, so that a thread can do it while the device works on the step before."""
        task = self._task
        micro_batches = self.batcher.micro_batches(self.batcher.share(whole, training=True), training=True)
        inputs = [task.collate(micro_batch, training=True) for micro_batch in micro_batches]
        return CollatedStep(number, whole, micro_batches, inputs, int(task.positions(whole, training=True).sum()))

    def step(self, step: CollatedStep, rate: float) -> torch.Tensor:
        """The step's mean loss, left on the device so that the host need not wait for it."""
        while not fits(partial(self._accumulate, step)):
            self.batcher.shrink(step.micro_batches, training=True)
            step = self.collate(step.whole, step.number)
        self._ranks.all_reduce(self._buffer)
        targets = self._targets.clamp(min=1)  # A small step may have no masked token.
        optimizers: Any = self._optimizers
        self._scaler.scale(targets)  # A rank that had no micro-batch has not yet made its scaler start.
        self._scaler.unscale_(optimizers)
        factor = step.loss_normalizer / targets
        if self._config.max_grad_norm:
            norm = torch.nn.utils.get_total_norm(self.gradients.split(1 << 20))
            factor = factor * (self._config.max_grad_norm / (norm * factor + 1e-6)).clamp(max=1)
        self.gradients.mul_(factor)
        self._optimizers.set_rate(rate)
        self._scaler.step(optimizers)
        self._scaler.update()
        return self._loss / targets

    def local_gradient(self, batch: Batch) -> torch.Tensor:
        """Of these examples on this rank alone, with no update."""
        inputs = self._task.collate(batch, training=True)
        self._accumulate(CollatedStep(0, batch, [batch], [inputs], int(self._task.positions(batch, True).sum())), False)
        return self.gradients

    def _accumulate(self, step: CollatedStep, scaled: bool = True) -> None:
        if not self._task.training:
            self._task.train()
        self._buffer.zero_()
        for index, inputs in enumerate(step.inputs):
            torch.manual_seed(int(keyed_bits(step.whole.seed, step.number, self._ranks.rank, index)[0]))
            with self._ranks.autocast(self.precision):
                loss, targets = self._task(to_device(inputs, self._ranks.device))
            if loss.requires_grad:  # With adapters alone, LayerDrop can skip all that is trained.
                normalized = loss / step.loss_normalizer
                (self._scaler.scale(normalized) if scaled else normalized).backward()
            self._loss += loss.detach()
            self._targets += targets

    def state_dict(self) -> dict[str, Any]:
        return {"optimizers": self._optimizers.state_dict(), "scaler": self._scaler.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._optimizers.load_state_dict(state["optimizers"])
        if state["scaler"]:  # The run may have begun on hardware that needed none.
            self._scaler.load_state_dict(state["scaler"])


def _enable_activation_checkpointing(model: Any) -> None:
    # transformers has renamed it, and the old name warns.
    (getattr(model, "activation_checkpointing_enable", None) or model.gradient_checkpointing_enable)()
