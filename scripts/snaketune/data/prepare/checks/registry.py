"""Every check of a corpus, by the name under which `data.skip_checks` turns it off, and when it is made.

A check yields a `DataProblem`, which stops the run, for whatever could change the labels, the targets or the splits.
A leftover that cannot is listed in the audit. The checks that need a tokenizer are the tasks' own.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Literal

from snaketune.config.data import Check
from snaketune.config.tasks import Modality
from snaketune.data.prepare.checks import (
    Evidence,
    audio,
    classes,
    clips,
    columns,
    files,
    messages,
    side_files,
    speech_columns,
    text_columns,
    tracks,
    wording,
)
from snaketune.store.problems import DataWarning, run_checks
from snaketune.store.rows import Rows

When = Literal["read", "rows", "split"]
"""Before broken rows are counted, as a leftover may be their cause; before the rows are split; and after that."""

_CHECKS: list[tuple[Check, When, Modality | None, Callable[[Evidence], Iterable[DataWarning]]]] = [
    ("unused_columns", "read", None, columns.unused_splits),
    ("unused_columns", "read", "speech", speech_columns.unused_beside_clips),
    ("unused_columns", "read", "text", text_columns.unused_beside_text),
    ("unused_columns", "read", "text", classes.second_text),
    ("classes", "split", "text", classes.malformed_classes),
    ("messages", "read", "text", messages.unknown_roles),
    ("messages", "read", "text", messages.unused_keys),
    ("messages", "read", "text", messages.loose_messages),
    ("unused_files", "rows", None, files.unread_files),
    ("unused_files", "rows", None, side_files.splits_and_speakers),
    ("unused_files", "rows", "speech", files.rival_transcripts),
    ("unused_files", "rows", "speech", files.clips_without_rows),
    ("file_splits", "rows", None, files.pooled_files),
    ("unused_tracks", "rows", "speech", tracks.undecided_tracks),
    ("shared_audio", "rows", "speech", clips.shared_audio),
    ("repeated_cues", "rows", "speech", clips.repeated_cues),
    ("few_transcripts", "rows", "speech", clips.few_transcripts),
    ("speakers", "rows", "speech", clips.one_speaker_per_clip),
    ("annotations", "rows", "speech", wording.annotated_transcripts),
    ("annotations", "rows", "text", wording.annotated_prose),
    ("augmented_copies", "split", "speech", clips.augmented_copies),
]
_NAMES_LISTED = 100


def check_corpus(when: When, evidence: Evidence) -> list[DataWarning]:
    modalities = (None, evidence.reading.finder.modality)
    due = ((name, partial(check, evidence)) for name, at, own, check in _CHECKS if at == when and own in modalities)
    return run_checks(due, evidence.data.skip_checks)


def check_decoded(parts: list[Rows], facts: dict[str, Any]) -> list[DataWarning]:
    """`encode` asks this of each part before anything is trained on it, and `audit` of all together."""
    checks = {
        "speech_rate": lambda: audio.speech_rate(parts),
        "audio_level": lambda: audio.audio_level(parts),
    }
    return run_checks(checks.items(), facts.get("skipped_checks", [])) if parts else []


def unused(evidence: Evidence) -> dict[str, Any]:
    """Lists for the audit what was left over."""
    reading = evidence.reading
    names = [name.as_posix() for use in evidence.uses for name in files.unused_files(use).values()]
    names += [
        (file.name.parent / name).as_posix() for use in evidence.uses for file in use.read for name in file.rivals
    ]
    names = list(dict.fromkeys(names))
    further = {
        "columns": dict.fromkeys(column.name for layout in reading.layouts.values() for column in layout.unused()),
        "message_keys": sorted(reading.messages.keys),
        "tiers": reading.unused_tiers,
        "audio_tracks": tracks.unused_tracks(evidence) if evidence.is_speech else [],
    }
    listed = {kind: list(found)[:_NAMES_LISTED] for kind, found in further.items() if found or kind == "columns"}
    return {"file_count": len(names), "files": names[:_NAMES_LISTED], **listed}
