"""A JSON Schema of the config as people write it, short forms included, for completion in editors."""

from typing import Any

from snaketune.config.experiment import SWEEP_KEYS, Config
from snaketune.config.train import TrainConfig
from snaketune.config.value_lists import LORA_KEYS

_TEXT = {"type": "string"}
# YAML 1.1 parsers read 5e-5 as text.
_NUMBER_AS_TEXT = {"type": "string", "pattern": r"^[-+]?[\d.]+([eE][-+]?\d+)?$"}


def config_schema() -> dict[str, Any]:
    schema = Config.model_json_schema()
    sections = schema["$defs"]
    for section in sections.values():
        section.pop("required", None)  # The task, `extends` or another file may supply any key.
        for key, setting in section["properties"].items():
            setting.pop("tasks", None)
            setting.pop("title", None)
            if "number" in [option.get("type") for option in setting.get("anyOf", [setting])]:
                section["properties"][key] = _either(setting, _NUMBER_AS_TEXT)
    for name, keys in (("TrainSettings", TrainConfig.model_fields.keys() - {"lora"}), ("LoraSettings", LORA_KEYS)):
        settings = sections[name]["properties"]
        settings |= {key: _either(settings[key], {"type": "array", "items": settings[key]}) for key in keys}
    experiment = sections["Experiment"]["properties"]
    experiment["extends"] = _TEXT | {"description": "Another experiment, whose settings hold unless given here."}
    for key in SWEEP_KEYS:
        experiment[key] = schema["properties"][key] = _either(experiment[key], experiment[key]["items"])
    schema["properties"]["experiment"] = {"type": ["string", "array"], "description": "Run only these experiments."}

    source = {"$ref": "#/$defs/Source"}
    sources = {"anyOf": [source, {"type": "array", "items": source}]}
    splits = sections["Corpus"]["properties"]
    splits |= {name: sources | {"description": setting.get("description", "")} for name, setting in splits.items()}
    sections["Corpus"] = _either(sections["Corpus"], sources)
    sections["Source"] = _either(sections["Source"], _TEXT)
    model, names = sections["ModelSettings"]["properties"], {"type": ["string", "array"], "items": _TEXT}
    model["pretrained"] = _either(model["pretrained"], names)
    sections["ModelSettings"] = _either(sections["ModelSettings"], names)
    language_model, evaluate = (sections[name]["properties"] for name in ("LanguageModelSettings", "EvaluateSettings"))
    language_model["text"] = sources | _help(language_model["text"])
    evaluate["by"] = _either(evaluate["by"], _TEXT)
    data = sections["DataSettings"]["properties"]
    data["always"] = sources | _help(data["always"])
    data["extra_tests"] = {"type": "object", "additionalProperties": sources, **_help(data["extra_tests"])}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema, "title": "snaketune config"}


def _either(setting: dict[str, Any], other: dict[str, Any]) -> dict[str, Any]:
    return {"anyOf": [setting, other], **_help(setting)}


def _help(setting: dict[str, Any]) -> dict[str, Any]:
    return {key: setting[key] for key in ("description", "default") if key in setting}
