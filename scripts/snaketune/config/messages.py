"""Validation errors as messages: the key, what is wrong, and the nearest valid spelling."""

import re
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from typing import Any, get_args

from pydantic import BaseModel, ValidationError

# What people call a setting elsewhere, where the spelling is no guide.
_OTHER_NAMES = {
    "lr": "learning_rate",
    "num_train_epochs": "epochs",
    "max_steps": "steps",
    "per_device_train_batch_size": "batch_size",
    "warmup_ratio": "warmup_share",
    "lr_scheduler_type": "schedule",
    "num_beams": "beams",
    "pack": "subsample_silence",
}


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence to append, or nothing."""
    nearest = get_close_matches(word.lower(), list(choices), n=1)
    return f" Did you mean {nearest[0]}?" if nearest else ""


def is_like_a_setting(word: str, root: type[BaseModel]) -> bool:
    names = {path.rsplit(".", 1)[-1] for path in _all_keys(root)}
    return bool(get_close_matches(word.lower(), [*names, *_OTHER_NAMES], cutoff=0.9))


def explain(error: ValidationError, root: type[BaseModel], prefix: str) -> list[str]:
    return list(dict.fromkeys(_explain(problem, root, prefix) for problem in error.errors()))


def _explain(problem: Any, root: type[BaseModel], prefix: str) -> str:
    # `whole` and list positions may stem from a short form that the user never typed.
    keys = [part for part in problem["loc"] if isinstance(part, str) and part != "[key]"]
    where = ".".join([prefix, *(key for key in keys if key != "whole")])
    given = problem["input"]
    match problem["type"]:
        case "extra_forbidden":
            return f"{where}: unknown key.{_key_hint(root, keys)}"
        case "missing":
            return f"{where}: this key is required."
        case "literal_error":
            expected = problem["ctx"]["expected"]
            hint = did_you_mean(str(given), re.findall("'(.*?)'", expected))
            return f"{where}: {given!r} is not one of {expected}.{hint}"
        case "value_error":
            return f"{where}: {str(problem['ctx']['error']).rstrip('.')}.".replace("?.", "?")
        case "model_type" | "dict_type":
            return f"{where}: needs keys and values, not {given!r}."
    return f"{where}: {problem['msg'].replace('Input should', 'must')}, not {given!r}."


def _key_hint(root: type[BaseModel], keys: list[str]) -> str:
    section = root
    for key in keys[:-1]:
        if key in section.model_fields:
            section = next(_sections(section.model_fields[key].annotation), section)
    word = _OTHER_NAMES.get(keys[-1], keys[-1])
    if word not in section.model_fields:
        elsewhere = [path for path in _all_keys(root) if path.rsplit(".", 1)[-1] == word]
        if elsewhere:
            return f" Did you mean the experiment's {' or '.join(elsewhere)}?"
    valid = [key for key in section.model_fields if key != "whole"]
    return did_you_mean(word, valid) or f" The keys here are {', '.join(valid)}."


def _sections(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _sections(argument)


def _all_keys(root: type[BaseModel]) -> Iterator[str]:
    for name, field in root.model_fields.items():
        yield name
        for section in _sections(field.annotation):
            yield from (f"{name}.{key}" for key in section.model_fields)
