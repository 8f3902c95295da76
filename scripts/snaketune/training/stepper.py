"""One optimizer step: the summed loss of all ranks, divided by their count of targets."""

from typing import Any

import torch
import torch.distributed as dist

from snaketune.config.train import PerformanceSettings, TrainConfig
from snaketune.rng import keyed_bits
from snaketune.tasks.base import Task
from snaketune.tasks.examples import Batch
from snaketune.training.batching import Batcher
from snaketune.training.cpu_dropout import speed_up_dropout
from snaketune.training.optimizers import Optimizers
from snaketune.training.ranks import Ranks

_KEPT_WITH_CHECKPOINTING = 0.25


class Stepper:
    """All gradients are views of one buffer, which the ranks add up once a step.

    Unlike DistributedDataParallel, this asks nothing of a rank between two exchanges: it may have no micro-batch,
    skip layers (LayerDrop), or start the step again after running out of memory.
    """

    def __init__(self, task: Task, ranks: Ranks, recipe: TrainConfig, pacing: PerformanceSettings) -> None:
        self._task, self._ranks, self._recipe = task, ranks, recipe
        self.precision = ranks.choose_precision(recipe.precision)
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
        self._optimizers = Optimizers(task.model, recipe, torch.bfloat16 if self.precision == "bf16" else torch.float32)
        self._scaler = torch.amp.GradScaler(ranks.device.type, enabled=self.precision == "fp16")
        bytes_a_value = 4.0 if self.precision == "fp32" else 3.0
        if pacing.activation_checkpointing:
            task.model.activation_checkpointing_enable()
            bytes_a_value *= _KEPT_WITH_CHECKPOINTING
        self.batcher = Batcher(task, ranks, pacing.micro_batch_size, bytes_a_value)

    def step(self, batch: Batch, number: int, rate: float) -> torch.Tensor:
        """The step's mean loss, left on the device so that the host need not wait for it."""
        # The count of targets is known only after the exchange; until then this keeps fp16 gradients in range.
        stand_in = int(self._task.positions(batch).sum())
        self.batcher.run(self.batcher.share(batch), lambda parts: self._accumulate(parts, number, stand_in))
        if self._ranks.count > 1:
            dist.all_reduce(self._buffer)
        targets = self._targets.clamp(min=1)  # A small step may have no masked token.
        optimizers: Any = self._optimizers
        self._scaler.scale(targets)  # A rank that had no micro-batch has not yet made its scaler start.
        self._scaler.unscale_(optimizers)
        factor = stand_in / targets
        if self._recipe.max_grad_norm:
            norm = torch.nn.utils.get_total_norm(self.gradients.split(1 << 20))
            factor = factor * (self._recipe.max_grad_norm / (norm * factor + 1e-6)).clamp(max=1)
        self.gradients.mul_(factor)
        self._optimizers.set_rate(rate)
        self._scaler.step(optimizers)
        self._scaler.update()
        return self._loss / targets

    def _accumulate(self, micro_batches: list[Batch], number: int, divisor: int) -> None:
        self._buffer.zero_()
        for index, micro_batch in enumerate(micro_batches):
            torch.manual_seed(int(keyed_bits(micro_batch.seed, number, self._ranks.index, index)[0]))
            with self._ranks.autocast(self.precision):
                loss, targets = self._task.loss(micro_batch)
            if loss.requires_grad:  # With adapters alone, LayerDrop can skip all that is trained.
                self._scaler.scale(loss / divisor).backward()
            self._loss += loss.detach()
            self._targets += targets

    def state_dict(self) -> dict[str, Any]:
        return {"optimizers": self._optimizers.state_dict(), "scaler": self._scaler.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._optimizers.load_state_dict(state["optimizers"])
        if state["scaler"]:  # The run may have begun on hardware that needed none.
            self._scaler.load_state_dict(state["scaler"])
