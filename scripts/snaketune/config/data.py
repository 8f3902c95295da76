"""The `data` section: where the corpus is, and how it is read, split and filtered."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema, field_validator, model_validator

from snaketune.config.addresses import hidden
from snaketune.config.base import (
    SPEECH,
    TEXT,
    Count,
    Name,
    Positive,
    Settings,
    Share,
    Whole,
    as_list,
    only_for,
)
from snaketune.config.sweep import parse_fraction
from snaketune.utils.user_code import FUNCTION_PATTERN

SPLITS = ("train", "validation", "test")
ALWAYS = "always"
"""The part that holds the rows of `data.always`."""
COMMON_ROLES = ("text", "id", "speaker", "split")
SPEECH_ROLES = ("audio", "language", "start", "end", "duration", "channel")
TEXT_ROLES = ("input_ids", "labels", "attention_mask")
CONVERSATION_ROLES = ("messages", "prompt", "input", "completion", "answers", "system", "history", "tools")
CLASS_ROLES = ("label", "text_pair")
FEEDBACK_ROLES = ("liked", "role", "thread")
"""Whether an answer is a good one; and in a log with a message in each row, who speaks and in which conversation."""
GROUPINGS = ("speaker", "recording", "text", "row")
HUB_PREFIX = "hf://datasets/"
DEMO_PREFIX = "demo:"
NOT_TO_SCORE = "ignore_time_segment_in_scoring"
"""NIST's transcript for a stretch that nobody transcribed."""
TEMPLATE_PART = re.compile(r"\{\{|\}\}|\{([^{}]+)\}")
"""Of `data.prompt`: a doubled brace, or a field."""
_END_OF_SPLITS_BYTES = 1 << 14

Check = Literal[
    "unused_files",
    "unused_columns",
    "unused_tracks",
    "messages",
    "file_splits",
    "shared_audio",
    "repeated_cues",
    "few_transcripts",
    "speakers",
    "augmented_copies",
    "moved_rows",
    "unlabelled_speakers",
    "annotations",
    "damaged_audio",
    "audio_level",
    "speech_rate",
    "classes",
    "padding",
    "given_ids",
    "tokenizer",
    "end_token",
    "normalizer",
    "baseline",
]
Annotation = Literal["tags", "parentheses", "speaker_labels", "leading_numbers"]


def _parse_held_out_size(value: Any) -> int | float:
    text = str(value).strip().replace("_", "")
    if text.isdecimal() and int(text) > 0:
        return int(text)
    try:
        share = float(parse_fraction("1" if text == "all" else text))
    except ValueError:
        share = 0
    if not share:
        raise ValueError(f'{value} is not a size: write rows such as 500, a share such as 0.1 or "10%", or all')
    return share


HeldOutSize = Annotated[
    int | float, BeforeValidator(_parse_held_out_size), WithJsonSchema({"type": ["number", "string"]})
]
"""An int is a count of rows, and a float is a share."""
Label = Annotated[str, BeforeValidator(lambda value: str(value) if type(value) is int else value)]


class Source(Settings):
    path: Annotated[str, Field(min_length=1), AfterValidator(hidden)]
    """A file, folder, glob, archive, `https://...`, `hf://datasets/owner/name` or `demo:<name>`."""
    sha256: Annotated[str, Field(pattern="^[0-9a-fA-F]{64}$")] | None = None
    """What a downloaded file must hash to."""
    config: str | None = None
    """A Hub data set's config name."""
    split: str | None = None
    """The one split to read, of a Hub data set or of a folder that has several."""
    revision: str | None = None
    """A Hub data set's branch, tag or commit."""
    reader: str | None = None
    """`file.py:function`, for a layout of your own: `function(path)` yields a dict for each row, keyed by role."""

    @field_validator("reader")
    @classmethod
    def _names_a_function(cls, reader: str | None) -> str | None:
        if reader is not None and not re.fullmatch(FUNCTION_PATTERN, reader):
            raise ValueError("write it as file.py:function, such as read.py:rows")
        return reader

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        return {"path": value} if isinstance(value, str) else value

    @property
    def kind(self) -> Literal["local", "url", "hub", "demo"]:
        if self.path.startswith(DEMO_PREFIX):
            return "demo"
        if self.path.startswith("hf://"):
            return "hub"
        return "url" if re.match(r"[A-Za-z][A-Za-z0-9+]+://", self.path) else "local"

    @model_validator(mode="after")
    def _fits_its_kind(self) -> "Source":
        if self.kind == "url":
            self._check_address()
        elif self.sha256:
            raise ValueError("sha256 is for an https:// address")
        if self.kind != "hub" and (self.config or self.revision):
            raise ValueError(f"config and revision are for {HUB_PREFIX}owner/name")
        if self.kind == "hub" and not re.fullmatch(rf"{HUB_PREFIX}\w[\w.-]*/\w[\w.-]*/?", self.path):
            raise ValueError(f"write it as {HUB_PREFIX}owner/name, or as {{path: ..., config: ..., split: ...}}")
        return self

    def _check_address(self) -> None:
        address = urlsplit(self.path)
        if address.scheme not in ("http", "https") or not address.hostname:
            raise ValueError("only https:// and hf://datasets/ are fetched: download it and give its path")
        is_loopback = address.hostname in ("localhost", "127.0.0.1", "::1")
        if address.scheme == "http" and not (is_loopback or self.sha256):
            raise ValueError("http:// can be altered on the way: use https://, or give the file's sha256")


