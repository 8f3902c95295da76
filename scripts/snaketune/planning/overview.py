"""The summary and the report outside of their rules: on request, and after a run that stopped short of them."""

from collections.abc import Mapping

from snaketune.config.experiment import Experiment
from snaketune.locks import locked
from snaketune.pipeline.actions import Action
from snaketune.pipeline.execution import perform, withdraw
from snaketune.pipeline.graph import LEFT_OUT, Graph
from snaketune.pipeline.paths import OVERVIEW_LOCK
from snaketune.pipeline.stages import STAGES


def write_overview(experiments: Mapping[str, Experiment], selected: Mapping[str, Experiment] | None = None) -> None:
    """Writes them for the points that are finished. The others are left out, each with its reason."""
    from snaketune.steps.report import write_report
    from snaketune.steps.summary import write_summary

    with locked(OVERVIEW_LOCK):
        graph = Graph(experiments, selected)
        perform(graph.action("summary"), write_summary)
        perform(graph.action("report"), write_report)


def refresh_overview(
    experiments: Mapping[str, Experiment], selected: Mapping[str, Experiment], has_scored: bool
) -> None:
    """Sees to it that no score is shown that is outdated now."""
    graph = Graph(experiments, selected)
    outdated = [each for each in map(graph.action, ("summary", "report", "lock_config")) if _misleads(each, has_scored)]
    for action in outdated:
        withdraw(action)
    if any(action.stage != "lock_config" for action in outdated):
        write_overview(experiments, selected)


def _misleads(action: Action, has_scored: bool) -> bool:
    graph = action.graph
    if not any(file.exists() for file in STAGES[action.stage].outputs(action)):
        return False
    if not (receipt := graph.receipt(action)):  # What it shows is not known.
        return has_scored or any(state.startswith(LEFT_OUT) for state in graph.state_of_results.values())
    shown = receipt.settings.get("state", {})
    scores = {place: state for place, state in shown.items() if _is_score(place, state)}
    return not scores.items() <= graph.state_of_results.items()


def _is_score(place: str, state: str) -> bool:
    return ("/size_" in place or place.endswith("/baseline")) and not state.startswith(LEFT_OUT)
