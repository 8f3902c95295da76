"""Bring an experiment's points outside the run up to date, where that takes no training and no decoding.

An upgrade or a corrected row outdates their receipts, although most of them would come out the same.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from snaketune.console import log
from snaketune.errors import UserError
from snaketune.files import remove
from snaketune.pipeline.actions import Action
from snaketune.pipeline.execution import perform
from snaketune.pipeline.graph import Graph
from snaketune.pipeline.jobs import RecheckJob, Runtime
from snaketune.steps._entry import complete_runtime, run_step
from snaketune.steps.build_language_model import build_language_model
from snaketune.steps.encode import encode
from snaketune.steps.evaluate import evaluate
from snaketune.steps.sample import sample
from snaketune.steps.train import train


def recheck(job: RecheckJob) -> None:
    graph = Graph(job.experiments)
    for place in job.places:
        try:
            _update(graph.action("evaluate", job.experiment, place))
        except UserError as reason:
            log.info("%s is outside this run, and is left out: %s", place, reason)


def _update(scoring: Action) -> None:
    graph = scoring.graph
    runtime = complete_runtime(Runtime(cached_only=True), scoring)
    steps: dict[str, Callable[[Any], None]] = {
        "encode": encode,
        "sample": sample,
        "build_language_model": build_language_model,
        "sample_language_model": build_language_model,
        "train": partial(train, runtime=runtime),
        "evaluate": partial(evaluate, runtime=runtime),
    }
    own = [each for each in graph.upstream(scoring) if each.name == scoring.name and each.stage in steps]
    if graph.is_current(scoring) and graph.is_current(scoring.here("train")):
        return
    if change := graph.changed_setting(scoring.here("train")):
        raise UserError(change)
    for action in own:
        if graph.is_current(action):
            continue
        if action.stage == "encode" and not action.paths.encoded(action.part).exists():
            raise UserError("its rows would have to be encoded")
        _perform_or_leave(action, steps[action.stage])
        graph.forget()


def _perform_or_leave(action: Action, step: Callable[[Any], None]) -> None:
    """The earlier receipt says best why the point is left out."""
    earlier = action.graph.receipt(action)
    try:
        perform(action, step)
    except UserError:
        remove(action.attempt)
        if earlier:
            earlier.write(action.receipt)
        raise


if __name__ == "__main__":
    run_step(recheck)
