"""The summary and the report outside of their rules: on request, and after a run that stopped short of them."""

from collections.abc import Mapping

from snaketune.config.experiment import Experiment
from snaketune.utils.locks import locked
from snaketune.workflow.execution import perform, remove_outputs
from snaketune.workflow.graph import LEFT_OUT, Graph
from snaketune.workflow.job import Job
from snaketune.workflow.paths import OVERVIEW_LOCK


def write_overview(experiments: Mapping[str, Experiment], selected: Mapping[str, Experiment] | None = None) -> None:
    """Writes them for the points that are finished. The others are left out, each with its reason."""
    with locked(OVERVIEW_LOCK):
        graph = Graph(experiments, selected)
        perform(graph.job("summary"))
        perform(graph.job("report"))


def refresh_overview(
    experiments: Mapping[str, Experiment], selected: Mapping[str, Experiment], has_scored: bool
) -> None:
    """Sees to it that no score is shown that is outdated now."""
    graph = Graph(experiments, selected)
    outdated = [each for each in map(graph.job, ("summary", "report", "lock_config")) if _misleads(each, has_scored)]
    for job in outdated:
        remove_outputs(job)
    if any(job.stage != "lock_config" for job in outdated):
        write_overview(experiments, selected)


def _misleads(job: Job, has_scored: bool) -> bool:
    graph = job.graph
    if not any(file.exists() for file in job.outputs):
        return False
    if not (receipt := graph.receipt(job)):  # What it shows is not known.
        return has_scored or any(state.startswith(LEFT_OUT) for state in graph.state_of_results.values())
    shown = receipt.settings.get("state", {})
    scores = {place: state for place, state in shown.items() if _is_score(place, state)}
    return not scores.items() <= graph.state_of_results.items()


def _is_score(place: str, state: str) -> bool:
    return ("/size_" in place or place.endswith("/baseline")) and not state.startswith(LEFT_OUT)
