"""The command of every rule: `python -m snaketune.steps.main STAGE PLAN --input ... --output ...`."""

import argparse
import sys
import traceback
from contextlib import nullcontext
from pathlib import Path

from snaketune.utils.console import log, start_logging
from snaketune.utils.errors import UserError, describe
from snaketune.utils.locks import locked
from snaketune.utils.watchdog import end_with_owner
from snaketune.workflow.execution import perform
from snaketune.workflow.graph import Graph
from snaketune.workflow.job import Job, is_receipt
from snaketune.workflow.paths import OVERVIEW_LOCK, within_results
from snaketune.workflow.records import RunPlan
from snaketune.workflow.rules import Rule
from snaketune.workflow.runtime import Runtime


def main() -> None:
    parser = argparse.ArgumentParser(epilog="`snakemake -n -p FILE` prints the command that makes FILE.")
    parser.add_argument("stage")
    parser.add_argument("plan", type=Path, help="the file in which the run wrote down its config")
    parser.add_argument("--runtime", type=Runtime.model_validate_json)
    parser.add_argument("--forced", action="store_true")
    for files in ("--input", "--output"):
        parser.add_argument(files, nargs="*", type=within_results, default=[])
    given = parser.parse_args()
    if not (plan := RunPlan.read(given.plan)):
        parser.error(f"{given.plan} is not the plan of a run")
    graph, (*outputs, receipt) = Graph(plan.experiments, plan.selected), given.output
    job = Job.with_receipt(graph, receipt)
    graph.given_rules[job] = Rule(given.stage, [file for file in given.input if is_receipt(file)], outputs, receipt)
    start_logging(job.params.label if job.name else "snaketune")
    end_with_owner()
    try:
        with nullcontext() if job.name else locked(OVERVIEW_LOCK):
            perform(job, given.runtime, given.forced)
    except KeyboardInterrupt:
        log.error("Interrupted.")
        sys.exit(130)
    except Exception as error:
        if not isinstance(error, UserError):
            traceback.print_exc()
        log.error("Error: %s", describe(error))
        sys.exit(1)


if __name__ == "__main__":
    main()
