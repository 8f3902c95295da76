"""Lists in `train`. Each combination of their values is a trial, and validation chooses one at each point."""

from itertools import product
from math import prod
from typing import Any

from snaketune.config.train import TrainConfig

MOST_TRIALS = 100
LORA_KEYS = ("rank", "alpha")
Values = dict[str, Any]
"""By key within `train`, such as `learning_rate` or `lora.rank`."""
Listed = dict[str, list[Any]]

_KEYS = [key for key in TrainConfig.model_fields if key not in ("lora", "pseudo_labels")]
_KEYS += [f"lora.{key}" for key in LORA_KEYS]


def listed_in(train: Any) -> Listed:
    """Of the section as the user wrote it."""
    listed = {key: values for key in _KEYS if isinstance(values := value_at(train, key), list)}
    if empty := [key for key, values in listed.items() if not values]:
        raise ValueError(f"train.{empty[0]} is an empty list")
    if (count := prod(map(len, listed.values()))) > MOST_TRIALS:
        raise ValueError(f"the lists in train make {count:,} trials at each point, and the limit is {MOST_TRIALS}")
    return listed


def combinations(listed: Listed) -> list[Values]:
    return [dict(zip(listed, values, strict=True)) for values in product(*listed.values())]


def value_at(section: Any, key: str) -> Any:
    for part in key.split("."):
        section = section.get(part) if isinstance(section, dict) else None
    return section


def with_values(section: dict[str, Any], values: Values) -> dict[str, Any]:
    result = dict(section)
    for key, value in values.items():
        outer, _, inner = key.partition(".")
        result[outer] = result[outer] | {inner: value} if inner else value
    return result


def label(values: Values) -> str:
    return ", ".join(f"{key} {value:g}" if type(value) is float else f"{key} {value}" for key, value in values.items())
