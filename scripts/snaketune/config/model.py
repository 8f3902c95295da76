"""The `model` and `tokenizer` sections."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator, model_validator

from snaketune.config.base import LANGUAGE_MODELS, SPEECH, TEXT, Count, Settings, only_for


def local_folder(name: str | None) -> Path | None:
    """None for a name on the Hub."""
    if name and (name.startswith((".", "/", "~")) or name.count("/") > 1 or Path(name).is_dir()):
        return Path(name).expanduser()
    return None


class ModelSettings(Settings):
    pretrained: str | None = None
    """A name on the Hugging Face Hub, or a folder. A list makes one curve each."""
    revision: str | None = None
    """The Hub branch, tag or commit. The commit that was used is recorded."""
    architecture: Annotated[str | None, only_for(*LANGUAGE_MODELS)] = None
    """For new weights: a `model_type` of transformers, such as `gpt2` or `roberta`."""
    config: dict[str, Any] = {}
    """Entries of the transformers config, such as `{n_layer: 8}`."""
    max_length: Annotated[Annotated[Count, Field(ge=4)] | None, only_for(*TEXT)] = None
    """Tokens at once. Default: the context, at most 1,024, or 4,096 for conversations; 128 for new weights, and for
    plain text if the model states no context."""
    chat_template: Annotated[str | None, only_for("causal_lm")] = None
    """For [chats](text.md#conversations): a Jinja template, its file, or `default`. Default: the checkpoint's."""
    trust_remote_code: bool = False
    """Let Python code that comes with the checkpoint run."""
    stand_in_language: Annotated[str | None, only_for(*SPEECH)] = None
    """For a language that the checkpoint lacks: the one that it is told instead, or from whose adapter MMS starts."""

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"pretrained": value} if isinstance(value, str) else value

    @field_validator("chat_template")
    @classmethod
    def _from_file(cls, given: str | None) -> str | None:
        """The setting becomes the file's text, so that an edit of the file is an edit of the config."""
        if given in (None, "default") or "{{" in str(given):
            return given
        try:
            template = Path(str(given)).expanduser().read_text(encoding="utf-8-sig")
        except (OSError, ValueError):
            template = ""
        if "{{" not in template:
            raise ValueError(f"{given} is neither a Jinja template, nor a UTF-8 file that holds one, nor `default`")
        return template

    @model_validator(mode="after")
    def _one_origin(self) -> "ModelSettings":
        if (self.pretrained is None) == (self.architecture is None):
            raise ValueError("give either `pretrained` (a Hub name or folder) or `architecture` (new weights)")
        if self.revision and not self.pretrained:
            raise ValueError("`revision` needs `pretrained`")
        return self


class TokenizerSettings(Settings):
    vocab_size: Annotated[Annotated[Count, Field(ge=261)] | None, only_for(*LANGUAGE_MODELS)] = None
    """Size of a new byte-level BPE. Default: `model.config.vocab_size`, else 8,000."""
    max_rows: Count = 1_000_000
    """Learn from no more training rows than this."""
    vocabulary: Annotated[Literal["data", "checkpoint"], only_for("speech_ctc")] = "data"
    """Build the characters from the training text, or keep the checkpoint's. Parakeet has only its subwords."""
    case: Annotated[Literal["lower", "upper", "keep"], only_for("speech_ctc")] = "lower"
    """Case of the labels. A checkpoint's vocabulary that has one case decides for itself."""
    punctuation: Annotated[Literal["remove", "keep"], only_for("speech_ctc")] = "remove"
    """Whether labels have punctuation. Apostrophes inside words always stay."""
    replacements: Annotated[dict[str, str], only_for("speech_ctc")] = {}
    """Text to replace in the labels, longest first, such as `{"&": " and "}`."""
