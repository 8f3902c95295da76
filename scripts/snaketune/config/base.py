"""What all settings share."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

TaskName = Literal["speech_seq2seq", "speech_ctc", "masked_lm", "causal_lm", "text_classification", "text_seq2seq"]
SPEECH: tuple[TaskName, ...] = ("speech_seq2seq", "speech_ctc")
LANGUAGE_MODELS: tuple[TaskName, ...] = ("masked_lm", "causal_lm")
"""They take plain text, in windows, and may start from new weights."""
TEXT: tuple[TaskName, ...] = (*LANGUAGE_MODELS, "text_classification", "text_seq2seq")
GENERATING: tuple[TaskName, ...] = ("causal_lm", "text_seq2seq")
ANSWERING: tuple[TaskName, ...] = (*SPEECH, *GENERATING, "text_classification")
"""Those that can give a hypothesis for each reference."""
NAME_PATTERN = r"[A-Za-z0-9_-]+"


class Settings(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        use_attribute_docstrings=True,
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
        defer_build=True,
    )


def only_for(*tasks: TaskName) -> Any:
    """Marks a setting that other tasks refuse, where they would otherwise ignore it in silence."""
    return Field(json_schema_extra={"tasks": list(tasks)})


def as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _not_a_switch(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number, not true or false")
    return value


Count = Annotated[int, Field(ge=1), BeforeValidator(_not_a_switch)]
Whole = Annotated[int, Field(ge=0, lt=2**32), BeforeValidator(_not_a_switch)]
Positive = Annotated[float, Field(gt=0), BeforeValidator(_not_a_switch)]
Share = Annotated[float, Field(ge=0, le=1), BeforeValidator(_not_a_switch)]
Name = Annotated[str, Field(pattern=f"^{NAME_PATTERN}$")]
