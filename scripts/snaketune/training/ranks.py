"""The processes of one job: their device, their precision, and how they agree."""

import resource
import signal
import sys
import threading
import time
from contextlib import AbstractContextManager
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from accelerate import Accelerator
from accelerate.utils import InitProcessGroupKwargs, gather_object

from snaketune.config.train import Precision
from snaketune.errors import UserError
from snaketune.pipeline.jobs import Runtime
from snaketune.training.requests import RANK_PATIENCE_SECONDS

_TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
_PATIENCE = timedelta(seconds=RANK_PATIENCE_SECONDS)


class Ranks:
    def __init__(self, runtime: Runtime) -> None:
        on_cpu = runtime.device == "cpu"
        if not on_cpu and not torch.cuda.is_available():
            raise UserError("This job was given a GPU, but torch cannot use it. Check the driver, or set device: cpu.")
        # Without `cpu=True`, ranks on the CPU would each train alone, in silence.
        accelerator = Accelerator(cpu=on_cpu, kwargs_handlers=[InitProcessGroupKwargs(timeout=_PATIENCE)])
        if accelerator.num_processes != runtime.ranks:
            raise RuntimeError(f"{runtime.ranks} ranks were started, but {accelerator.num_processes} found each other")
        torch.set_num_threads(runtime.threads)
        self.count: int = accelerator.num_processes
        self.index: int = accelerator.process_index
        self.device = torch.device("cpu") if on_cpu else accelerator.device
        self.asked_to_stop = False
        # Flags travel between the hosts' CPUs: reading one back from a GPU would stall it at every step.
        self._flags = dist.new_group(backend="gloo", timeout=_PATIENCE) if self.count > 1 and not on_cpu else None

    @property
    def is_first(self) -> bool:
        return self.index == 0

    def stop_gently_on_signals(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: setattr(self, "asked_to_stop", True))

    def stop_gently_without(self, file: Path) -> None:
        def watch() -> None:
            while file.exists():
                time.sleep(0.2)
            self.asked_to_stop = True

        if self.is_first:
            file.touch()
            threading.Thread(target=watch, daemon=True).start()

    def any(self, *flags: bool) -> list[bool]:
        """For each flag, whether some rank has raised it."""
        votes = torch.tensor(flags, dtype=torch.int32)
        if self.count > 1:
            dist.all_reduce(votes, group=self._flags)
        return votes.bool().tolist()

    def gather(self, records: list[Any]) -> list[Any]:
        return gather_object(records) if self.count > 1 else records

    def choose_precision(self, wanted: Precision) -> Precision:
        on_cuda = self.device.type == "cuda"
        if wanted == "auto":
            wanted = "bf16" if has_bf16(self.device) else "fp16" if on_cuda else "fp32"
        # Whoever asks for fp32 means all of its digits.
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = wanted != "fp32"
        return wanted

    def autocast(self, precision: Precision) -> AbstractContextManager[Any]:
        return torch.autocast(self.device.type, dtype=_TYPES.get(precision), enabled=precision in _TYPES)

    def hardware(self) -> dict[str, Any]:
        on_cuda = self.device.type == "cuda"
        name = (
            torch.cuda.get_device_name(self.device) if on_cuda else f"CPU ({torch.backends.cpu.get_cpu_capability()})"
        )
        return {"device": name, "ranks": self.count, "threads": torch.get_num_threads()}


def peak_memory_bytes(device: torch.device) -> int:
    """The most that this process has held so far."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def has_bf16(device: torch.device) -> bool:
    """In hardware: emulated, it is several times slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
