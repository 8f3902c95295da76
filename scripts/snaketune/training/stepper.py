"""One optimizer step: the summed loss of all ranks, divided by their count of targets.

`Stepper` reads in the order of the work: collate, forward and backward passes, the exchange, clipping and the update.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from snaketune.config.train import Precision, TrainConfig
from snaketune.tasks.base import Task
from snaketune.tasks.examples import Batch
from snaketune.tasks.inputs import Inputs
from snaketune.training.batching import Batcher, fits
from snaketune.training.compilation import Compiler
from snaketune.training.cpu_kernels import speed_up_dropout
from snaketune.training.distributed.gradients import Gradients, are_alike
from snaketune.training.distributed.strategy import Strategy
from snaketune.training.graphs import Graphed, SpoiltRecordingError
from snaketune.training.memory import bytes_per_activation
from snaketune.training.optimizers import Optimizers
from snaketune.utils.console import log
from snaketune.utils.errors import UserError, is_out_of_memory
from snaketune.workflow.runtime import Runtime

_STEPS_TO_GROW_SCALE = 2000
_LOWEST_SCALE = 2.0**-10


@dataclass(frozen=True)
class CollatedStep:
    """Holds this rank's share of a step, ready on the host."""

    number: int
    whole: Batch
    micro_batches: list[Batch]
    inputs: list[Inputs]
    loss_normalizer: int
    """The count of targets is known only after the exchange; until then this keeps fp16's gradients in range."""


class Stepper:
    def __init__(self, strategy: Strategy, config: TrainConfig, runtime: Runtime, precision: Precision) -> None:
        performance = runtime.performance
        task, ranks = strategy.task, strategy.ranks
        self._strategy, self._task, self._ranks, self._config = strategy, task, ranks, config
        self.precision = precision
        self.gradients = Gradients(task.model.parameters(), ranks)
        if ranks.device.type == "cpu":
            speed_up_dropout()
        muon_dtype = torch.bfloat16 if precision == "bf16" else torch.float32
        self.optimizers = Optimizers(task.model, config, muon_dtype, task.new_head())
        self.loss_scale = LossScale() if precision == "fp16" else None
        if performance.activation_checkpointing:  # transformers has renamed it, and the old name warns.
            renamed = getattr(task.model, "activation_checkpointing_enable", None)
            (renamed or task.model.gradient_checkpointing_enable)()
        self.batcher = Batcher(strategy, performance.micro_batch_size, bytes_per_activation(precision, performance))
        self.compiler = Compiler()
        # Sharded ranks talk during a pass, and recomputing activations rewinds the generator: a graph does neither.
        is_plain = runtime.may_record_graphs and not (strategy.is_sharded or performance.activation_checkpointing)
        self.passes = Graphed(self._forward_and_backward, ranks.device, is_plain and _repeats_itself(task))
        self.updates = Graphed(self._update, ranks.device, is_plain)
        self._has_checked_replay = False

    def collate(self, whole: Batch, number: int) -> CollatedStep:
        """Works on the host alone, so that a thread can do it while the device is at the step before."""
        task = self._task
        micro_batches = self.batcher.micro_batches(self.batcher.share(whole, training=True), training=True)
        inputs = [task.collate(micro_batch, training=True) for micro_batch in micro_batches]
        return CollatedStep(number, whole, micro_batches, inputs, int(task.positions(whole, training=True).sum()))

    def step(self, step: CollatedStep, rate: float) -> torch.Tensor:
        """Returns the step's mean loss as a scalar, left on the device so that the host need not wait for it."""
        gradients, scale = self.gradients, self.loss_scale
        while True:
            divisor = step.loss_normalizer / (scale.scale if scale else 1)
            step = self.accumulate(step, divisor)
            if self.passes.replays and not self._has_checked_replay:
                self._check_replay(step, divisor)
            gradients.exchange()
            if not (scale and gradients.have_overflowed() and scale.lower()):
                break
        if scale:
            scale.note_sound_step()
        self.updates({"divisor": torch.tensor(divisor), "rate": torch.tensor(rate)})
        return gradients.loss / gradients.targets.clamp(min=1)

    def accumulate(self, step: CollatedStep, divisor: float) -> CollatedStep:
        """Leaves this rank's gradient of the summed loss over `divisor`. Returns the step as it was cut in the end."""
        # Sharded ranks wait for each other in the middle of a pass, so none can start again.
        can_redo = not self._strategy.is_sharded
        while True:
            try:
                if fits(partial(self._make_passes, step, divisor), may_retry=can_redo):
                    return step
            except Exception as error:  # Compiled code can fail late: at a new shape, or in its backward pass.
                if (
                    not (self.compiler.is_on and can_redo)
                    or isinstance(error, SpoiltRecordingError)
                    or is_out_of_memory(error)
                ):
                    raise
                self.compiler.give_up(error)
            else:
                if not can_redo:
                    raise UserError(_advice_when_sharded(max(map(len, step.micro_batches), default=1)))
                Graphed.forget_all()
                self.batcher.shrink(step.micro_batches, training=True)
                step = self.collate(step.whole, step.number)

    def _make_passes(self, step: CollatedStep, divisor: float) -> None:
        if not self._task.training:
            self._task.train()
        strategy = self._strategy
        self.gradients.zero()
        for index in range(strategy.passes(len(step.inputs))):
            if is_filler := index >= len(step.inputs):  # It counts for nothing, but others need this rank's shards.
                inputs = self._task.collate(step.whole.only(np.array([step.whole.length.argmin()])), training=True)
            else:
                inputs = step.inputs[index]
            strategy.seed(step.whole.seed, step.number, index)
            may_record = self.passes.is_on and self.batcher.leaves_room_for_graphs(step.micro_batches[index])
            self.passes(inputs | {"divisor": torch.tensor(divisor), "is_filler": is_filler}, may_record)
        strategy.end_passes()

    def _forward_and_backward(self, inputs: Inputs) -> None:
        with self._ranks.autocast(self.precision):
            loss, targets = self._strategy.forward(inputs)
        if inputs["is_filler"]:
            loss, targets = 0 * loss, 0 * targets
        if loss.requires_grad:  # With adapters alone, LayerDrop can skip all that is trained.
            (loss / inputs["divisor"]).backward()
        self.gradients.loss.add_(loss.detach())
        self.gradients.targets.add_(targets)

    def _update(self, inputs: Inputs) -> None:
        gradients = self.gradients
        factor = inputs["divisor"] / gradients.targets.clamp(min=1)  # A small step may have no masked token.
        if self._config.max_grad_norm:
            factor = factor * (self._config.max_grad_norm / (gradients.norm() * factor + 1e-6)).clamp(max=1)
        gradients.values.mul_(factor)
        self.optimizers.set_rate(inputs["rate"])
        self.optimizers.step()

    def _check_replay(self, step: CollatedStep, divisor: float) -> None:
        """Does the step again without graphs, which stay only if they gave the same gradient."""
        replayed = self.gradients.sketch()
        if not replayed.isfinite().all():  # fp16 has overflowed, and the next try will tell.
            return
        was_on, self.passes.is_on, self._has_checked_replay = self.passes.is_on, False, True
        self.accumulate(step, divisor)
        self.passes.is_on = was_on and are_alike(replayed, self.gradients.sketch(), self.precision)
        if was_on and not self.passes.is_on:
            log.debug("no CUDA graphs for this model: they gave another gradient")


