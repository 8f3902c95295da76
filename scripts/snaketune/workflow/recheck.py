"""Bring an experiment's points outside the run up to date, where that takes no training and no decoding.

An upgrade or a corrected row outdates their receipts, although most of them would come out the same.
"""

from snaketune.utils.console import log
from snaketune.utils.errors import UserError
from snaketune.utils.files import remove
from snaketune.workflow.execution import perform
from snaketune.workflow.graph import Graph
from snaketune.workflow.job import Job
from snaketune.workflow.params import RecheckParams
from snaketune.workflow.runtime import Runtime


def recheck(params: RecheckParams) -> None:
    graph = Graph(params.experiments)
    for folder in params.places:
        try:
            _update(graph.job("evaluate", params.experiment, folder))
        except UserError as reason:
            log.info("%s is outside this run, and is left out: %s", folder, reason)


def _update(scoring: Job) -> None:
    graph = scoring.graph
    if graph.is_current(scoring) and graph.is_current(scoring.here("train")):
        return
    if change := graph.changed_setting(scoring.here("train")):
        raise UserError(change)
    for job in graph.upstream(scoring):
        if job.name != scoring.name or job.stage == "download" or graph.is_current(job):
            continue
        if job.stage in ("preprocess", "train_tokenizer"):  # The run's own jobs are reading their files.
            raise UserError("the corpus has changed during the run")
        if job.stage == "encode" and not job.paths.encoded(job.part).exists():
            raise UserError("its rows would have to be encoded")
        _perform_or_leave(job)
        graph.forget()


def _perform_or_leave(job: Job) -> None:
    """The earlier receipt says best why the point is left out."""
    earlier = job.graph.receipt(job)
    try:
        perform(job, Runtime(cached_only=True))
    except UserError:
        remove(job.attempt)
        if earlier:
            earlier.write(job.receipt)
        raise
