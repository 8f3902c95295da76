"""The command line that all steps share: `python -m snaketune.steps.<rule> JOB [MORE...]`, each in JSON."""

import sys
import traceback
from collections.abc import Callable

from snaketune.console import log, start_logging
from snaketune.errors import UserError, describe
from snaketune.pipeline.jobs import Job
from snaketune.watchdog import end_with_owner


def run_step(step: Callable[..., None], *kinds: type[Job]) -> None:
    """Call `step` with the arguments parsed as `kinds`, and put the cause of a failure on the terminal."""
    if len(sys.argv) != len(kinds) + 1:
        sys.exit("This command takes its job as JSON. `snakemake -n -p FILE` prints the one that makes FILE.")
    jobs = [kind.model_validate_json(text) for kind, text in zip(kinds, sys.argv[1:], strict=True)]
    start_logging(jobs[0].label)
    end_with_owner()
    try:
        step(*jobs)
    except KeyboardInterrupt:
        log.error("Interrupted.")
        sys.exit(130)
    except Exception as error:
        if not isinstance(error, UserError):
            traceback.print_exc()
        log.error("Error: %s", describe(error))
        sys.exit(1)
