"""Mirror trainings into MLflow while they run: `python -m snaketune.tracking.mirror_process EXPERIMENT...`.

It is no rule. It ends when its standard input closes, after marking the runs that did not finish.
"""

import os
import signal
import sys
import threading
import time

from snaketune.tracking.live import SECONDS_TO_STOP
from snaketune.tracking.mirror import Mirror
from snaketune.utils.console import log, start_logging

_SECONDS_BETWEEN_UPDATES = 4
_SECONDS_AFTER_A_FAULT = 30


def mirror(experiments: list[str]) -> None:
    stopping = threading.Event()

    def wait_for_the_end() -> None:
        while os.read(0, 1024):
            pass
        stopping.set()
        time.sleep(SECONDS_TO_STOP)
        os._exit(1)  # a server that hangs must not keep this process alive

    # Ctrl-C reaches the whole process group, and the runs are to be closed after the trainings have ended.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    # A connection that is kept open for hours could outlive a deleted database.
    os.environ["MLFLOW_SQLALCHEMYSTORE_POOLCLASS"] = "NullPool"
    trainings = Mirror(experiments)
    threading.Thread(target=wait_for_the_end, daemon=True).start()
    log.info("following %s", ", ".join(experiments))
    pause = _SECONDS_BETWEEN_UPDATES
    while not stopping.wait(pause):
        try:
            trainings.update()
            pause = _SECONDS_BETWEEN_UPDATES
        except Exception as error:
            log.warning("could not mirror, and will try again: %s", error)
            pause = _SECONDS_AFTER_A_FAULT
    trainings.close()


if __name__ == "__main__":
    start_logging("mirror")
    mirror(sys.argv[1:])
