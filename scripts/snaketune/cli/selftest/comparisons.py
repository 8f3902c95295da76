"""One row of the selftest's table: a case trained, resumed and scored, each against the reference."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow.parquet as pq
import torch

from snaketune.cli.selftest.cases import Case, cases
from snaketune.cli.selftest.reference import Reference, losses_in
from snaketune.cli.selftest.table import Row
from snaketune.evaluation.error_rates import error_rate
from snaketune.launch.ranks import keeping_ranks, launch
from snaketune.training.distributed.cuda import allow_tf32
from snaketune.training.distributed.ranks import Ranks
from snaketune.training.requests import Request
from snaketune.training.scoring import run_tests
from snaketune.training.trainer import Trainer
from snaketune.utils.errors import describe
from snaketune.workflow.params import EvaluateParams, TrainParams
from snaketune.workflow.paths import TrainingPaths
from snaketune.workflow.runtime import CardBudget, Runtime

_STEPS_TO_REPLAY = 24  # Enough for some shape to come three times.


def check(row: Row, case: Case, runtime: Runtime, ranks: Ranks) -> Row:
    """All ranks call this, and the main one's answer counts."""
    reference, folder = Reference.read(case), row.folder
    if row.mode in ("replayed", "recomputed"):
        return _check_with_dropout(row, case, runtime, ranks)
    mode = {"compile": row.mode == "compiled", "shard": row.mode == "sharded"}
    request = case.training(runtime, folder, precision=row.precision, **mode)

    trainer = _start(request, ranks, row)
    trainer.train_step()
    gradient = trainer.stepper.gradients.whole()
    errors = {"gradient": _distance(gradient, reference.first_gradient)}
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


def _check_with_dropout(row: Row, case: Case, runtime: Runtime, ranks: Ranks) -> Row:
    """Dropout's masks differ between devices, so the plain step on the same device is the reference here."""
    train = {"dropout": 0.1, "precision": row.precision, "steps": _STEPS_TO_REPLAY, "learning_rate": 1e-4}
    plain = _start(case.training(runtime, row.folder / "plain", **train), ranks, row)
    plain.stepper.passes.is_on = plain.stepper.updates.is_on = False
    recomputes = row.mode == "recomputed"
    tested = _start(case.training(runtime, row.folder, **train, activation_checkpointing=recomputes), ranks, row)
    is_graphed = tested.stepper.passes.is_on
    if not (recomputes or is_graphed):
        return row.model_copy(update={"skipped": "LayerDrop rules CUDA graphs out"})
    errors = []
    for _ in range(2 if recomputes else _STEPS_TO_REPLAY):
        plain.train_step()
        tested.train_step()
        errors.append(_distance(tested.stepper.gradients.whole(), plain.stepper.gradients.whole()))
    if is_graphed and not all(work.is_on and work.replays for work in (tested.stepper.passes, tested.stepper.updates)):
        return row.failed("the step was not replayed as a CUDA graph")
    return row.model_copy(update={"errors": {"gradient": float(np.max(errors))}})


def _distance(found: torch.Tensor, right: torch.Tensor) -> float:
    return float((found - right).norm() / right.norm())


def _start(request: Request, ranks: Ranks, row: Row) -> Trainer:
    assert isinstance(request.params, TrainParams)
    allow_tf32(False)  # as in a fresh process
    trainer = Trainer(request.params, request, ranks)
    if row.mode == "out of memory":
        trainer.task.register_forward_hook(_exhaust_memory)
    return trainer


def _exhaust_memory(task: Any, arguments: tuple, _output: Any) -> None:
    """Asks the allocator for more than the card has, unless the micro-batch holds one example."""
    inputs = arguments[0]
    if len(inputs.get("audio", inputs.get("input_ids"))) > 1:
        torch.empty(2 * torch.cuda.mem_get_info(task.device)[1], dtype=torch.uint8, device=task.device)
        raise RuntimeError("asking for twice the card's memory did not fail")


def _finish(trainer: Trainer, reference: Reference) -> float:
    start = trainer.progress.step
    trainer.run()
    trainer.ranks.barrier()
    losses = losses_in(trainer.paths)
    trainer.ranks.barrier()  # The next trainer cuts the history back.
    return reference.distance(losses, start)


def _score(request: Request, ranks: Ranks, reference: Reference) -> float:
    """Gives the share of characters that differ, or the largest relative difference in an example's loss."""
    assert isinstance(request.params, EvaluateParams)
    allow_tf32(False)
    run_tests(request.params, request, ranks)
    ranks.barrier()
    scored, right = (
        sorted(records, key=lambda record: (record["id"], record.get("window")))
        for records in (pq.read_table(request.records("test")).to_pylist(), reference.records)
    )
    if [record["id"] for record in scored] != [record["id"] for record in right]:
        return 1.0
    if request.params.metric == "perplexity":
        ours, theirs = (np.array([record["loss"] for record in records]) for records in (scored, right))
        return float(np.max(np.abs(ours - theirs) / np.maximum(1, theirs)))  # Unlike max, it passes a NaN on.
    # With the ids, since a model this small may say nothing at all.
    texts = ([f"{record['id']} {record['hypothesis']}" for record in records] for records in (right, scored))
    return error_rate(next(texts), next(texts), "cer")


def check_launched(runtime: Runtime) -> Iterator[Row]:
    """Trains as a run does: through its launcher, one trial after another, and on one rank in a share of a card."""
    if runtime.device == "cuda":
        runtime = runtime.model_copy(update={"budget": CardBudget(cards=runtime.ranks, jobs_per_card=8)})
    with keeping_ranks():
        for case in cases():
            row = Row(model=case.name, ranks=runtime.ranks, precision="fp32", mode="launched")
            try:
                launch(request := case.training(runtime, row.folder))
            except Exception as error:
                yield row.failed(describe(error))
            else:
                losses = losses_in(TrainingPaths(request.folder))
                yield row.model_copy(update={"errors": {"losses": Reference.read(case).distance(losses)}})
