"""One row of the selftest's table: a case trained, resumed and scored, each against the reference."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
import torch

from snaketune.evaluation.error_rates import error_rate
from snaketune.evaluation.runner import run_tests
from snaketune.files import read_json_lines
from snaketune.pipeline.jobs import EvaluateJob, Runtime, TrainJob
from snaketune.selftest.cases import Case
from snaketune.selftest.reference import Reference
from snaketune.selftest.table import Row
from snaketune.training.cuda import allow_tf32
from snaketune.training.ranks import Ranks
from snaketune.training.requests import Request
from snaketune.training.trainer import Trainer

_FP16_SCALE = 256.0  # At the usual one the first steps may overflow and be skipped, which the reference would not do.


def check(row: Row, case: Case, runtime: Runtime, ranks: Ranks) -> Row:
    """All ranks call this, and the main one's answer counts."""
    reference, folder = Reference.read(case), Path("runs", row.label.replace(" ", "_"))
    mode = {"compile": row.mode == "compiled", "shard": row.mode == "sharded"}
    request = case.training(runtime, folder, precision=row.precision, **mode)

    trainer = _start(request, ranks, row)
    trainer.train_step()
    gradient = trainer.stepper.gradients.whole()
    errors = {"gradient": float((gradient - reference.first_gradient).norm() / reference.first_gradient.norm())}
    errors["losses"] = _finish(trainer, reference)

    resumed = _start(request, ranks, row)
    if not resumed.progress.step:
        return row.failed("no checkpoint was written")
    errors["resumed"] = _finish(resumed, reference)
    if not trainer.task.uses_fast_path:
        return row.failed("the fast path does not match the model's own forward")

    if row.mode in ("eager", "sharded"):  # Scoring is never compiled.
        errors["scores"] = _score(case.scoring(request.runtime, folder / "scores", row.precision), ranks, reference)
    return row.model_copy(update={"errors": errors})


def _start(request: Request, ranks: Ranks, row: Row) -> Trainer:
    assert isinstance(request.job, TrainJob)
    allow_tf32(False)  # as in a fresh process
    trainer = Trainer(request.job, request, ranks)
    if row.precision == "fp16" and not trainer.progress.step:
        scaler = trainer.stepper.scaler
        scaler.load_state_dict(scaler.state_dict() | {"scale": _FP16_SCALE})
    if row.mode == "out of memory":
        trainer.task.register_forward_hook(_exhaust_memory)
    return trainer


def _exhaust_memory(task: Any, arguments: tuple, _output: Any) -> None:
    """Ask the allocator for more than the card has, unless the micro-batch holds one example."""
    inputs = arguments[0]
    if len(inputs.get("audio", inputs.get("input_ids"))) > 1:
        torch.empty(2 * torch.cuda.mem_get_info(task.device)[1], dtype=torch.uint8, device=task.device)
        raise RuntimeError("asking for twice the card's memory did not fail")


def _finish(trainer: Trainer, reference: Reference) -> float:
    """How far the losses of the remaining steps are from the reference's, where not learning at all would give 1."""
    start = trainer.progress.step
    trainer.run()
    trainer.ranks.barrier()
    losses = np.array([line["loss"] for line in read_json_lines(trainer.paths.history)][start:])
    trainer.ranks.barrier()  # The next trainer cuts the history back.
    right, untrained = np.array(reference.losses[start:]), np.array(reference.untrained_losses[start:])
    return float(np.abs(losses - right).sum() / np.abs(untrained - right).sum())


def _score(request: Request, ranks: Ranks, reference: Reference) -> float:
    """The share of characters that differ, or the largest relative difference in an example's loss."""
    assert isinstance(request.job, EvaluateJob)
    allow_tf32(False)
    run_tests(request.job, request, ranks)
    ranks.barrier()
    scored, right = (
        sorted(records, key=lambda record: (record["id"], record.get("window")))
        for records in (pq.read_table(request.records("test")).to_pylist(), reference.records)
    )
    if [record["id"] for record in scored] != [record["id"] for record in right]:
        return 1.0
    if request.job.metric == "perplexity":
        ours, theirs = (np.array([record["loss"] for record in records]) for records in (scored, right))
        return float(np.max(np.abs(ours - theirs) / np.maximum(1, theirs)))  # Unlike max, it passes a NaN on.
    # With the ids, since a model this small may say nothing at all.
    texts = ([f"{record['id']} {record['hypothesis']}" for record in records] for records in (right, scored))
    return error_rate(next(texts), next(texts), "cer")
