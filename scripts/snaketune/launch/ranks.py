"""Carrying out a request: lease room on the GPUs, start the ranks, and give them more room if they need it."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

from snaketune.hardware.gpus import Gpu, visible_gpus
from snaketune.launch.budget import first_share, real_cores, with_room
from snaketune.launch.leases import lease
from snaketune.launch.processes import RankProcesses
from snaketune.training.requests import Request
from snaketune.utils.console import log
from snaketune.utils.errors import UserError
from snaketune.utils.files import remove
from snaketune.utils.weight_files import require_whole_weights, stored_bytes
from snaketune.workflow.runtime import Runtime

# Then the lease goes back: this job may be waiting for a cache entry whose holder waits for the card.
_IDLE_SECONDS = 5


class _Launcher:
    def __init__(self) -> None:
        self._processes: RankProcesses | None = None
        self._held, self._turn = ExitStack(), threading.RLock()
        self._idle = threading.Timer(0, self.close)
        self._cards = 0.0
        """How many cards' memory the job needs. What one trial has found holds for the next."""
        self._may_record_graphs = True

    def run(self, request: Request) -> None:
        self._idle.cancel()
        if request.weights:
            require_whole_weights(request.weights)
        request.folder.mkdir(parents=True, exist_ok=True)
        asked, gpus = _with_device(request.runtime)
        self._cards = max(self._cards, first_share(stored_bytes(request.weights), gpus) if gpus else 1)
        with self._turn:
            while True:
                runtime = _with_threads(with_room(asked, self._cards))
                runtime = runtime.model_copy(update={"may_record_graphs": self._may_record_graphs})
                try:
                    self._carry_out(request.model_copy(update={"runtime": runtime}), gpus)
                except UserError as error:
                    if not request.spoilt_recording.exists():
                        raise
                    log.debug("%s The job starts again without graphs.", error)
                    self._may_record_graphs = False
                    continue
                if not request.room_needed.exists():
                    break
                self._cards = float(request.room_needed.read_text()) or min(1, 2 * runtime.card_share)
                log.debug("the job needs the memory of %.2f cards, and starts again with that", self._cards)
                remove(request.room_needed)
        self._idle = threading.Timer(_IDLE_SECONDS, self.close)
        self._idle.daemon = True
        self._idle.start()

    def close(self) -> None:
        with self._turn:
            self._idle.cancel()
            self._processes = None
            self._held.close()

    def _carry_out(self, request: Request, gpus: list[Gpu]) -> None:
        runtime = request.runtime
        for leftover in (request.failure, request.running, request.room_needed, request.spoilt_recording):
            remove(leftover)
        request.file.write_text(request.model_dump_json(), encoding="utf-8")
        if not (self._processes and self._processes.can_take(request)):
            self.close()
            leased = self._held.enter_context(_lease_for(runtime, gpus)) if gpus else []
            self._processes = self._held.enter_context(RankProcesses(request, None if _on_cluster(runtime) else leased))
        self._processes.carry_out(request)


_kept: list[_Launcher] = []


def launch(request: Request) -> None:
    with keeping_ranks():
        _kept[0].run(request)


@contextmanager
def keeping_ranks() -> Iterator[None]:
    """Within this, one launch leaves its ranks for the next. Starting them takes longer than a small pilot."""
    if _kept:
        yield
        return
    _kept.append(_Launcher())
    try:
        yield
    finally:
        _kept.pop().close()


def _lease_for(runtime: Runtime, gpus: list[Gpu]) -> AbstractContextManager[list[Gpu]]:
    budget = runtime.budget
    if not budget:
        return lease(gpus, runtime.ranks)
    return lease(gpus, runtime.ranks, max(runtime.card_share, 1 / budget.jobs_per_card), budget.cards)


def _on_cluster(runtime: Runtime) -> bool:
    return runtime.nodes > 1 or (runtime.launcher == "ray" and runtime.ray_address is not None)


def _with_device(runtime: Runtime) -> tuple[Runtime, list[Gpu]]:
    if _on_cluster(runtime):
        return runtime, []
    gpus = [] if runtime.device == "cpu" else visible_gpus()
    if runtime.device == "cuda" and not gpus:
        raise UserError(
            "This job is to run on CUDA, but no device is visible to it. See what nvidia-smi says: a container that "
            'gets "Failed to initialize NVML" has lost its GPUs, and needs a restart. The same command then goes on.'
        )
    return runtime.model_copy(update={"device": "cuda" if gpus else "cpu"}), gpus


def _with_threads(runtime: Runtime) -> Runtime:
    """Turns a node's threads into a rank's."""
    if runtime.nodes == 1 and _on_cluster(runtime):
        return runtime
    on_a_node = runtime.threads if runtime.nodes > 1 else min(runtime.threads, real_cores())
    return runtime.model_copy(update={"threads": max(1, on_a_node * runtime.nodes // runtime.ranks)})
