"""The precisions in which a model can run."""

from collections.abc import Callable

from snaketune.config.train import Precision
from snaketune.tasks.text.prepare import TextMetadata
from snaketune.utils.errors import UserError
from snaketune.workflow.params import EvaluateParams, TrainParams


def usable_precision(params: TrainParams | EvaluateParams, choose: Callable[[Precision], Precision]) -> Precision:
    """`choose` settles `auto` by the hardware."""
    asked = params.train.precision if isinstance(params, TrainParams) else params.evaluate.precision
    chosen = choose(asked)
    if (
        chosen != "fp16"
        or params.task != "text_seq2seq"
        or not TextMetadata.read(params.paths.tokenizer).overflows_in_fp16
    ):
        return chosen
    if asked == "fp16":
        raise UserError(f"{params.model.pretrained} overflows in fp16, as T5 models do. Set precision to auto or bf16.")
    return "fp32"
