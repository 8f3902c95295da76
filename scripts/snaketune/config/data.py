"""The `data` section: where the corpus is, and how it is read, split and filtered."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator, model_validator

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

SPLITS = ("train", "validation", "test")


class Source(Settings):
    path: str
    """A file, folder, glob, archive, `https://...`, `hf://datasets/owner/name` or `demo:<name>`."""
    sha256: Annotated[str, Field(pattern="^[0-9a-fA-F]{64}$")] | None = None
    """What a downloaded file must hash to."""
    config: str | None = None
    """A Hub data set's config name."""
    split: str | None = None
    """The one split of a Hub data set to read."""
    revision: str | None = None
    """A Hub data set's branch, tag or commit."""

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        return {"path": value} if isinstance(value, str) else value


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
            raise ValueError(
                "give either one source or a list of them, or {train: ..., validation: ..., test: ...}"
            )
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


class DataSettings(Filters):
    source: Corpus
    """A source, a list of sources to join, or `{train: ..., validation: ..., test: ...}`."""
    extra_tests: dict[Name, Sources] = {}
    """Further test sets by name, scored at every point."""
    language: Annotated[str | None, only_for(*SPEECH)] = None
    """The spoken language, such as `de`."""
    seed: Whole = 0
    """Fixes the splits and the order from which `dataset_size` draws."""
    columns: dict[str, str] = {}
    """Column names by role, where they are not the usual ones."""
    audio_root: Annotated[str | None, only_for(*SPEECH)] = None
    """The folder at which a manifest's audio paths start, if not its own."""
    rows: Annotated[Literal["line", "paragraph", "file"], only_for(*TEXT)] = "line"
    """What one row of a text file is."""
    split_by: str | None = None
    """What is kept on one side of a split."""
    validation_size: int | float | None = None
    """A count of rows, or a share."""
    test_size: int | float | None = None
    """A count of rows, or a share."""
    max_rows: Count | None = None
    """Read no more rows than this from each source."""
    max_broken_share: Share = 0.1
    """Stop when more than this share of the rows is broken."""

    @field_validator("language", mode="before")
    @classmethod
    def _norwegian(cls, value: Any) -> Any:
        return "no" if value is False else value  # YAML reads a bare `no` as false