Sources = Annotated[list[Source], BeforeValidator(as_list)]


class Corpus(Settings):
    """Either `whole`, which a source given without split names becomes, or given splits."""

    whole: Sources = []
    """Sources that are split by their own layout or by `split_by`."""
    train: Sources = []
    """Given training rows."""
    validation: Sources = []
    """Given validation rows."""
    test: Sources = []
    """Given test rows."""

    @model_validator(mode="before")
    @classmethod
    def _from_sources(cls, value: Any) -> Any:
        return value if isinstance(value, dict) and "path" not in value else {"whole": value}

    @model_validator(mode="after")
    def _one_form(self) -> "Corpus":
        if bool(self.whole) == bool(self.train or self.validation or self.test):
            raise ValueError("give either one source or a list of them, or {train: ..., validation: ..., test: ...}")
        return self


class Filters(Settings):
    min_seconds: Annotated[Positive | None, only_for(*SPEECH)] = None
    """Leave shorter clips out of training."""
    max_seconds: Annotated[Positive | None, only_for(*SPEECH)] = None
    """Leave longer clips out of training."""
    min_words: Count | None = None
    """Leave rows with fewer words out of training."""
    max_words: Count | None = None
    """Leave rows with more words out of training."""
    exclude: Annotated[str, Field(min_length=1)] | None = None
    """Leave [these rows](speech.md#wrong-labels) out of training: a file of ids, or a CSV with the column `id`."""

    @model_validator(mode="after")
    def _leave_something(self) -> "Filters":
        for unit in ("seconds", "words"):
            least, most = getattr(self, f"min_{unit}"), getattr(self, f"max_{unit}")
            if least and most and least > most:
                raise ValueError(f"min_{unit} is above max_{unit}, which leaves no row")
        return self


