"""Label Studio's JSON export. The label is the annotation, never a draft in `data` or `predictions`."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from snaketune.config.data import NOT_TO_SCORE
from snaketune.data.readers.columns import is_usual_name
from snaketune.data.readers.listing import is_audio
from snaketune.data.readers.reading import Reading
from snaketune.data.readers.tiers import chosen_tiers
from snaketune.utils.errors import UserError

Object = dict[str, Any]

_SERVED_FROM = re.compile(r"^(https?://[^/]+)?/data/(local-files/\?d=|upload/(\d+/)?)")


def is_task(row: Any) -> bool:
    return isinstance(row, dict) and isinstance(row.get("data"), dict) and isinstance(row.get("annotations"), list)


def task_rows(task: Object, path: Path, reading: Reading) -> Iterator[Object]:
    """Yields a row for the clip, or one for each region. What has no transcript yet is marked as not to be scored."""
    data = {name: value for name, value in task["data"].items() if not is_usual_name(name, "text", "id")}
    key = next((name for name, value in data.items() if isinstance(value, str) and is_audio(value)), "audio")
    audio = str(data.pop(key, ""))
    audio = unquote(_SERVED_FROM.sub("", audio)) if _SERVED_FROM.match(audio) else audio
    row = data | {reading.finder.data.columns.get("audio") or "audio": audio}
    text = reading.finder.data.columns.get("text") or "text"  # The export may be joined to a table with such names.
    results = [each for each in _results(task, path, reading) if isinstance(each.get("value"), dict)]
    fields = sorted({_field(each) for each in results if "text" in each["value"]})
    chosen = chosen_tiers(fields, path, reading)
    regions = {each.get("id", id(each)): each["value"] for each in results if "start" in each["value"]}
    texts = {
        each.get("id", id(each)) if "start" in each["value"] else None: _text(each["value"]["text"])
        for each in results
        if "text" in each["value"] and _field(each) in chosen
    }
    if any(is_usual_name(name, "text") for name in task["data"]):
        reading.note("Label Studio's annotations were read, and not the drafts in the tasks' data.")
    if not texts or (None not in texts and regions.keys() - texts.keys()):
        reading.note("Label Studio's tasks and regions that have no transcript yet were left out.")
    if not regions.keys() & texts.keys():
        yield row | {"id": task.get("id"), text: texts.get(None, NOT_TO_SCORE)}
        return
    labels = {each.get("id"): each["value"]["labels"] for each in results if each["value"].get("labels")}
    for name, region in regions.items():
        times = {"start": region["start"], "end": region.get("end")}
        yield row | times | {text: texts.get(name, NOT_TO_SCORE), "region_label": _text(labels.get(name, ""))}


def class_rows(task: Object, path: Path, reading: Reading) -> Iterator[Object]:
    """Yields a row for a text whose class has been chosen."""
    values = (each.get("value") for each in _results(task, path, reading))
    choices = [choice for value in values if isinstance(value, dict) for choice in value.get("choices") or []]
    if len(choices) > 1:
        raise UserError(f"In {path}, task {task.get('id')} has {len(choices)} choices. A text can have one class.")
    if not choices:
        reading.note("Label Studio's tasks that have no class yet were left out.")
    data = {name: value for name, value in task["data"].items() if not is_usual_name(name, "label")}
    yield from (data | {reading.finder.data.columns.get("label") or "label": _text(choice)} for choice in choices)


def _results(task: Object, path: Path, reading: Reading) -> list[Object]:
    done = [each for each in task["annotations"] if isinstance(each, dict) and not each.get("was_cancelled")]
    wanted = reading.finder.data.annotator
    done = [each for each in done if wanted in _names(each)] or done if wanted else done
    done = [each for each in done if each.get("ground_truth")] or done
    if len(annotators := sorted({_names(each)[0] for each in done})) > 1:
        raise UserError(
            f"In {path}, task {task.get('id')} was annotated by {' and '.join(annotators)}. Choose whose transcripts "
            f"count where there are several, as in data.annotator: {annotators[0]}"
        )
    latest = max(reversed(done), key=lambda each: str(each.get("updated_at")), default={})
    return [each for each in latest.get("result") or [] if isinstance(each, dict)]


def _names(annotation: Object) -> list[str]:
    """The annotator's id, and in some exports the email address too."""
    who = annotation.get("completed_by")
    return [str(who.get("id")), str(who.get("email"))] if isinstance(who, dict) else [str(who)]


def _field(result: Object) -> str:
    return str(result.get("from_name"))


def _text(value: Any) -> str:
    return " ".join(map(str, value)) if isinstance(value, list) else str(value)
