"""Was the corpus read rightly and whole? `registry.py` lists the checks."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from snaketune.config.data import DataSettings
from snaketune.data.prepare.corpus import CorpusRows
from snaketune.data.prepare.gather import Gathered
from snaketune.data.prepare.splits import Index, Splits
from snaketune.data.readers.reading import Reading
from snaketune.data.readers.sources import SourceUse


@dataclass
class Evidence:
    """All that was read, and all that was left over."""

    corpus: CorpusRows
    gathered: Gathered
    reading: Reading
    uses: list[SourceUse]
    splits: Splits = field(default_factory=Splits)

    @property
    def data(self) -> DataSettings:
        return self.reading.finder.data

    @property
    def index(self) -> Index:
        return self.gathered.index

    @property
    def is_speech(self) -> bool:
        return self.reading.finder.modality == "speech"

    @property
    def has_test(self) -> bool:
        return bool(self.gathered.offered["test"])


def spread(count: int, most: int) -> NDArray[np.int64]:
    """Draws at most `most` positions, from all over `count` rows and the same every time."""
    if count <= most:
        return np.arange(count)
    return np.sort(np.random.default_rng(0).choice(count, most, replace=False))
