"""Running a finished model over the test sets. The `evaluate` step turns the records into scores."""

import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from numpy.typing import NDArray

from snaketune.config.train import Precision
from snaketune.store.rows import Rows
from snaketune.tasks.base import HeadlessError, ModelSpec, load_task
from snaketune.tasks.weight_types import HALF_TYPES, stored_type
from snaketune.training.batching import Batcher
from snaketune.training.checkpoints import save_model
from snaketune.training.distributed.ranks import Ranks
from snaketune.training.distributed.strategy import check_fast_path, detect_language, parallelize, try_prompts
from snaketune.training.inference import score_examples, use_tf32_if_scores_hold
from snaketune.training.memory import fits_twice, gathering_budget_bytes
from snaketune.training.precision import usable_precision
from snaketune.training.requests import Request
from snaketune.utils.files import write_json
from snaketune.utils.weight_files import stored_bytes
from snaketune.workflow.adapter_folder import is_adapter
from snaketune.workflow.params import EvaluateParams
from snaketune.workflow.paths import CACHE, TrainingPaths
from snaketune.workflow.prepared import pretrained_folder

if TYPE_CHECKING:
    from snaketune.tasks.speech.ctc.model import CtcRecognizer

BYTES_PER_ACTIVATION = 1.0  # Without a backward pass, few activations live at once.


def run_tests(params: EvaluateParams, request: Request, ranks: Ranks) -> None:
    began = time.monotonic()
    torch.manual_seed(0)
    precision, performance = usable_precision(params, ranks.choose_precision), request.runtime.performance
    spec = _spec_to_score(params, request.weights, precision, ranks)
    spec = replace(spec, may_link_weights=spec.weights is not None and spec.weights.is_relative_to(CACHE))
    try:
        strategy = parallelize(partial(load_task, params.task, spec), spec.weights, ranks, performance.shard, precision)
    except HeadlessError as reason:
        if ranks.is_main:
            write_json(request.outcome, {"unavailable": str(reason)})
        return
    task = strategy.task
    task.gives_confidence = bool(params.teacher)
    test_sets = _test_sets(params, request)
    examples = {name: task.examples(store, rows, params.evaluate) for name, (store, rows) in test_sets.items()}
    for held_out in examples.values():
        detect_language(strategy, held_out)
    if len(first := next(iter(examples.values()))):
        check_fast_path(strategy, first, precision)
    decoding = params.evaluate.model_copy(update={"precision": precision})
    if strategy.is_sharded:
        strategy.working_bytes = gathering_budget_bytes(ranks)
    elif spec.precision != precision:
        strategy.working_bytes = 4 * max(weight.numel() for weight in task.parameters())
    batcher = Batcher(strategy, performance.micro_batch_size, BYTES_PER_ACTIVATION)
    outcome: dict[str, Any] = (
        {"symbols": cast("CtcRecognizer", task).keep_frames()} if params.uses_language_model else {}
    )
    start = time.monotonic()
    if precision == "fp32" and use_tf32_if_scores_hold(strategy, max(examples.values(), key=len), batcher, decoding):
        outcome["tf32"] = True
    for name, held_out in examples.items():
        records = score_examples(strategy, held_out, batcher, decoding)
        if ranks.is_main:
            pq.write_table(pa.Table.from_pylist(records), request.records(name))
    prompts = try_prompts(strategy, decoding.prompts, precision)
    if params.is_validation:
        strategy.gather_on_main()
    if ranks.is_main:
        if params.is_validation:
            save_model(task, TrainingPaths(request.folder).model)
        outcome |= {"prompts": prompts, "seconds": time.monotonic() - start}
        if request.runtime.is_timing:
            count = sum(len(rows) for _, rows in test_sets.values())
            outcome |= {"loading_seconds": start - began, "rows": count}
        write_json(request.outcome, outcome)


def _spec_to_score(params: EvaluateParams, weights: Path | None, precision: Precision, ranks: Ranks) -> ModelSpec:
    """Where fp32 weights would not fit, a 16-bit checkpoint stays as it is, and is widened a matrix at a time."""
    base = pretrained_folder(params.paths)
    adapter = next((each for each in ([weights, weights / "adapter"] if weights else []) if is_adapter(each)), None)
    stored = base if adapter else weights
    [lacks_room] = ranks.any(not fits_twice(stored_bytes(stored) // ranks.world_size, ranks))
    if stored and precision == "fp32" and lacks_room:
        half = next((name for name, dtype in HALF_TYPES.items() if dtype == stored_type(stored)), None)
        if half:
            return ModelSpec(params.model, stored, params.paths.tokenizer, None, cast(Precision, half), adapter)
    if adapter != weights:  # The merged weights beside it are faster.
        stored, adapter = weights, None
    return ModelSpec(params.model, stored, params.paths.tokenizer, None, precision, adapter)


def _test_sets(params: EvaluateParams, request: Request) -> dict[str, tuple[Rows, NDArray]]:
    if request.fold:
        return {"test": (Rows(request.fold.pool), np.load(request.fold.positions))}
    files = params.clip_rows if request.runtime.is_timing else params.rows  # One recording may take an hour.
    stores = {name: Rows(file) for name, file in files.items()}
    return {name: (store, request.scored_rows(store)) for name, store in stores.items()}
