"""The precisions in which a model can run."""

from collections.abc import Callable

from snaketune.config.train import Precision
from snaketune.errors import UserError
from snaketune.pipeline.jobs import EvaluateJob, TrainJob
from snaketune.tasks.text.prepare import TextMetadata


def usable_precision(job: TrainJob | EvaluateJob, choose: Callable[[Precision], Precision]) -> Precision:
    """`choose` settles `auto` by the hardware."""
    asked = job.train.precision if isinstance(job, TrainJob) else job.evaluate.precision
    chosen = choose(asked)
    if chosen != "fp16" or job.task != "text_seq2seq" or not TextMetadata.read(job.paths.tokenizer).overflows_in_fp16:
        return chosen
    if asked == "fp16":
        raise UserError(f"{job.model.pretrained} overflows in fp16, as T5 models do. Set precision to auto or bf16.")
    return "fp32"
