"""Transcripts of the test sets with a language model, from the frames that the ranks have stored."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from snaketune.evaluation.error_rates import ErrorMetric
from snaketune.evaluation.ngram.beam_search import ARPA_FILE, SETTINGS_FILE, BeamSearch, NgramModel
from snaketune.evaluation.ngram.frames import stored_frames
from snaketune.evaluation.ngram.tuning import TUNING_SECONDS, decoder, tune
from snaketune.utils.console import log
from snaketune.utils.digests import digest_file, digest_json
from snaketune.utils.files import atomically, link_or_copy, read_json, write_json
from snaketune.workflow.params import FOR_TUNING

FACTS_FILE = "facts.json"
"""It lies beside the ARPA file of a model that was built or copied."""
VERSION = 2
"""Raise it when a change of the search or its tuning alters transcripts."""


@dataclass(frozen=True)
class Search:
    language_model: Path
    """The folder of the ARPA file."""
    records: Callable[[str], Path]
    """Gives the file of a test set's records, or of `FOR_TUNING`."""
    test_sets: list[str]
    symbols: list[str]
    metric: ErrorMetric

    @property
    def key(self) -> str:
        parts = [digest_file(self.records(name)) for name in (FOR_TUNING, *self.test_sets)]
        return digest_json([VERSION, self._facts, parts, self.metric])

    @property
    def _facts(self) -> dict[str, Any]:
        return read_json(self.language_model / FACTS_FILE)

    def run(self, processes: int) -> dict[str, Any]:
        """Gives the `settings` that validation chose, and each test set's `hypotheses` in the order of its records."""
        model = NgramModel(self.language_model / ARPA_FILE, self.symbols, self._facts["by_character"])
        validation = _for_tuning(pq.read_table(self.records(FOR_TUNING)))
        with decoder(model, processes) as decode:
            clips, references = stored_frames(validation, len(self.symbols)), validation["reference"].to_pylist()
            log.info("tuning the language model's weights on %s validation clips", f"{len(clips):,}")
            weights, errors = tune(decode, clips, references, self.metric)
            hypotheses = {
                name: decode(weights, stored_frames(pq.read_table(self.records(name)), len(self.symbols)))
                for name in self.test_sets
            }
        tuning = {"tuned_on": {"clips": len(clips), self.metric: errors}, "language_model": self._facts}
        return {"settings": BeamSearch(model, weights).settings() | tuning, "hypotheses": hypotheses}


def publish_search(language_model: Path, settings: dict[str, Any], folder: Path) -> None:
    """Writes the folder that `BeamSearch.load` reads."""
    with atomically(folder) as draft:
        write_json(draft / SETTINGS_FILE, settings)
        link_or_copy(language_model / ARPA_FILE, draft / ARPA_FILE)


def _for_tuning(records: pa.Table) -> pa.Table:
    """Draws the same clips for every model. They are not the first ones, since corpora come sorted by speaker."""
    drawn = records.take(np.argsort([digest_json(name) for name in records["id"].to_pylist()]))
    return drawn[: 1 + int(np.searchsorted(np.cumsum(drawn["seconds"].to_numpy()), TUNING_SECONDS))]
