"""One rank: `torchrun -m snaketune.training.worker REQUEST`, or `work` under Ray."""

import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import TYPE_CHECKING

from snaketune.training.requests import READY_FOR_NEXT, TAKES_MORE, Request
from snaketune.utils.console import start_logging
from snaketune.utils.errors import UserError, describe, is_out_of_memory
from snaketune.utils.imports import without_garbage_collection
from snaketune.utils.versions import require_supported_versions
from snaketune.utils.watchdog import end_with_owner
from snaketune.workflow.params import TrainParams

if TYPE_CHECKING:
    from snaketune.training.distributed.ranks import Ranks

OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1", "TOKENIZERS_PARALLELISM": "false"}


def work(request: Request, takes_more: bool = False) -> None:
    start_logging(request.params.label)
    os.environ.update(OFFLINE)
    try:
        require_supported_versions()
        preload()
        with _started(request) as ranks:
            while _carry_out(request, ranks) and takes_more and (following := _next_request(ranks)):
                request = following
    except Exception as error:
        request.record_failure(describe(error))
        raise


def preload() -> None:
    with without_garbage_collection():
        for module in ("transformers.modeling_utils", "snaketune.training.scoring", "snaketune.training.trainer"):
            import_module(module)


@contextmanager
def _started(request: Request) -> Iterator["Ranks"]:
    from snaketune.training.distributed.heartbeat import Heartbeat
    from snaketune.training.distributed.ranks import Ranks
    from snaketune.training.memory import keep_to_share

    heartbeat = Heartbeat(request) if request.runtime.nodes > 1 else None
    ranks = Ranks(request.runtime)
    keep_to_share(ranks)
    if heartbeat:
        heartbeat.start(ranks)
    try:
        yield ranks
    except RuntimeError:
        if heartbeat:
            heartbeat.wait_for_diagnosis()
        raise
    if heartbeat:
        heartbeat.stop()


def _carry_out(request: Request, ranks: "Ranks") -> bool:
    """Returns whether the job's share of the card was enough."""
    from snaketune.training.graphs import SpoiltRecordingError
    from snaketune.training.memory import ShareTooSmallError
    from snaketune.training.scoring import run_tests
    from snaketune.training.timing import TimedTrainer
    from snaketune.training.trainer import Trainer

    try:
        if isinstance(request.params, TrainParams):
            (TimedTrainer if request.runtime.is_timing else Trainer)(request.params, request, ranks).run()
        else:
            run_tests(request.params, request, ranks)
        ranks.barrier()
        return True
    except SpoiltRecordingError:
        request.spoilt_recording.touch()
        raise
    except ShareTooSmallError as need:
        request.room_needed.write_text(str(need.cards))
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        if ranks.card_share == 1:
            raise UserError(
                "The GPU ran out of memory where smaller micro-batches cannot help: in the model itself or its "
                "optimizer. See with nvidia-smi whether another program holds some; else set train.shard: true on "
                "several GPUs, or train.lora: {}, or take a smaller model."
            ) from error
        request.room_needed.write_text("0")
    return False


def _next_request(ranks: "Ranks") -> Request | None:
    from snaketune.training.memory import start_afresh

    line = b""
    if ranks.is_main:
        print(READY_FOR_NEXT, file=sys.stderr, flush=True)
        line = sys.stdin.buffer.readline()
    if not (line := ranks.broadcast(line)):
        return None
    start_afresh(ranks.device)
    return Request.read(os.fsdecode(line.removesuffix(b"\n")))


def main() -> None:
    end_with_owner()
    status = 0
    try:
        work(Request.read(sys.argv[1]), TAKES_MORE in sys.argv[2:])
    except Exception as error:
        print(error if isinstance(error, UserError) else traceback.format_exc(), file=sys.stderr)
        status = 1
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)  # Tearing torch down takes a second, and can hang when another rank is gone.


if __name__ == "__main__":
    main()
