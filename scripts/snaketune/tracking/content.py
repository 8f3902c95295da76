"""What a run holds, as plain values derived from the files in results/."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from snaketune.config.base import SPEECH, TEXT, Settings
from snaketune.config.data import DataSettings
from snaketune.config.model import ModelSettings, TokenizerSettings
from snaketune.config.sweep import Point, plain
from snaketune.config.train import EvaluateSettings, TrainConfig, with_current_names, with_stored_names
from snaketune.workflow.results import Result

Measurement = tuple[str, int, float]
"""A metric's name, step and value."""

RATE_SEARCH_TAG = "rate_search"
_KEPT_WHOLE = 1000
_RUN_FIGURES = ("steps", "best_step", "train_seconds", "peak_memory_bytes")
_RUN_FACTS = ("hardware", "precision", "stopped_early", "model_revision", "data_hash", "versions")
_SECTIONS: dict[str, type[Settings]] = {
    "data": DataSettings,
    "model": ModelSettings,
    "tokenizer": TokenizerSettings,
    "train": TrainConfig,
}


def is_kept(number: int) -> bool:
    """Keeps all of the first 1,000, every second up to 2,000, every fourth up to 4,000, and so on.

    It does not depend on how long the run becomes, so a curve logged as it grew equals one logged at the end.
    """
    return number % (1 << (max(number - 1, 0) // _KEPT_WHOLE).bit_length()) == 0


def history_curves(lines: Iterable[dict[str, Any]], last_step: int | None = None) -> Iterator[Measurement]:
    """What stands before a name's slash becomes a section of MLflow's charts."""
    for line in lines:
        step, values = line["step"], _numbers(line)
        if is_kept(step) or step == last_step or "validation_loss" in values:
            for name, value in values.items():
                if name.startswith("validation_"):
                    yield name.replace("_", "/", 1), step, value
                elif name != "step":
                    yield f"train/{name}", step, value


def speed_curves(lines: Iterable[dict[str, Any]], lines_before: int = 0) -> Iterator[Measurement]:
    for number, line in enumerate(lines, lines_before + 1):
        if is_kept(number):
            for name in ("examples_per_second", "memory_bytes"):
                if line.get(name) is not None:
                    yield f"train/{name}", line["step"], line[name]


def params_of(point: Point | None, run: dict[str, Any]) -> dict[str, str]:
    size = {"train_examples": f"{run.get('train_examples', 0):>10}"}  # Padded, so that text sorts as numbers do.
    if point is None:
        return dict.fromkeys(("dataset_size", "percent_sample", "seed"), "0") | size
    return {
        "dataset_size": point.dataset_size,
        "percent_sample": plain(point.percent_sample),
        "seed": str(point.seed),
        **size,
        **training_settings(run["settings"]),
    }


def sweep_figures(point: Point | None, examples: int) -> dict[str, float]:
    """MLflow sorts and filters params as text, so these are metrics too. A size is one only if it is a count."""
    if point is None:
        return dict.fromkeys(("dataset_size", "percent_sample", "train_examples"), 0)
    size = {"dataset_size": int(point.dataset_size)} if point.dataset_size.isdigit() else {}
    return {**size, "percent_sample": float(point.percent_sample), "train_examples": examples}


def training_settings(settings: dict[str, Any]) -> dict[str, str]:
    task, settings = settings["task"], settings | {"train": with_current_names(settings["train"])}
    sections = {name: _read_by([task], kind, settings[name]) for name, kind in _SECTIONS.items()}
    sections["train"] = with_stored_names(sections["train"])
    sections["data"] |= {"source": corpus_name(settings["data"]["source"]), "extra_tests": None}
    return flattened({"task": task, **sections})


def corpus_name(corpus: dict[str, list[dict[str, Any]]]) -> str:
    return ", ".join(
        ("" if split == "whole" else f"{split}: ") + source["path"]
        for split, sources in corpus.items()
        for source in sources
    )


def tags_of(result: Result) -> dict[str, str]:
    tasks = [result.run["task"]] if result.point else SPEECH if "wer" in result.metrics else TEXT
    search = result.search
    return flattened(
        {
            "metric": result.scored["metric"],
            "evaluate": _read_by(tasks, EvaluateSettings, result.scored["evaluate"]),
            "test_sets": " ".join(result.scored["test_hashes"]),
            RATE_SEARCH_TAG: search and (f"ended at its {search.edge} rate" if search.edge else "wide enough"),
            **{name: result.run.get(name) for name in _RUN_FACTS},
        }
    )


def scores_of(metrics: dict[str, Any]) -> dict[str, float]:
    """Gives the test scores under their names in metrics.json, but for the loss, which could pass for a curve."""
    scores = {
        f"test_{name}" if name in ("loss", "loss_low", "loss_high") else name: value for name, value in metrics.items()
    }
    return _numbers(scores)


def training_figures(run: dict[str, Any]) -> dict[str, float]:
    return _numbers(
        {
            **{name: run.get(name) for name in _RUN_FIGURES},
            **{f"best_validation_{name}": value for name, value in (run.get("validation") or {}).items()},
            **{f"train_{name}": value for name, value in run.get("sample", {}).items()},
            **{f"model_labelled_{name}": run.get("model_labelled", {}).get(name) for name in ("examples", "hours")},
        }
    )


def prompts_of(result: Result, history: list[dict[str, Any]]) -> str:
    """Gives plain text, which MLflow shows as it is: the final model's outputs, then those at each validation."""
    stages = [("Final model", result.scored.get("prompts"))]
    stages += [(f"Step {line['step']}", line.get("prompts")) for line in history]
    lines = []
    for stage, prompts in stages:
        for entry in prompts or []:
            lines += [f"{stage}: {entry['prompt']}", *(f"    {output}" for output in entry["outputs"]), ""]
    return "\n".join(lines)


def flattened(content: dict[str, Any], prefix: str = "") -> dict[str, str]:
    flat: dict[str, str] = {}
    for key, value in content.items():
        if isinstance(value, dict) and all(re.fullmatch(r"[\w-]{1,60}", str(inner)) for inner in value):
            flat |= flattened(value, f"{prefix}{key}.")
        elif value is not None and value != []:
            flat[prefix + key] = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return flat


def _read_by(tasks: Sequence[str], kind: type[Settings], values: dict[str, Any]) -> dict[str, Any]:
    """Drops the defaults of other tasks' settings: `tokenizer.case = lower` is untrue of a BPE."""
    fields: dict[str, Any] = kind.model_fields
    return {
        name: value
        for name, value in values.items()
        if name in fields and set(tasks) & set((fields[name].json_schema_extra or {}).get("tasks", tasks))
    }


def _numbers(content: dict[str, Any]) -> dict[str, float]:
    return {name: value for name, value in content.items() if isinstance(value, int | float)}
