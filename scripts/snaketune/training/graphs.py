"""CUDA graphs: work that comes again at a shape is recorded once, and from then on costs the host one call.

A small model's kernels end sooner than Python can launch them, so without this its GPU mostly waits.
"""

import os
import warnings
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, ClassVar
from weakref import WeakSet

import torch

from snaketune.tasks.inputs import Inputs, to_device
from snaketune.utils.console import log
from snaketune.utils.errors import UserError, describe

_MOST_GRAPHS = 128  # Each keeps its inputs on the device.

warnings.filterwarnings("ignore", "Synchronization debug mode is a prototype|This instance was constructed with capt")


class SpoiltRecordingError(UserError):
    """CUDA gave up on a recording, and torch's generator and allocator are then left in its midst."""


@dataclass(frozen=True)
class _Recording:
    graph: Any
    inputs: Inputs


class Graphed:
    """Calls `work` with its inputs on the device, or replays an earlier call.

    `work` leaves its results in tensors that exist already, and the host decides nothing in it but by the inputs'
    shapes. If it reads from the device, it is simply never replayed.
    """

    _all: ClassVar[WeakSet["Graphed"]] = WeakSet()

    def __init__(self, work: Callable[[Inputs], None], device: torch.device, wanted: bool) -> None:
        self._work, self._device = work, device
        self.is_on = wanted and device.type == "cuda" and os.environ.get("SNAKETUNE_CUDA_GRAPHS") != "off"
        self.replays = 0
        """Of a graph after the call that recorded it."""
        self._seen: set[Hashable] = set()
        self._recordings: dict[Hashable, _Recording] = {}
        self._all.add(self)
        self.forget_all()  # Those of an earlier training would otherwise go whenever garbage is collected.
        if self.is_on and torch.cuda.current_stream() == torch.cuda.default_stream():
            torch.cuda.synchronize()
            torch.cuda.set_stream(torch.cuda.Stream())  # The default stream cannot be recorded.

    @classmethod
    def forget_all(cls) -> None:
        """Graphs go only together: destroying one frees cuBLAS's workspace, which the others on its stream use."""
        for each in cls._all:
            each.replays = 0
            each._seen.clear()
            each._recordings.clear()

    def __call__(self, inputs: Inputs, may_record: bool = True) -> None:
        shapes = _shapes_of(inputs) if self.is_on else None
        if recording := self._recordings.get(shapes):
            for name, value in inputs.items():
                if isinstance(value, torch.Tensor):
                    recording.inputs[name].copy_(value.pin_memory(), non_blocking=True)
            recording.graph.replay()
            self.replays += 1
            return
        inputs = to_device(inputs, self._device)
        # The first call at a shape lets libraries make their plans, which cannot be done while recording.
        is_due = may_record and shapes in self._seen and len(self._recordings) < _MOST_GRAPHS
        if is_due and (graph := self._record(inputs)):
            self._recordings[shapes] = _Recording(graph, inputs)
            graph.replay()
            return
        if self.is_on:
            self._seen.add(shapes)
        self._work(inputs)

    def _record(self, inputs: Inputs) -> Any:
        """Runs nothing on the device. The graphs share their memory, since none keeps anything in it."""
        graph, earlier = torch.cuda.CUDAGraph(), next(iter(self._recordings.values()), None)
        torch.cuda.empty_cache()  # The allocator cannot free anything while recording.
        graph.capture_begin(pool=earlier.graph.pool() if earlier else None, capture_error_mode="thread_local")
        try:
            torch.cuda.set_sync_debug_mode("error")  # A read-back then fails before it can spoil the stream.
            self._work(inputs)
        except Exception as error:
            log.debug("no CUDA graphs for this model: %s", describe(error).splitlines()[0])
            self.is_on = False
        finally:
            torch.cuda.set_sync_debug_mode("default")
        try:
            graph.capture_end()
        except RuntimeError as error:
            raise SpoiltRecordingError(f"A CUDA graph could not be recorded: {error}") from error
        if self.is_on:
            return graph
        self.forget_all()
        return None


def _shapes_of(inputs: Inputs) -> Hashable:
    return tuple(
        (name, value.shape if isinstance(value, torch.Tensor) else repr(value)) for name, value in inputs.items()
    )
