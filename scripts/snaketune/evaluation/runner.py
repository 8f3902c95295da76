"""Running a finished model over the test sets. The `evaluate` step turns the records into scores."""

import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

from snaketune.files import write_json
from snaketune.pipeline.jobs import EvaluateJob
from snaketune.pipeline.paths import held_out_part
from snaketune.store import Rows
from snaketune.tasks.base import HeadlessError, ModelSpec, load_task
from snaketune.training.batching import Batcher
from snaketune.training.inference import score_examples
from snaketune.training.ranks import Ranks
from snaketune.training.requests import Request

BYTES_A_VALUE = 1.0  # Without a backward pass, few activations live at once.


def run_tests(job: EvaluateJob, request: Request, ranks: Ranks) -> None:
    torch.manual_seed(0)
    try:
        task = load_task(job.task, ModelSpec(job.model, request.weights, job.paths.tokenizer))
    except HeadlessError as reason:
        if ranks.is_first:
            write_json(request.outcome, {"unavailable": str(reason)})
        return
    task.to(ranks.device)
    decoding = job.evaluate.model_copy(update={"precision": ranks.choose_precision(job.evaluate.precision)})
    batcher = Batcher(task, ranks, request.runtime.pacing.micro_batch_size, BYTES_A_VALUE)
    start = time.monotonic()
    for name in job.test_sets:
        rows = Rows(job.paths.rows(held_out_part(name)))
        examples = task.examples(rows, np.arange(len(rows)), decoding)
        task.detect_language(examples)
        records = score_examples(task, examples, ranks, batcher, decoding)
        if ranks.is_first:
            pq.write_table(pa.Table.from_pylist(records), request.records(name))
    if ranks.is_first:
        with torch.no_grad():
            prompts = task.try_prompts(decoding.prompts)
        write_json(request.outcome, {"prompts": prompts, "seconds": time.monotonic() - start})
