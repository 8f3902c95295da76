"""One rank: `torchrun -m snaketune.training.worker REQUEST`, or `work` under Ray."""

import gc
import os
import sys
import traceback
from importlib import import_module
from pathlib import Path

from snaketune.console import start_logging
from snaketune.errors import UserError, describe
from snaketune.pipeline.jobs import TrainJob
from snaketune.training.requests import Request
from snaketune.versions import require_supported_versions
from snaketune.watchdog import end_with_owner

OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1", "TOKENIZERS_PARALLELISM": "false"}


def work(request: Request) -> None:
    start_logging(request.job.label)
    os.environ.update(OFFLINE)
    try:
        _work(request)
    except Exception as error:
        request.record_failure(describe(error))
        raise


def preload() -> None:
    gc.disable()  # Collecting while these are imported takes a second and finds nothing.
    for module in ("transformers.modeling_utils", "snaketune.evaluation.runner", "snaketune.training.trainer"):
        import_module(module)
    gc.freeze()
    gc.enable()


def _work(request: Request) -> None:
    require_supported_versions()
    preload()

    from snaketune.evaluation.runner import run_tests
    from snaketune.training.heartbeat import Heartbeat
    from snaketune.training.memory import is_out_of_memory
    from snaketune.training.ranks import Ranks
    from snaketune.training.timing import TimedTrainer
    from snaketune.training.trainer import Trainer

    heartbeat = Heartbeat(request) if request.runtime.nodes > 1 else None
    ranks = Ranks(request.runtime)
    if heartbeat:
        heartbeat.start(ranks)
    try:
        if isinstance(request.job, TrainJob):
            (TimedTrainer if request.runtime.is_timing else Trainer)(request.job, request, ranks).run()
        else:
            run_tests(request.job, request, ranks)
        ranks.barrier()
    except RuntimeError as error:
        if heartbeat:
            heartbeat.wait_for_diagnosis()
        if not is_out_of_memory(error):
            raise
        raise UserError(
            "The GPU ran out of memory where smaller micro-batches cannot help: in the model itself or its optimizer. "
            "See with nvidia-smi whether another program holds some; else set train.shard: true on several GPUs, or "
            "train.lora: {}, or take a smaller model."
        ) from error
    if heartbeat:
        heartbeat.stop()


def main() -> None:
    end_with_owner()
    status = 0
    try:
        work(Request.model_validate_json(Path(sys.argv[1]).read_bytes()))
    except Exception as error:
        print(error if isinstance(error, UserError) else traceback.format_exc(), file=sys.stderr)
        status = 1
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)  # Tearing torch down takes a second, and can hang when another rank is gone.


if __name__ == "__main__":
    main()
