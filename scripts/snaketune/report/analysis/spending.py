"""What the points' trainings cost, with their trials and pilots. One that several points share was paid for once."""

from collections.abc import Iterator

from snaketune.config.sweep import Point
from snaketune.workflow.records import Trial
from snaketune.workflow.results import Result


def trials_in_turn(points: list[Result]) -> Iterator[tuple[Result, Trial, bool]]:
    """Gives each point's trials, and whether an earlier one was the same training."""
    seen = set()
    for result in points:
        teachers = map(Trial.model_validate, result.run.get("model_labelled", {}).get("teacher_trials", []))
        for trial in (*teachers, *Trial.all_of(result.run)):
            yield result, trial, trial.cache_entry in seen
            seen.add(trial.cache_entry)


def paid_seconds(points: list[Result]) -> dict[Point | None, float]:
    """A shared training is charged to the first point that needed it."""
    paid = {result.point: 0.0 for result in points}
    for result, trial, is_reused in trials_in_turn(points):
        paid[result.point] += 0 if is_reused else trial.train_seconds or 0
    return paid
