"""Which column plays which role, and which names stand for which split."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

from snaketune.config.data import COMMON_ROLES, GROUPINGS, SPEECH_ROLES, TEXT_ROLES, DataSettings
from snaketune.config.tasks import Modality
from snaketune.errors import UserError

_USUAL = {
    "audio": "audio audio_filepath audio_path audio_file path file file_name file_path wav wav_filename wav_path",
    "text": "text sentence transcript transcription raw_text normalized_text content",
    "id": "id utt_id utterance_id audio_id",
    "speaker": "speaker speaker_id client_id spk spk_id",
    "split": "split",
    "language": "",  # only when named: Common Voice's `locale` must not override data.language
    "start": "start start_time offset",
    "end": "end end_time",
    "duration": "duration",
    "channel": "channel",
    "input_ids": "input_ids token_ids",
    "labels": "labels",
    "attention_mask": "attention_mask",
}
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev", "development"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


class UnknownTable(UserError):
    """A file without the columns of a corpus. Beside files that have them, it is passed over."""


def split_in_name(name: str) -> str | None:
    """`validation` of `dev-clean` or `wiki.valid.txt`."""
    splits = {SPLIT_NAMES[word] for word in re.findall(r"[^\W\d_]+", name.lower()) if word in SPLIT_NAMES}
    return splits.pop() if len(splits) == 1 else None


def is_same_name(one: str, other: str) -> bool:
    return _plain(one) == _plain(other)


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]", "", unicodedata.normalize("NFC", name).casefold())


@dataclass(frozen=True)
class ColumnFinder:
    modality: Modality
    data: DataSettings

    @property
    def group_column(self) -> str | None:
        return None if self.data.split_by in GROUPINGS else self.data.split_by

    def is_header(self, names: Sequence[str]) -> bool:
        needed = [("text", "input_ids")] if self.modality == "text" else [("text",), ("audio", "id")]
        return all(any(self._candidates(role, names) for role in choice) for choice in needed)

    def roles(self, names: Sequence[str], path: Path) -> dict[str, int]:
        """The position of the column for each role that the table has."""
        if not self.is_header(names):
            raise self.unknown(names, path)
        found = {role: self._candidates(role, names) for role in self._possible_roles()}
        if found.get("input_ids") and not (found["text"] and self._prefers_text()):
            found["text"] = []
        else:
            found |= {role: [] for role in TEXT_ROLES}
        for role, positions in found.items():
            if len(positions) > 1:
                choices = [names[position] for position in positions]
                raise UserError(
                    f"In {path}, {' or '.join(choices)} could be the {role}. Choose one, as in "
                    f"data.columns: {{{role}: {choices[0]}}}. Its columns are: {_listed(names)}."
                )
        return {role: positions[0] for role, positions in found.items() if positions}

    def unknown(self, names: Sequence[str], path: Path) -> UnknownTable:
        needed = ("text",) if self.modality == "text" else ("audio", "text")
        missing = [role for role in needed if not self._candidates(role, names)]
        wanted = [self.data.columns.get(role, role) for role in missing]
        nearest = [match for name in wanted for match in get_close_matches(name, names, n=1)]
        hint = f" Did you mean {' and '.join(nearest)}?" if nearest else ""
        example = ", ".join(f"{role}: NAME" for role in missing)
        return UnknownTable(
            f"{path} has no column for {' or '.join(wanted)}. Its columns are: {_listed(names)}.{hint} "
            f"Name the right one with data.columns: {{{example}}}."
        )

    def _possible_roles(self) -> tuple[str, ...]:
        return (*COMMON_ROLES, *(SPEECH_ROLES if self.modality == "speech" else TEXT_ROLES), "group")

    def _prefers_text(self) -> bool:
        return "text" in self.data.columns and "input_ids" not in self.data.columns

    def _candidates(self, role: str, names: Sequence[str]) -> list[int]:
        plain = list(map(_plain, names))
        given = self.group_column if role == "group" else self.data.columns.get(role)
        if given == "":
            return []
        if given in names:
            return [position for position, name in enumerate(names) if name == given]
        if given and _plain(given) in plain:
            return [position for position, name in enumerate(plain) if name == _plain(given)]
        if role == "group" or (given and role in ("text", "input_ids", "audio")):
            return []
        usual = set(map(_plain, _USUAL[role].split())) - set(map(_plain, self.data.columns.values()))
        if role in ("audio", "id", "speaker") and role in usual and role in plain:
            usual = {role}  # the Hub's tables have `path` or `file` beside `audio`
        return [position for position, name in enumerate(plain) if name in usual]


def _listed(names: Sequence[str]) -> str:
    return ", ".join(name[:40] for name in names[:40]) or "none"