class DataSettings(Filters):
    source: Corpus
    """A source, a list of sources to join, or `{train: ..., validation: ..., test: ...}`."""
    extra_tests: dict[Name, Sources] = {}
    """Further test sets by name, scored at every point."""
    always: Sources = []
    """[A fixed corpus](guide.md#labels-another-model-or-a-public-corpus), added to every sample."""
    unlabelled: Annotated[Annotated[str, Field(min_length=1)] | None, only_for(*SPEECH, "text_classification")] = None
    """A folder, glob or table of recordings or texts [to label next](guide.md#a-corpus-that-grows), or by a model."""
    language: Annotated[str | None, only_for(*SPEECH)] = None
    """The spoken language, such as `de`."""
    seed: Whole = 0
    """Fixes the splits and the order from which `dataset_size` draws."""
    columns: dict[str, str] = {}
    """Column names or numbers by role, if not the usual ones, such as `{audio: clip}`; `""` ignores a role."""
    prompt: Annotated[str | None, only_for(*TEXT)] = None
    """A template that makes the prompt from several columns, such as `"{question}\\n\\n{passage}"`."""
    tier: Annotated[list[Label], BeforeValidator(as_list), only_for(*SPEECH)] = []
    """The tiers of ELAN or Praat, or the text field of Label Studio, with the transcripts, if there are several."""
    annotator: Annotated[Label | None, only_for(*SPEECH)] = None
    """Whose annotation counts where a task of Label Studio has several: a user's id or email address."""
    audio_root: Annotated[str | None, only_for(*SPEECH)] = None
    """The folder at which a manifest's audio paths start, if not its own."""
    rows: Annotated[Literal["line", "paragraph", "file"], only_for(*TEXT)] = "line"
    """What one row of a text file is."""
    split_by: str | None = None
    """What stays on one side of a split: `speaker`, `recording`, `text`, `row` or a column's name."""
    splits: Annotated[str, Field(min_length=1)] | None = None
    """A copy of `data/splits.csv`, to which [a growing study](guide.md#a-corpus-that-grows) is held."""
    sample_by: Annotated[str, Field(min_length=1)] = "row"
    """What samples grow by, whole: `row`, `speaker`, `recording`, `text` or a column's name."""
    validation_size: HeldOutSize | None = None
    """A count of rows, or a share such as `"5%"`. Default: 10%, up to 500 clips or 2,000 rows of text."""
    test_size: HeldOutSize | None = None
    """A count of rows, or a share such as `"5%"`. Default: 10%, up to 3,000 clips or 10,000 rows of text."""
    max_rows: Count | None = None
    """Keep no more rows than this of each split of each source, drawn from as few of its files as hold them."""
    max_broken_share: Share = 0.1
    """Stop when more than this share of a split's rows is broken."""
    strip: Annotated[list[Annotation], BeforeValidator(as_list), only_for(*SPEECH)] = []
    """More to leave out of transcripts: `tags` of any kind, `parentheses`, `speaker_labels`, `leading_numbers`."""
    keep_empty_transcripts: Annotated[bool, only_for(*SPEECH)] = False
    """Keep clips with an empty transcript, to teach and test silence."""
    skip_checks: Annotated[list[Check], BeforeValidator(as_list)] = []
    """Checks of the corpus that are to stop, mend and drop nothing. [data.md](data.md#checks) lists them."""

    @property
    def unlabelled_corpus(self) -> "DataSettings":
        """`unlabelled`, for the readers of corpora."""
        return DataSettings(source=Corpus(whole=[Source(path=self.unlabelled or "none")]))

    @field_validator("unlabelled")
    @classmethod
    def _is_local(cls, path: str | None) -> str | None:
        if path and Source(path=path).kind != "local":
            raise ValueError("must be on this machine: download it and give its path")
        return path

    @property
    def listed_batches(self) -> int:
        """The number of batches in `splits`. The last of them ends the file, which may be huge."""
        if not self.splits:
            return 0
        with suppress(OSError), Path(self.splits).expanduser().open("rb") as file:
            has_batches = file.readline().replace(b'"', b"").rstrip().endswith(b",batch,key")
            file.seek(max(file.seek(0, os.SEEK_END) - _END_OF_SPLITS_BYTES, 0))
            numbers = re.findall(rb',"?(\d{1,4})"?,[^,\n]*$', file.read(), re.MULTILINE) if has_batches else []
            return max(map(int, numbers), default=1)
        return 1

    @field_validator("language", mode="before")
    @classmethod
    def _norwegian(cls, value: Any) -> Any:
        return "no" if value is False else value  # YAML reads a bare `no` as false

    @field_validator("prompt")
    @classmethod
    def _has_a_field(cls, template: str | None) -> str | None:
        if template is not None and not any(TEMPLATE_PART.findall(template)):
            raise ValueError('name columns in braces, as in "{question} {passage}"')
        return template

    @field_validator("extra_tests")
    @classmethod
    def _not_the_main_test(cls, sets: dict[str, Any]) -> dict[str, Any]:
        if "test" in sets:
            raise ValueError("`test` is the name of the main test set: choose another, or give it as data.source.test")
        return sets

    @field_validator("columns")
    @classmethod
    def _known_roles(cls, columns: dict[str, str]) -> dict[str, str]:
        roles = COMMON_ROLES + SPEECH_ROLES + TEXT_ROLES + CONVERSATION_ROLES + FEEDBACK_ROLES + CLASS_ROLES
        for role in columns:
            if role not in roles:
                nearest = get_close_matches(role.lower(), roles, n=1)
                hint = f"did you mean {nearest[0]}? " if nearest else ""
                raise ValueError(f"{role} is not a role: {hint}Write role: column. Roles: {', '.join(roles)}")
        return columns

    @field_validator("split_by", "sample_by")
    @classmethod
    def _not_a_typo(cls, name: str | None) -> str | None:
        # Any other name may be a column, which only the corpus can tell.
        nearest = get_close_matches((name or "").lower(), GROUPINGS, n=1, cutoff=0.85)
        if nearest and name not in GROUPINGS:
            raise ValueError(f"{name} is not known: did you mean {nearest[0]}?")
        return name


def all_sources(
    corpus: Corpus, extra_tests: dict[str, list[Source]], always: Sequence[Source] = ()
) -> list[tuple[str, Source]]:
    """Each source with what it was given as: `whole`, a split, `test_<name>` or `always`."""
    groups = {name: getattr(corpus, name) for name in ("whole", *reversed(SPLITS))}
    groups |= {f"test_{name}": extra_tests[name] for name in sorted(extra_tests)} | {ALWAYS: always}
    return [(name, source) for name, sources in groups.items() for source in sources]
