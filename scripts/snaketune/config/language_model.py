"""`evaluate.language_model`: the n-gram model with which CTC is decoded."""

from typing import Annotated

from pydantic import Field, model_validator

from snaketune.config.base import Count, Settings
from snaketune.config.data import Corpus, DataSettings, Source, Sources

SAMPLE = "sample"


class LanguageModelSettings(Settings):
    text: Sources = []
    """Text to learn from: one source or a list, or `sample` for each point's own training transcripts."""
    arpa: Annotated[str, Field(min_length=1)] | None = None
    """Instead of `text`: a finished model, as an ARPA file that may be compressed."""
    order: Annotated[Count, Field(ge=2, le=6)] | None = None
    """The longest n-gram, from 2 to 6. Default: 3 words, or 5 characters in a language without spaces."""
    columns: dict[str, str] = {}
    """For `text` in a table whose column has an unusual name, such as `{text: body}`."""
    max_rows: Count | None = None
    """Read no more rows than this from each split of each source of `text`."""

    @property
    def is_of_sample(self) -> bool:
        return Source(path=SAMPLE) in self.text

    @property
    def as_corpus(self) -> DataSettings:
        """The user's files that it is made from, for the readers of corpora."""
        sources = [Source(path=self.arpa)] if self.arpa else self.text
        return DataSettings(source=Corpus(whole=sources), columns=self.columns, max_rows=self.max_rows)

    @model_validator(mode="before")
    @classmethod
    def _is_a_section(cls, value: object) -> object:
        if not isinstance(value, dict | cls):
            raise ValueError("write {text: news.txt}, {text: sample} or {arpa: lm.arpa}")
        return value

    @model_validator(mode="after")
    def _one_origin(self) -> "LanguageModelSettings":
        if bool(self.text) == bool(self.arpa):
            raise ValueError("give either `text` (a source, or sample) or `arpa` (a file)")
        if self.arpa and (self.order or self.columns or self.max_rows):
            raise ValueError("order, columns and max_rows are for `text`: an ARPA file is used as it is")
        if self.arpa and Source(path=self.arpa).kind != "local":
            raise ValueError("arpa is a file on this machine: download it and give its path")
        if self.is_of_sample and (self.text[1:] or self.columns or self.max_rows):
            raise ValueError(
                "text: sample takes no other source, columns or max_rows; a folder of that name is ./sample"
            )
        if self.columns.keys() - {"text"}:
            raise ValueError("columns names the text alone, as in {text: body}")
        return self
