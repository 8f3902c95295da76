"""The right answers: a textbook loop in fp32 on the CPU, one example at a time through the model's own forward."""

import copy
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from snaketune.cli.selftest.cases import Case, cases, prepare
from snaketune.cli.selftest.materials import build_materials
from snaketune.config.train import Decoding
from snaketune.store.rows import Rows
from snaketune.tasks.base import ModelSpec, Task, load_task
from snaketune.tasks.examples import Batch
from snaketune.training.batch_sampler import BatchSampler
from snaketune.training.optimizers import Optimizers
from snaketune.training.requests import Request
from snaketune.training.schedule import Progress, Schedule
from snaketune.utils.console import log
from snaketune.utils.files import read_json_lines
from snaketune.workflow.params import TrainParams
from snaketune.workflow.paths import TrainingPaths, pool_part
from snaketune.workflow.runtime import Runtime


@dataclass(frozen=True)
class Reference:
    first_gradient: torch.Tensor
    losses: list[float]
    untrained_losses: list[float]
    """Of the same steps. An optimizer that does nothing gives these."""
    records: list[dict[str, Any]]
    """Of the test set, with the trained weights."""

    @classmethod
    def read(cls, case: Case) -> "Reference":
        return cls(**torch.load(case.reference / "reference.pt", weights_only=True))

    def distance(self, losses: list[float], start: int = 0) -> float:
        """Gives how far the losses from `start` on are from these, where not learning at all would give 1."""
        found, right, untrained = (np.array(each[start:]) for each in (losses, self.losses, self.untrained_losses))
        return float(np.abs(found - right).sum() / np.abs(untrained - right).sum())


def losses_in(training: TrainingPaths) -> list[float]:
    return [line["loss"] for line in read_json_lines(training.history)]


def write_reference(case: Case, request: Request) -> None:
    params = request.params
    assert isinstance(params, TrainParams)
    torch.manual_seed(params.point.seed)
    task = load_task(params.task, ModelSpec(params.model, request.weights, params.paths.tokenizer, params.train))
    if params.train.lora:
        task.add_adapters(params.train.lora)
    task.train()
    task.uses_fast_path = params.train.subsample_silence  # transformers has no forward with subsampled silence.
    untrained = copy.deepcopy(task).requires_grad_(False)
    pool = Rows(params.paths.rows(pool_part(params.point.dataset_size)))
    examples = task.examples(pool, np.load(params.paths.point(params.point).sample_rows))
    augment = task.augmentation(examples)
    sampler = BatchSampler(len(examples), params.train, params.point.seed)
    schedule = Schedule(params.train, sampler.steps, Progress())
    optimizers = Optimizers(task.model, params.train, torch.float32)
    weights = [weight for weight in task.model.parameters() if weight.requires_grad]
    gradients, losses, untrained_losses = [], [], []
    for step in range(1, sampler.steps + 1):
        indices, epochs = sampler.step(step)
        batch = augment(examples.batch(indices, params.point.seed, epochs))
        loss = _mean_loss(task, batch)
        for weight in weights:
            weight.grad = torch.zeros_like(weight)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, params.train.max_grad_norm or torch.inf)
        gradients.append(torch.cat([weight.grad.flatten() for weight in weights]))
        optimizers.set_rate(torch.tensor(schedule.learning_rate(step)))
        optimizers.step()
        losses.append(loss.item())
        untrained_losses.append(_mean_loss(untrained, batch).item())

    task.eval().uses_fast_path = False
    rows = Rows(params.paths.rows("test"))
    test = task.examples(rows, np.arange(len(rows)))
    with torch.no_grad():
        records = [task.score(test.batch(np.array([index])), Decoding())[0] for index in range(len(test))]
    task.save(case.reference / "model")
    torch.save(vars(Reference(gradients[0], losses, untrained_losses, records)), case.reference / "reference.pt")


def _mean_loss(task: Task, batch: Batch) -> torch.Tensor:
    alone = [task(task.inputs(batch.only(np.array([index])), training=True)) for index in range(len(batch))]
    losses, targets = zip(*alone, strict=True)
    return torch.stack(losses).sum() / torch.stack(targets).sum()


def main() -> None:
    log.setLevel(logging.ERROR)
    Path("materials").mkdir()
    build_materials(Path("materials"))
    for case in cases():
        prepare(case.name, case.experiment)
        write_reference(case, case.training(Runtime(device="cpu"), case.reference))


if __name__ == "__main__":
    main()
