"""The command line that all steps share: `python -m snaketune.steps.<rule> PLAN ACTION [RUNTIME]`.

PLAN is the file in which the run wrote down its config. ACTION says in JSON where this job stands in it.
"""

import json
import sys
import traceback
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path

from snaketune.config.train import PerformanceSettings
from snaketune.console import log, start_logging
from snaketune.errors import UserError, describe
from snaketune.locks import locked
from snaketune.pipeline.actions import Action
from snaketune.pipeline.execution import perform
from snaketune.pipeline.graph import Graph
from snaketune.pipeline.jobs import Runtime, part_of
from snaketune.pipeline.paths import OVERVIEW_LOCK
from snaketune.pipeline.records import RunPlan
from snaketune.pipeline.stages import is_forced, job_of
from snaketune.watchdog import end_with_owner

Check = Callable[[Action], None]


def run_step(step: Callable[..., None], before: Check | None = None, after: Check | None = None) -> None:
    """Call `step` with its job, and its runtime if it has one. The cause of a failure goes to the terminal.

    The checks may refuse settings that the step does not read, and run even if the cache has its result.
    """
    plan = RunPlan.read(Path(sys.argv[1])) if len(sys.argv) in (3, 4) else None
    if not plan:
        sys.exit("This command needs the plan of a run. `snakemake -n -p FILE` prints the one that makes FILE.")
    action = Graph(plan.experiments, plan.selected).action(**json.loads(sys.argv[2]))
    start_logging(job_of(action).label if action.name else "snaketune")
    end_with_owner()
    forced = is_forced(action, plan.forced)
    if len(sys.argv) == 4:
        step = partial(step, runtime=complete_runtime(Runtime.model_validate_json(sys.argv[3]), action, forced))
    try:
        if before:
            before(action)
        with nullcontext() if action.name else locked(OVERVIEW_LOCK):
            perform(action, step, forced)
        if after:
            after(action)
    except KeyboardInterrupt:
        log.error("Interrupted.")
        sys.exit(130)
    except Exception as error:
        if not isinstance(error, UserError):
            traceback.print_exc()
        log.error("Error: %s", describe(error))
        sys.exit(1)


def complete_runtime(runtime: Runtime, action: Action, forced: bool = False) -> Runtime:
    """The command gives the share of the machine, and the config the rest."""
    experiment = action.graph.as_selected(action.name)
    return runtime.model_copy(
        update={
            "performance": part_of(experiment.train, PerformanceSettings),
            "prompts": experiment.evaluate.prompts,
            "forced": forced,
            "settings": experiment.model_dump(mode="json"),
        }
    )