def _repeats_itself(task: Task) -> bool:
    """Tells whether like shapes always run the same kernels. LayerDrop draws on the host; a checkpoint's code may."""
    config = task.model.config
    parts = [config, *filter(None, (getattr(config, name) for name in config.sub_configs))]
    drops_layers = any(rate for part in parts for name, rate in part.to_dict().items() if "layerdrop" in name)
    return task.can_be_replayed and not (drops_layers or task.spec.settings.trust_remote_code)


def _advice_when_sharded(examples: int) -> str:
    fewer = f"train.micro_batch_size: {examples // 2}, or " if examples > 1 else ""
    return (
        f"A GPU ran out of memory with {examples} examples at once, and sharded ranks cannot redo a step. Set {fewer}"
        "train.activation_checkpointing: true, or raise gpus. The run then resumes, since these retrain nothing."
    )


@dataclass
class LossScale:
    """Keeps fp16's small gradients from vanishing. A step that overflows is done again at half the scale.

    torch's GradScaler skips it instead. The first few always overflow, so small samples would lose the largest
    share of their steps, and the curve would look steeper than it is.
    """

    scale: float = 2.0**16
    sound_steps: int = 0

    def lower(self) -> bool:
        """Returns whether another try is worth it."""
        self.scale, self.sound_steps = self.scale / 2, 0
        return self.scale >= _LOWEST_SCALE

    def note_sound_step(self) -> None:
        self.sound_steps += 1
        if self.sound_steps == _STEPS_TO_GROW_SCALE:
            self.scale, self.sound_steps = 2 * self.scale, 0
