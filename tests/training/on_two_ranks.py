"""Run under torchrun: carries out several requests for the price of one start, and notes what the tests ask about."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import torch
import torch.distributed as dist

from snaketune.training.distributed.shards import local
from snaketune.training.requests import Request
from snaketune.training.trainer import Trainer
from snaketune.training.worker import work


def run_on_ranks(requests, count=2, check=True, **variables):
    for request in requests:
        request.file.write_text(request.model_dump_json())
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    script = [__file__, *(str(request.file) for request in requests)]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"} | variables
    return subprocess.run([*torchrun, f"--nproc-per-node={count}", *script], check=check, env=environment, timeout=1200)


def held_bytes(trainer):
    """By the memory behind the tensors, so that a shard that is a view of the whole counts as the whole."""
    weights = list(trainer.task.parameters())
    kinds = {
        "weights": weights,
        "gradients": [weight.grad for weight in weights if weight.grad is not None],
        "optimizer": [tensor for kind in trainer.stepper.optimizers.state().values() for tensor in kind.values()],
    }
    storages = {kind: [local(tensor).untyped_storage() for tensor in tensors] for kind, tensors in kinds.items()}
    return {kind: sum({each.data_ptr(): each.nbytes() for each in found}.values()) for kind, found in storages.items()}


def main():
    all_reduce, train_step, exchanges = dist.all_reduce, Trainer.train_step, []

    def counted(tensor, *arguments, **options):
        exchanges.extend([tensor.numel()] if tensor.is_floating_point() else [])
        return all_reduce(tensor, *arguments, **options)

    def observed(trainer):
        train_step(trainer)
        folder, rank = trainer.paths.root, trainer.ranks.rank
        if trainer.progress.step == 1:
            (folder / f"held_{rank}.json").write_text(json.dumps(held_bytes(trainer)))
            if "NO_GRADIENT" not in os.environ:
                torch.save(trainer.stepper.gradients.whole(), folder / f"gradient_{rank}.pt")
        if rank == 1 and str(trainer.progress.step) == os.environ.get("KILL_AT_STEP"):
            os.kill(os.getpid(), signal.SIGKILL)

    dist.all_reduce, Trainer.train_step = counted, observed
    if "STAND_IN_GPU" in os.environ:
        sys.path.append(str(Path(__file__).parents[2]))
        from tests.stand_in_gpu import StandInGpu

        main.gpu = StandInGpu().__enter__()
    if "NO_ROOM_FOR_FP32" in os.environ:
        from snaketune.training import scoring

        def noted(task, spec, load=scoring.load_task):
            Path("held_in").write_text(spec.precision)
            return load(task, spec)

        scoring.fits_twice, scoring.load_task = lambda _, ranks: ranks.rank == 0, noted
    for file in sys.argv[1:]:
        request = Request.model_validate_json(Path(file).read_bytes())
        exchanges.clear()
        work(request)
        if os.environ["RANK"] == "0":
            (request.folder / "exchanges").write_text(str(len(exchanges)))
    os._exit(0)


if __name__ == "__main__":
    main()
