"""The processes of one job: their device, their precision, and how they agree."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh

from snaketune.config.train import Precision
from snaketune.tasks.weight_types import HALF_TYPES
from snaketune.training.distributed import cuda
from snaketune.training.requests import NCCL_PATIENCE_SECONDS, RANK_PATIENCE_SECONDS
from snaketune.workflow.runtime import Runtime

T = TypeVar("T")

_PATIENCE = timedelta(seconds=RANK_PATIENCE_SECONDS)


class Ranks:
    """Gradients and shards travel between the devices. All else goes between the hosts over gloo, and stalls no GPU."""

    def __init__(self, runtime: Runtime) -> None:
        torch.set_num_threads(runtime.threads)
        self.device = torch.device("cpu") if runtime.device == "cpu" else cuda.start_device()
        if int(os.environ.get("WORLD_SIZE", 1)) > 1 and not dist.is_initialized():  # Ray has done it.
            dist.init_process_group("gloo", timeout=_PATIENCE)
        self.world_size, self.rank = (dist.get_world_size(), dist.get_rank()) if dist.is_initialized() else (1, 0)
        if self.world_size != runtime.ranks:
            raise RuntimeError(f"{runtime.ranks} ranks were started, but {self.world_size} found each other")
        self.asked_to_stop = False
        self.card_share = runtime.card_share
        self.may_grow = bool(runtime.ranks == 1 and runtime.budget and runtime.budget.ranks != "given")
        """Whether the launcher would start the job on more cards."""
        self.on_this_node = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        self.hosts = self._devices = None
        if self.world_size > 1 and self.device.type == "cuda":
            self.hosts = dist.new_group(backend="gloo", timeout=_PATIENCE)
            self._devices = dist.new_group(backend="nccl", timeout=timedelta(seconds=NCCL_PATIENCE_SECONDS))
            self.barrier()  # A rank that is slow to start must not count against NCCL.
            cuda.start_nccl(self._devices, self.device)

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def stop_gently_on_signals(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: setattr(self, "asked_to_stop", True))

    def stop_gently_without(self, file: Path) -> None:
        def watch() -> None:
            while file.exists():
                time.sleep(0.2)
            self.asked_to_stop = True

        if self.is_main:
            file.touch()
            threading.Thread(target=watch, daemon=True).start()

    def all_reduce(self, tensor: torch.Tensor) -> None:
        """Sums a tensor of the device over the ranks, in place."""
        if self.world_size > 1:
            dist.all_reduce(tensor, group=self._devices)

    def mesh(self) -> DeviceMesh:
        group: Any = self._devices or dist.group.WORLD
        return DeviceMesh.from_group(group, self.device.type)

    def all_min(self, number: int) -> int:
        least = torch.tensor(number)
        if self.world_size > 1:
            dist.all_reduce(least, dist.ReduceOp.MIN, group=self.hosts)
        return int(least)

    def any(self, *flags: bool) -> list[bool]:
        """Tells for each flag whether some rank has raised it."""
        votes = torch.tensor(flags, dtype=torch.int32)
        if self.world_size > 1:
            dist.all_reduce(votes, group=self.hosts)
        return votes.bool().tolist()

    def barrier(self) -> None:
        self.any(True)

    def gather(self, records: list[Any]) -> list[Any]:
        if self.world_size == 1:
            return records
        by_rank: list[Any] = [None] * self.world_size
        dist.all_gather_object(by_rank, records, group=self.hosts)
        return [record for part in by_rank for record in part]

    def broadcast(self, value: T) -> T:
        return self.gather([value] if self.is_main else [])[0]

    @contextmanager
    def in_turns(self, wanted: bool) -> Iterator[None]:
        """The ranks of a node go through this one after another. They exchange nothing meanwhile."""
        turns = -self.all_min(-self.on_this_node) if wanted else 0
        own = int(os.environ.get("LOCAL_RANK", 0)) if wanted else 0
        for _ in range(own):
            self.barrier()
        try:
            yield
        finally:
            for _ in range(own, turns):
                self.barrier()

    def choose_precision(self, wanted: Precision) -> Precision:
        """All ranks choose alike: fp16's gradients are scaled, and must not be added to bf16's."""
        if wanted == "auto":
            [one_lacks_bf16] = self.any(not has_bf16(self.device))
            wanted = "bf16" if not one_lacks_bf16 else "fp16" if self.device.type == "cuda" else "fp32"
        return wanted

    def autocast(self, precision: Precision) -> AbstractContextManager[Any]:
        return torch.autocast(self.device.type, dtype=HALF_TYPES.get(precision), enabled=precision in HALF_TYPES)

    def hardware(self) -> dict[str, Any]:
        on_cuda = self.device.type == "cuda"
        name = (
            torch.cuda.get_device_name(self.device) if on_cuda else f"CPU ({torch.backends.cpu.get_cpu_capability()})"
        )
        return {"device": name, "ranks": self.world_size, "threads": torch.get_num_threads()}


def has_bf16(device: torch.device) -> bool:
    """Only hardware counts: emulated, bf16 is several times slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
