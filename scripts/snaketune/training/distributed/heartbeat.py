"""Noticing a lost node. The ranks' own exchanges cannot: they must wait out a long validation or compilation."""

import os
import socket
import sys
import threading
import time
from datetime import timedelta

import torch
import torch.distributed as dist

from snaketune.training.distributed.ranks import Ranks
from snaketune.training.requests import MEETING_SECONDS, SILENCE_SECONDS, Request

_SECONDS_BETWEEN_BEATS = 1


class Heartbeat:
    """In a thread of each rank, the main one trades a number with all others. If that fails, the process ends."""

    def __init__(self, request: Request) -> None:
        """This comes before the ranks look for each other, since a node can be lost then too."""
        self._request, self._is_over = request, False
        self._deadline = threading.Timer(MEETING_SECONDS, self._end, [f"The ranks did not meet in {MEETING_SECONDS} s"])
        self._deadline.daemon = True
        self._deadline.start()

    def start(self, ranks: Ranks) -> None:
        self._ranks = ranks
        self._hosts = ranks.gather([os.environ.get("SLURMD_NODENAME") or socket.gethostname()])
        self._group = dist.new_group(backend="gloo")
        self._thread = threading.Thread(target=self._beat, daemon=True)
        self._thread.start()
        self._deadline.cancel()

    def stop(self) -> None:
        """All ranks call this when their work is done, so that none takes another's exit for a loss."""
        self._is_over = True
        self._ranks.barrier()

    def wait_for_diagnosis(self) -> None:
        """An exchange with a lost node fails without saying which. If that was the error, this does not return."""
        self._thread.join(5 * _SECONDS_BETWEEN_BEATS)

    def _beat(self) -> None:
        is_main, beat = self._ranks.is_main, torch.zeros(1)
        # The others wait longer, since the main rank is silent while it waits, and knows for whom.
        patience = timedelta(seconds=SILENCE_SECONDS * (1 if is_main else 1.25))
        while True:
            for peer in range(1, self._ranks.world_size) if is_main else [0]:
                start = time.monotonic()
                try:
                    for trade in (dist.irecv, dist.isend) if is_main else (dist.isend, dist.irecv):
                        trade(beat, peer, group=self._group).wait(patience)  # type: ignore[union-attr]
                except RuntimeError:
                    waited = time.monotonic() - start
                    what = f"has not answered for {waited:.0f} s" if waited >= SILENCE_SECONDS else "is gone"
                    if not self._is_over:
                        self._end(f"Rank {peer} on the node {self._hosts[peer]} {what}")
                    return
            time.sleep(_SECONDS_BETWEEN_BEATS)

    def _end(self, cause: str) -> None:
        cause += ". A retry resumes from the last checkpoint."
        self._request.record_failure(cause)
        print(cause, file=sys.stderr, flush=True)
        os._exit(1)  # Any exchange, even that of a teardown, could wait for hours.
