"""What the trials say about the lists that they came from."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from snaketune.config.train import TrainSettings
from snaketune.config.trials import with_values
from snaketune.pipeline.records import Trial
from snaketune.report.analysis.curve import Curve, Model


@dataclass(frozen=True)
class Edge:
    """A list whose best value is its lowest or its highest, so that a better one may lie beyond."""

    key: str
    value: float
    side: str
    models: list[Model]
    to_add: float


def edges(curve: Curve) -> Iterator[Edge]:
    """Where that holds for a model of the largest size, or for half of all."""
    for key, values in curve.settings.listed.items():
        numbers = sorted(value for value in values if type(value) in (int, float))
        if len(numbers) < 2:
            continue
        for side, (end, neighbour) in {"lowest": numbers[:2], "highest": numbers[:-3:-1]}.items():
            models = [model for model in curve.models if _wins_outright(model.result.trials, key, end)]
            matters = 2 * len(models) >= len(curve.models) or any(model in curve.sizes[-1].models for model in models)
            if models and matters and (beyond := _beyond(curve, key, end, neighbour)):
                yield Edge(key, end, side, models, beyond)


def limiting_edge(curve: Curve) -> Edge | None:
    """One on a setting that decides how far training gets."""
    return next((edge for edge in edges(curve) if edge.key in ("learning_rate", "steps", "epochs")), None)


def _wins_outright(trials: list[Trial], key: str, value: float) -> bool:
    """Not by a tie, as among values that made no difference."""
    best = min(trials, key=lambda trial: trial.rank, default=None)
    return best is not None and all(each.values[key] == value for each in trials if each.validation == best.validation)


def _beyond(curve: Curve, key: str, end: float, neighbour: float) -> Any:
    """One more step of the list's own ratio, but at most threefold. None where the setting can go no further."""
    value: Any = end * min(max(end / neighbour if neighbour else 3, 1 / 3), 3)
    value = round(value) if isinstance(end, int) else float(f"{value:.1g}")
    try:
        TrainSettings.model_validate(with_values(curve.settings.train.model_dump(), {key: value}))
    except ValidationError:
        return None
    return value if value != end else None
