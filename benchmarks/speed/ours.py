"""snaketune's side: the product's own loop and scoring, on one rank."""

import time
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.speed.turns import Clock
from snaketune.cli.selftest.cases import Case
from snaketune.config.base import TaskName
from snaketune.config.experiment import Experiment
from snaketune.config.tasks import modality
from snaketune.config.train import Decoding
from snaketune.launch.budget import real_cores
from snaketune.store.rows import Rows
from snaketune.tasks.base import ModelSpec, load_task
from snaketune.training.batch_sampler import BatchSampler
from snaketune.training.batching import Batcher
from snaketune.training.distributed.ranks import Ranks
from snaketune.training.distributed.strategy import parallelize
from snaketune.training.inference import score_examples
from snaketune.training.scoring import BYTES_PER_ACTIVATION
from snaketune.training.trainer import Trainer
from snaketune.workflow.paths import ExperimentPaths
from snaketune.workflow.prepared import pretrained_folder
from snaketune.workflow.runtime import Runtime


def samples_per_position(task: TaskName) -> int:
    return 320 if modality(task) == "speech" else 1  # in both Whisper and wav2vec2


def start_folder(name: str) -> Path:
    """This folder holds the untrained model, which the Trainer loads."""
    return ExperimentPaths(name).root / "start"


def train(clock: Clock, name: str, experiment: Experiment) -> None:
    trainer = _trainer(name, experiment)
    task, batcher, examples = trainer.task, trainer.stepper.batcher, trainer.examples
    every = task.positions(examples.batch(np.arange(len(examples))), training=True)
    mean, longest = every.mean(), every.max()
    sampler = BatchSampler(len(examples), trainer.config, trainer.params.point.seed)  # The trainer's is a step ahead.
    counted = 0

    def tally() -> None:
        nonlocal counted
        for step in range(counted + 1, trainer.progress.step + 1):
            batch = examples.batch(sampler.step(step)[0])
            lengths = [task.positions(part, training=True) for part in batcher.micro_batches(batch, training=True)]
            positions = sum(part.sum() for part in lengths)
            padded = sum(len(part) * task.padded_length(part.max(), longest) for part in lengths)
            real = batch.length.sum() / samples_per_position(experiment.task)
            clock.count(positions / mean, min(real, positions), positions if task.skips_padding else padded)
        counted = trainer.progress.step

    clock.start()
    while True:
        trainer.train_step()
        clock.step(tally)


def transcribe(clock: Clock, name: str, experiment: Experiment) -> None:
    paths, ranks = ExperimentPaths(name), Ranks(_runtime())
    spec = ModelSpec(experiment.model, pretrained_folder(paths), paths.tokenizer)
    strategy = parallelize(lambda: load_task(experiment.task, spec), spec.weights, ranks, False, "fp32")
    task = strategy.task
    rows = Rows(paths.rows("test"))
    examples = task.examples(rows, np.arange(len(rows)))
    batcher = Batcher(strategy, None, BYTES_PER_ACTIVATION)
    clock.start()
    while True:
        clock.count(len(score_examples(strategy, examples, batcher, Decoding())))
        clock.step()


def survey(name: str, experiment: Experiment) -> dict[str, Any]:
    """Saves the untrained model, and measures what an example needs and what the machine can do."""
    trainer = _trainer(name, experiment)
    task, examples, precision = trainer.task, trainer.examples, trainer.stepper.precision
    task.save(start_folder(name))
    lengths = task.positions(examples.batch(np.arange(len(examples))), training=True)
    typical = np.argsort(np.abs(lengths - lengths.mean()))[: 2 if modality(experiment.task) == "speech" else 32]
    with torch.no_grad(), sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        task(task.inputs(examples.batch(typical), training=True))
    convolutions = counter.get_flop_counts()["Global"].get(torch.ops.aten.convolution, 0)
    frozen = convolutions if experiment.train.freeze == "features" else 0
    with trainer.ranks.autocast(precision):
        matmul_flops = _matmul_rate(task.device)
    return {
        "flops_an_example": (3 * counter.get_total_flops() - 2 * frozen) / len(typical),
        "matmul_flops": matmul_flops,
        "precision": precision,
        "device": trainer.ranks.hardware()["device"],
    }


def threads() -> int:
    return min(4, real_cores()) if torch.cuda.is_available() else real_cores()


def _runtime() -> Runtime:
    return Runtime(device="cuda" if torch.cuda.is_available() else "cpu", threads=threads())


def _trainer(name: str, experiment: Experiment) -> Trainer:
    request = Case(name, experiment).training(_runtime(), Path(mkdtemp(dir=ExperimentPaths(name).root)))
    return Trainer(request.params, request, Ranks(request.runtime))


def _matmul_rate(device: torch.device) -> float:
    size = 8192 if device.type == "cuda" else 2048
    matrix = torch.randn(size, size, device=device)
    matrix = matrix @ torch.eye(size, device=device)  # in the type of the autocast

    def seconds() -> float:
        start = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        return time.perf_counter() - start

    return 2 * size**3 / min(seconds() for _ in range(8))
