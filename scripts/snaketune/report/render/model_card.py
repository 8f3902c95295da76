"""The README.md of a trained model: where it comes from, how it scores, and what it cannot do."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, cast

import yaml
from pydantic import BaseModel

from snaketune.config.data import DataSettings
from snaketune.config.languages import language_code
from snaketune.config.model import ModelSettings
from snaketune.config.tasks import DESCRIPTIONS, base_language
from snaketune.config.train import TrainConfig, with_current_names
from snaketune.utils.files import atomically, read_json, read_json_if_whole, write_json
from snaketune.workflow.ownership import is_edited_card, sealed_card
from snaketune.workflow.paths import LANGUAGE_MODEL, MODEL_CARD, PointPaths
from snaketune.workflow.results import ExperimentResults, Result


def keep_edited_card(point: PointPaths, run: dict[str, Any]) -> None:
    """Saves a card that lacks its seal. This comes before any job, since `model/` may be published again."""
    with suppress(OSError, ValueError):
        text = (point.published.model / MODEL_CARD).read_bytes().decode()
        if is_edited_card(text):
            write_json(
                point.kept_card, {"text": text, "training": run["fingerprint"], "metrics": read_json(point.metrics)}
            )


def write_model_card(point: PointPaths, run: dict[str, Any], metrics: dict[str, Any]) -> None:
    kept = read_json_if_whole(point.kept_card)
    still_holds = kept.get("training") == run["fingerprint"] and kept["metrics"].items() <= metrics.items()
    with atomically(point.published.model / MODEL_CARD) as draft:
        draft.write_bytes((kept["text"] if still_holds else sealed_card(_card(run, metrics))).encode())


def card_to_hand_over(results: ExperimentResults, champion: Result, snippet: str, outcome: str) -> str:
    """Unlike a point's own card, it may speak of the baseline, which need not exist when a point is scored."""
    settings, paths = results.settings, results.paths
    untouched = {"experiment": results.name, "task": settings.task, "settings": settings.model_dump(mode="json")}
    untouched["model_revision"] = read_json(paths.download("model"))["revision"]
    use = f'## Use\n\n```python\nfolder = "path/to/this/folder"\n\n{snippet}```\n\n{outcome}'
    baseline, languages = results.baseline if champion.point else None, read_json(paths.corpus_facts)["languages"]
    return _card(champion.run or untouched, champion.metrics, baseline, languages, [use])


def _card(
    run: dict[str, Any],
    metrics: dict[str, Any],
    baseline: Result | None = None,
    languages: Sequence[str] = (),
    use: Sequence[str] = (),
) -> str:
    settings, task, is_trained = run["settings"], DESCRIPTIONS[run["task"]], "steps" in run
    header: dict[str, Any] = {"library_name": "transformers", "pipeline_tag": task.pipeline, "tags": ["snaketune"]}
    if languages := [settings["data"]["language"]] if settings["data"].get("language") else languages:
        header["language"] = sorted({language_code(name) or base_language(name) for name in languages})
    if run["model_revision"]:
        header["base_model"] = settings["model"]["pretrained"]
    origin = {"model": _of_task(ModelSettings, run, "model"), "model_revision": run["model_revision"]}
    data = {"data": _of_task(DataSettings, run, "data")}
    made, training = "The checkpoint as it came, since no tuned model was better on validation.", []
    if is_trained:
        made = f"Trained on {run['train_examples']:,} rows with snaketune {run['versions']['snaketune']}."
        made += f" {model_labelled(run)}" if "model_labelled" in run else ""
        amounts = {key: value for key, value in run["sample"].items() if value}  # A corpus may name no speakers.
        data |= run["point"] | amounts | {"data_hash": run["data_hash"]}
        course = {key: run[key] for key in ("steps", "best_step", "precision")}
        training = [f"## Training\n\n{_block({'train': _of_task(TrainConfig, run, 'train')} | course)}"]
    sections = [
        f"---\n{yaml.safe_dump(header)}---",
        f"# {run['experiment']}",
        made,
        f"## Scores\n\nOn {metrics['test_examples']:,} held-out rows.",
        _table(metrics, baseline),
        *use,
        f"## Limits\n\nThe scores hold for data like the test set. {task.limits}{_decoding(run, metrics)}",
        f"## Base model\n\n{_block(origin)}",
        f"## Data\n\n{_block(data)}",
        *training,
    ]
    return "\n\n".join(sections) + "\n\n"


def model_labelled(run: dict[str, Any]) -> str:
    facts = run["model_labelled"]
    teacher = "a model tuned on the same sample" if facts["teacher"] == "self" else facts["teacher"]
    reasons = "; ".join(f"{reason} ({count:,})" for reason, count in facts["left_out"].items())
    joined = (
        f"{facts['examples']:,} of {facts['read']:,} unlabelled rows were trained on too, model-labelled by {teacher}."
    )
    return joined + f" Left out: {reasons}." * bool(reasons)


def _of_task(kind: type[BaseModel], run: dict[str, Any], section: str) -> dict[str, Any]:
    """Gives the section's settings, less those that only other tasks read."""
    fields = {name: cast(dict, field.json_schema_extra or {}) for name, field in kind.model_fields.items()}
    own = {name for name, marks in fields.items() if run["task"] in marks.get("tasks", [run["task"]])}
    return {key: value for key, value in with_current_names(run["settings"])[section].items() if key in own}


def _table(metrics: dict[str, Any], baseline: Result | None) -> str:
    rows = [["Metric", "Value", "95% interval"] + ([baseline.baseline_name.capitalize()] if baseline else [])]
    for name, value in metrics.items():
        if f"{name}_low" in metrics and value is not None:
            rows.append([name, f"{value:.4g}", _interval(metrics, name)])
            if baseline:
                before = baseline.metrics.get(name)
                rows[-1].append("" if before is None else f"{before:.4g} ({_interval(baseline.metrics, name)})")
    return "\n".join(f"| {' | '.join(row)} |" for row in (rows[0], ["---"] * len(rows[0]), *rows[1:]))


def _decoding(run: dict[str, Any], metrics: dict[str, Any]) -> str:
    if "wer_greedy" in metrics:
        return (
            f" It was scored with the language model in `{LANGUAGE_MODEL}/`, which `snaketune predict` uses. "
            "Plain transformers does not, and gives the greedy scores."
        )
    if run["task"] == "speech_seq2seq" and "steps" in run and not run["settings"]["train"].get("timestamps"):
        return " Timestamps were not trained, so they and long recordings may have got worse."
    return " It was scored without a language model." if run["task"] == "speech_ctc" else ""


def _interval(metrics: dict[str, Any], name: str) -> str:
    if metrics["interval_units"] < 2:
        return "too few rows"
    return f"{metrics[f'{name}_low']:.4g} to {metrics[f'{name}_high']:.4g}"


def _block(content: dict[str, Any]) -> str:
    """The block is indented and not fenced, since no text of the user's can end an indented block."""
    text = yaml.safe_dump(_without_blanks(content), sort_keys=False, allow_unicode=True)
    return "\n".join(f"    {line}" for line in text.splitlines())


def _without_blanks(content: Any) -> Any:
    if isinstance(content, list):
        return [_without_blanks(item) for item in content]
    if isinstance(content, dict):
        return {key: _without_blanks(value) for key, value in content.items() if value not in (None, [], {})}
    return content
