"""Videos with several audio tracks, of which one is decoded."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow.compute as pc

from snaketune.data.prepare.checks import Evidence, spread
from snaketune.data.readers.containers import Track, likely_tracks, tracks_in
from snaketune.data.readers.listing import CONTAINER_SUFFIXES
from snaketune.store.problems import DataProblem

_SAMPLE_ROWS, _FILES_OPENED = 20_000, 100


def undecided_tracks(evidence: Evidence) -> Iterator[DataProblem]:
    undecided = [f"{name}: {', '.join(map(str, likely))}" for name, _, likely in _choices(evidence) if len(likely) > 1]
    if undecided:
        yield DataProblem(
            "Some recordings have several audio tracks, and neither a default nor data.language tells which was "
            "transcribed. Name its language, or keep that track alone in the files.",
            undecided,
        )


def unused_tracks(evidence: Evidence) -> list[str]:
    return [f"{name}: {track}" for name, tracks, likely in _choices(evidence) for track in tracks if track != likely[0]]


def _choices(evidence: Evidence) -> Iterator[tuple[str, list[Track], list[Track]]]:
    """Yields for some of the files with several tracks the name, all tracks, and those that may be meant."""
    rows = evidence.corpus.take(spread(len(evidence.corpus.rows), _SAMPLE_ROWS), ["audio", "language"])
    rows = rows.filter(pc.match_substring_regex(rows["audio"], f"(?i)({'|'.join(CONTAINER_SUFFIXES)})$"))
    files = list({row["audio"]: row["language"] for row in rows.to_pylist()}.items())
    for at in spread(len(files), _FILES_OPENED):
        path, language = files[at]
        if len(tracks := tracks_in(path)) > 1:
            yield Path(path).name, tracks, likely_tracks(tracks, language or evidence.data.language)
