"""What the trials say about the lists and the search that they came from."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from snaketune.config.train import TrainSettings
from snaketune.config.value_lists import with_values
from snaketune.report.analysis.curve import Curve, Model
from snaketune.utils import wording
from snaketune.workflow.records import Trial

_STEP = 3


@dataclass(frozen=True)
class Edge:
    """A best value that is the lowest or the highest that was tried, so that a better one may lie beyond."""

    key: str
    value: float
    side: str
    models: list[Model]
    wider: list[Any]
    """The list to try next."""

    @property
    def clause(self) -> str:
        return f"the best train.{self.key} is the {self.side} that was tried"


def edges(curve: Curve) -> list[Edge]:
    """Gives the edges that the curve rests on."""
    return [edge for edge in _all_edges(curve) if curve.rests_on(edge.models)]


def limiting_edge(curve: Curve) -> Edge | None:
    """Gives an edge of a setting that decides how far training gets."""
    return next((edge for edge in edges(curve) if edge.key in ("learning_rate", "steps", "epochs")), None)


def open_keys(curve: Curve) -> list[str]:
    """Gives the settings whose values were chosen at each point."""
    return list(dict.fromkeys(key for model in curve.models for key in model.chosen))


def choices(curve: Curve) -> list[str]:
    """Says for each open setting what was chosen, and whether enough was tried."""
    return [f"{_what_was_chosen(curve, key)} {_how_wide(curve, key)}".strip() for key in open_keys(curve)]


def as_written(value: Any) -> str:
    return f"{value:g}" if type(value) is float else str(value)


def _what_was_chosen(curve: Curve, key: str) -> str:
    sizes: dict[str, list[str]] = defaultdict(list)
    for size in curve.sizes:
        if values := dict.fromkeys(as_written(model.chosen[key]) for model in size.models if key in model.chosen):
            sizes[" or ".join(values) + " (by seed)" * (len(values) > 1)].append(f"{size.examples:,}")
    places = [f"{value} for {wording.listed(counts)} {curve.noun}s" for value, counts in sizes.items()]
    chosen = "; ".join(places) if len(sizes) > 1 else next(iter(sizes)) + " at every size" * (len(curve.sizes) > 1)
    return f"The {'learning rate' if key == 'learning_rate' else f'train.{key}'} chosen was {chosen}."


def _how_wide(curve: Curve, key: str) -> str:
    tried = [trial.values.get(key) for model in curve.models for trial in model.result.trials]
    if len(numbers := _numbers(tried)) < 2:
        return ""
    kind = "list" if key in curve.settings.listed else "search"
    subject = f"The {kind}, from {as_written(numbers[0])} to {as_written(numbers[-1])},"
    found = [edge for edge in _all_edges(curve) if edge.key == key]
    ends = ", and ".join(f"the {edge.side} was best for {curve.where(edge.models)}" for edge in found)
    if any(curve.rests_on(edge.models) for edge in found):
        return f"{subject} was not wide enough: {ends}."
    if found:
        return f"{subject} was wide enough at the largest sizes, though {ends}."
    # A search may keep its first rate, and so the lowest that it tried, if the next is no clear gain.
    return f"{subject} was wide enough{': it stopped by itself, short of its limits' * (kind == 'search')}."


def _all_edges(curve: Curve) -> Iterator[Edge]:
    for side, step in (("lowest", 1 / _STEP), ("highest", _STEP)):
        if models := [model for model in curve.models if (search := model.result.search) and search.edge == side]:
            rate = models[-1].chosen["learning_rate"]
            yield Edge("learning_rate", rate, side, models, [rate, *(float(f"{rate * step**n:.1g}") for n in (1, 2))])
    for key, values in curve.settings.listed.items():
        if len(numbers := _numbers(values)) < 2:
            continue
        for side, (end, neighbour) in {"lowest": numbers[:2], "highest": numbers[:-3:-1]}.items():
            models = [model for model in curve.models if _wins_outright(model.result.trials, key, end)]
            if models and (beyond := _beyond(curve, key, end, neighbour)):
                yield Edge(key, end, side, models, [*values, beyond])


def _numbers(values: list[Any]) -> list[Any]:
    return sorted({value for value in values if type(value) in (int, float)})


def _wins_outright(trials: list[Trial], key: str, value: float) -> bool:
    """A tie, as among values that made no difference, is no win."""
    trials = [trial for trial in trials if not trial.pilot_rows]
    best = min(trials, key=lambda trial: trial.rank, default=None)
    return best is not None and all(each.values[key] == value for each in trials if each.validation == best.validation)


def _beyond(curve: Curve, key: str, end: float, neighbour: float) -> Any:
    """Takes one more step of the list's own ratio, at most threefold. It is None where the setting goes no further."""
    value: Any = end * min(max(end / neighbour if neighbour else _STEP, 1 / _STEP), _STEP)
    value = round(value) if isinstance(end, int) else float(f"{value:.1g}")
    try:
        TrainSettings.model_validate(with_values(curve.settings.train.model_dump(), {key: value}))
    except ValidationError:
        return None
    return value if value != end else None
