"""One rank: `torchrun -m snaketune.cli.selftest.worker RUNTIME COMPILE FIRST_ROW`. It prints JSON lines."""

import os
import sys
import traceback
from collections.abc import Iterator
from itertools import islice

from snaketune.cli.selftest.cases import COMPILED, Case, cases
from snaketune.cli.selftest.comparisons import check
from snaketune.cli.selftest.table import BEGUN_PREFIX, ROW_PREFIX, Row
from snaketune.training.compilation import NoCompilerError
from snaketune.training.distributed.ranks import Ranks
from snaketune.utils.errors import describe
from snaketune.utils.watchdog import end_with_owner
from snaketune.workflow.runtime import Runtime


def _planned(ranks: Ranks, with_compile: bool) -> Iterator[tuple[Row, Case]]:
    usual, on_cuda = ranks.choose_precision("auto"), ranks.device.type == "cuda"
    for case in cases():
        row = Row(model=case.name, ranks=ranks.world_size, precision=usual)
        for precision in ("fp32", "fp16") if on_cuda and usual == "fp16" else ("fp32", "bf16", "fp16"):
            yield row.model_copy(update={"precision": precision}), case
        if ranks.world_size > 1:
            for precision in ("fp32", usual) if usual != "fp32" else ("fp32", "bf16"):
                yield row.model_copy(update={"precision": precision, "mode": "sharded"}), case
        yield row.model_copy(update={"precision": "fp32", "mode": "recomputed"}), case
        if on_cuda:
            yield row.model_copy(update={"precision": "fp32", "mode": "replayed"}), case
            yield row.model_copy(update={"mode": "out of memory"}), case
        if with_compile and case.name in COMPILED:
            yield row.model_copy(update={"mode": "compiled"}), case


def _print(prefix: str, row: Row) -> None:
    os.write(1, f"{prefix}{row.model_dump_json()}\n".encode())  # In one piece, since all ranks share the pipe.


def _work(runtime: Runtime, with_compile: bool, first_row: int) -> None:
    row = Row(model="start", ranks=runtime.ranks, precision="-")
    try:
        ranks = Ranks(runtime)
        for row, case in islice(_planned(ranks, with_compile), first_row, None):
            if ranks.is_main:
                _print(BEGUN_PREFIX, row)
            ranks.barrier()
            try:
                result = check(row, case, runtime, ranks)
            except NoCompilerError as error:
                result = row.model_copy(update={"skipped": str(error)})
            except Exception as error:
                if ranks.world_size > 1:  # The others may be waiting for this one.
                    raise
                traceback.print_exc()
                result = row.failed(describe(error))
            if ranks.is_main:
                _print(ROW_PREFIX, result)
        ranks.barrier()
    except Exception as error:
        _print(BEGUN_PREFIX, row.failed(describe(error)))
        raise


if __name__ == "__main__":
    end_with_owner()
    status = 0
    try:
        _work(Runtime.model_validate_json(sys.argv[1]), sys.argv[2] == "True", int(sys.argv[3]))
    except Exception:
        traceback.print_exc()
        status = 1
    os._exit(status)  # Tearing torch down can hang when another rank is gone.
