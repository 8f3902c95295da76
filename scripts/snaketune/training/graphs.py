"""CUDA graphs: work that comes again at a shape is recorded once, and from then on costs the host one call.

A small model's kernels end sooner than Python can launch them, so without this its GPU mostly waits.
"""

import warnings
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch

from snaketune.console import log
from snaketune.errors import describe
from snaketune.tasks.inputs import Inputs, to_device

_MOST_GRAPHS = 128  # Each keeps its inputs on the device.

warnings.filterwarnings("ignore", "Synchronization debug mode is a prototype|This instance was constructed with capt")


@dataclass(frozen=True)
class _Recording:
    graph: Any
    inputs: Inputs


class Graphed:
    """Calls `work` with its inputs on the device, or replays an earlier call.

    `work` leaves its results in tensors that exist already, and the host decides nothing in it but by the inputs'
    shapes. If it reads from the device, it is simply never replayed.
    """

    def __init__(self, work: Callable[[Inputs], None], device: torch.device, wanted: bool) -> None:
        self._work, self._device = work, device
        self.is_on = wanted and device.type == "cuda"
        self.forget()
        if self.is_on and torch.cuda.current_stream() == torch.cuda.default_stream():
            torch.cuda.synchronize()
            torch.cuda.set_stream(torch.cuda.Stream())  # The default stream cannot be recorded.

    def forget(self) -> None:
        self.replays = 0
        """Of a graph after the call that recorded it."""
        self._seen: set[Hashable] = set()
        self._recordings: dict[Hashable, _Recording] = {}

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
        graph.capture_begin(pool=earlier.graph.pool() if earlier else None, capture_error_mode="thread_local")
        try:
            torch.cuda.set_sync_debug_mode("error")  # A read-back then fails before it can spoil the stream.
            self._work(inputs)
        except Exception as error:
            with suppress(RuntimeError):
                graph.capture_end()
            log.debug("no CUDA graphs for this model: %s", describe(error).splitlines()[0])
            self.is_on = False
            self.forget()
            return None
        finally:
            torch.cuda.set_sync_debug_mode("default")
        graph.capture_end()
        return graph


def _shapes_of(inputs: Inputs) -> Hashable:
    return tuple(
        (name, value.shape if isinstance(value, torch.Tensor) else repr(value)) for name, value in inputs.items()
    )
