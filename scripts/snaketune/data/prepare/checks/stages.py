"""The checks that `preprocess` makes of what it has read, and those that `audit` makes of the decoded audio."""

from collections.abc import Callable, Iterable
from itertools import chain
from typing import Any

import numpy as np

from snaketune.config.data import Check
from snaketune.data.prepare.checks import audio, clips, columns, files, run_checks, wording
from snaketune.data.prepare.corpus import CorpusRows
from snaketune.data.prepare.gather import Gathered
from snaketune.data.prepare.splits import Splits
from snaketune.data.readers.records import Reading
from snaketune.data.readers.sources import SourceUse
from snaketune.doubts import Doubt
from snaketune.store import Rows

Checks = dict[Check, Callable[[], Iterable[Doubt]]]
_NAMES_LISTED = 100
_MOST_SPLITS = 4


def check_rows(corpus: CorpusRows, gathered: Gathered, reading: Reading, uses: list[SourceUse]) -> list[Doubt]:
    """Before the rows are split, which a misread corpus may not survive."""
    data, modality, index = reading.finder.data, reading.finder.modality, gathered.index
    has_test = bool(gathered.offered["test"])
    has_split_column = any("split" in layout.roles for layout in reading.layouts.values())
    checks: Checks = {
        "unused_files": lambda: files.skipped_shards(uses, modality),
        "file_splits": lambda: () if has_split_column else files.ignored_splits(uses, has_test),
        "unused_columns": lambda: columns.ignored_columns(reading, has_test),
    }
    if modality == "speech":
        checks |= {
            "unused_files": lambda: chain(
                files.skipped_shards(uses, modality),
                () if data.max_rows else files.clips_without_rows(uses, lambda: _recordings_named(gathered)),
            ),
            "shared_audio": lambda: clips.shared_audio(corpus, index, reading),
            "repeated_cues": lambda: clips.repeated_cues(corpus),
            "few_transcripts": lambda: clips.few_transcripts(corpus, index),
            "speakers": lambda: clips.one_speaker_per_clip(corpus, index),
            "annotations": lambda: wording.annotated_transcripts(wording.text_sample(corpus), data),
        }
    elif corpus.take(np.zeros(1, np.int64), ["text"])["text"][0].is_valid:
        checks["annotations"] = lambda: wording.annotated_prose(wording.text_sample(corpus))
    return run_checks(checks, data.skip_checks)


def check_splits(corpus: CorpusRows, gathered: Gathered, reading: Reading, splits: Splits) -> list[Doubt]:
    if reading.finder.modality == "text":
        return []
    has_test = "test" not in splits.carved
    checks: Checks = {
        "augmented_copies": lambda: clips.augmented_copies(corpus, gathered.index, splits.parts, has_test)
    }
    return run_checks(checks, reading.finder.data.skip_checks)


def check_audio(parts: list[Rows], skipped: list[str]) -> list[Doubt]:
    checks: Checks = {"speech_rate": lambda: audio.speech_rate(parts), "audio_level": lambda: audio.audio_level(parts)}
    return run_checks(checks, skipped) if parts else []


def unused(reading: Reading, uses: list[SourceUse]) -> dict[str, Any]:
    """For the audit."""
    names = [name.as_posix() for use in uses for name in files.unused_files(use).values()]
    unused_columns = dict.fromkeys(name for layout in reading.layouts.values() for name in layout.unused())
    return {"file_count": len(names), "files": names[:_NAMES_LISTED], "columns": list(unused_columns)[:_NAMES_LISTED]}


def pooling_notes(uses: list[SourceUse], splits: Splits) -> list[str]:
    """A few tables may be splits under names that tell nothing, as in another language."""
    tables = [file for use in uses if use.given_as == "whole" for file in use.read if not file.is_sidecar]
    if "test" not in splits.carved or not 1 < len(tables) <= _MOST_SPLITS or any(file.split for file in tables):
        return []
    names = ", ".join(file.name.as_posix() for file in tables)
    return [f"{names} were pooled and split anew. To hold one out, write source: {{train: ..., test: ...}}."]


def _recordings_named(gathered: Gathered) -> int:
    """Each broken row is taken to name one of its own."""
    return len(np.unique(gathered.index.groups["recording"])) + gathered.read - len(gathered.index.key)
