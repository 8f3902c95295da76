"""Which column plays which role, and which names stand for which split."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

from snaketune.config.data import (
    COMMON_ROLES,
    CONVERSATION_ROLES,
    FEEDBACK_ROLES,
    GROUPINGS,
    SPEECH_ROLES,
    TEMPLATE_PART,
    TEXT_ROLES,
    DataSettings,
)
from snaketune.config.tasks import Modality
from snaketune.utils.errors import UserError

_USUAL = {
    "audio": "audio audio_filepath audio_path audio_file path file file_name file_path wav wav_filename wav_path",
    "text": "text sentence transcript transcription raw_text normalized_text content",
    "id": "id utt_id utterance_id audio_id",
    "speaker": "speaker speaker_id client_id spk spk_id",
    "split": "split",
    "start": "start start_time offset",
    "end": "end end_time",
    "duration": "duration",
    "channel": "channel",
    "input_ids": "input_ids token_ids",
    "labels": "labels",
    "attention_mask": "attention_mask",
    "messages": "messages conversations conversation",
    "prompt": "prompt instruction question",
    "input": "input context",
    "completion": "completion output response answer",
    "answers": "answers",
    "system": "system system_prompt",
    "history": "history",
    "tools": "tools",
    "label": "label labels class category intent",
    "text_pair": "text_pair",
    **dict.fromkeys(("language", *FEEDBACK_ROLES), ""),  # These are told by their values.
}
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev", "development"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_FOREIGN_SPLITS = {
    "train": "trn lernen trainieren entrenamiento entraînement apprentissage treino treinamento addestramento "
    "обучение 训练 训练集 訓練 学習 학습",
    "validation": "validierung validación validação validazione валидация 验证 验证集 驗證 検証 검증",
    "test": "prüfung pruefung testen prueba teste тест 测试 测试集 測試 テスト 테스트",
}
_SPLIT_CELLS = {cell: split for split, cells in _FOREIGN_SPLITS.items() for cell in cells.split()}
HELD_OUT = "held out"
_HELD_OUT_NAME = re.compile(r"(?<![a-z])(eval(uation|set)?|h[eo]ld[ _-]?out|devtest)(?![a-z])", re.I)
GROUP_ROLES = {"group": "split_by", "sample_group": "sample_by"}
MORE_TEXT = "text+"
"""Starts the roles of the further columns in `text: question + answer`."""
FIELD = "field+"
"""Starts the role of a template's field. The field follows, and after a null the path into its column's cells."""
WAYS_OUT = "For any other layout, write a reader: source: {path: ..., reader: read.py:rows} (docs/data.md)."


class UnknownTable(UserError):
    """A file without the columns of a corpus. Beside files that have them, it is passed over."""


def split_in_name(name: str) -> str | None:
    """Finds `validation` in `dev-clean` or `wiki.valid.txt`."""
    splits = {SPLIT_NAMES[word] for word in re.findall(r"[^\W\d_]+", name.lower()) if word in SPLIT_NAMES}
    return splits.pop() if len(splits) == 1 else None


def unusual_split_in_name(name: str) -> str | None:
    """Also knows names such as `testset`, and gives `held out` for those that may mean either, such as `eval`."""
    if split := split_in_name(re.sub(r"(set|data|split)\b", "", name.lower().replace("_", " ").replace("tst", "test"))):
        return split
    return HELD_OUT if _HELD_OUT_NAME.search(name) else None


def split_in_cell(cell: str) -> str | None:
    """Knows the usual and the unusual names, and those in other languages too."""
    cell = unicodedata.normalize("NFKC", cell)
    return split_in_name(cell) or unusual_split_in_name(cell) or _SPLIT_CELLS.get(_plain(cell))


def words_beside_split(name: str) -> set[str]:
    """Finds `metadata` in `metadata_eval.csv`."""
    words = re.findall(r"[^\W\d_]+", _HELD_OUT_NAME.sub(" ", name.lower().partition(".")[0]))
    return {word for word in words if word not in ("set", "data", "split") and not unusual_split_in_name(word)}


def is_same_name(one: str, other: str) -> bool:
    return _plain(one) == _plain(other)


def is_usual_name(name: str, *roles: str) -> bool:
    return any(is_same_name(name, usual) for role in roles for usual in _USUAL[role].split())


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]", "", unicodedata.normalize("NFC", name).casefold())


@dataclass(frozen=True)
class ColumnFinder:
    modality: Modality
    data: DataSettings
    only_group: str | None = None
    """A column of `evaluate.by`, which is then read as the group."""

    @property
    def group_columns(self) -> dict[str, str]:
        """Gives by role the columns that `split_by` and `sample_by` name."""
        if self.only_group is not None:
            return {"group": self.only_group}
        named = {role: getattr(self.data, setting) for role, setting in GROUP_ROLES.items()}
        return {role: name for role, name in named.items() if name and name not in GROUPINGS}

    @property
    def template(self) -> str | None:
        """Gives `data.prompt`, or the one that `prompt: question + choices` stands for."""
        parts = self.data.columns.get("prompt", "").split(" + ")
        return self.data.prompt or ("\n".join(f"{{{part.strip()}}}" for part in parts) if len(parts) > 1 else None)

    def is_header(self, names: Sequence[str]) -> bool:
        if self.template:
            return all(self._fields(names).values())
        return self._has_text(names) or self._reads_conversations(names)

    def conversation_columns(self, names: Sequence[str]) -> dict[str, list[int]]:
        """The candidates for each role of the layout of conversations that these columns make, if any."""
        if self.modality != "text":
            return {}
        found = {role: self._candidates(role, names) for role in CONVERSATION_ROLES}
        found["completion" if self.data.columns.get("answers") or not found["completion"] else "answers"] = []
        if self.template:
            found |= {"prompt": [], "input": []}
        is_pair = (found["completion"] or found["answers"]) and (found["prompt"] or found["input"] or self.template)
        prefers_pair = self.template or any(map(self.data.columns.get, ("prompt", "completion", "answers")))
        if found["messages"] and not (is_pair and prefers_pair):
            return {role: found[role] for role in ("messages", "system", "tools")}
        return found | {"messages": []} if is_pair else {}

    def roles(self, names: Sequence[str], path: Path) -> dict[str, int]:
        """The position of the column for each role that the table has."""
        if not self.is_header(names):
            raise self.unknown(names, path)
        found = {role: self._candidates(role, names) for role in self._possible_roles()}
        if self.template:
            answers = self.conversation_columns(names)
            found |= {role: [] for role in ("text", *TEXT_ROLES)} | ({} if answers.get("messages") else answers)
            found |= self._fields(names)
        elif self._reads_conversations(names):
            found |= {role: [] for role in ("text", *TEXT_ROLES)} | self.conversation_columns(names)
        elif found.get("input_ids") and not (found["text"] and self._prefers_text()):
            found["text"] = []
        else:
            found |= {role: [] for role in TEXT_ROLES}
        if found["text"]:
            further = self._joined_texts(names)[1:]
            found |= {f"{MORE_TEXT}{number}": positions for number, positions in enumerate(further)}
        for role, positions in found.items():
            if len(positions) > 1:
                raise UserError(_choose(role, [names[position] for position in positions], names, path))
        return {role: positions[0] for role, positions in found.items() if positions}

    def numbered(self) -> dict[str, int]:
        """The positions of the columns that are given by number, as for a table without a header."""
        named = self.data.columns | self.group_columns
        return {role: int(name) - 1 for role, name in named.items() if re.fullmatch(r"[1-9][0-9]?", name)}

    def nested_roles(self, names: Sequence[str], path: Path) -> dict[str, str]:
        """Gives by dotted name the nested values that are the audio or the text of a row that has none at its top."""
        roles: dict[str, str] = {}
        for role in ("audio", "text"):
            if self.modality == "speech" and role not in self.data.columns and not self._candidates(role, names):
                found = [names[at] for at in self._candidates(role, [name.rpartition(".")[2] for name in names])]
                if len(found) > 1:
                    raise UnknownTable(_choose(role, found, names, path))
                roles |= dict.fromkeys(found, role)
        # An id may stand for the audio, and a path that happens to be nested must not displace it.
        return {} if self.is_header(names) else roles

    def unknown(self, names: Sequence[str], path: Path) -> UnknownTable:
        if lacking := [_field_of(role) for role, positions in self._fields(names).items() if not positions]:
            return UnknownTable(
                f"data.prompt needs the column {lacking[0]}, which {path} lacks. Its columns are: {_listed(names)}. "
                "Write a brace that is text twice."
            )
        needed = ("text",) if self.modality == "text" else ("audio", "text")
        missing = [role for role in needed if not self._candidates(role, names)]
        wanted = [self.data.columns.get(role, role) for role in missing]
        nearest = [match for name in wanted for match in get_close_matches(name, names, n=1)]
        hint = f" Did you mean {' and '.join(nearest)}?" if nearest else ""
        example = ", ".join(f"{role}: NAME" for role in missing)
        chat = ", or for conversations {messages: NAME} or {prompt: NAME, completion: NAME}" * (self.modality == "text")
        template = ' Several columns make a prompt with data.prompt: "{NAME} {NAME}".' * (self.modality == "text")
        return UnknownTable(
            f"{path} has no column for {' or '.join(wanted)}. Its columns are: {_listed(names)}.{hint} "
            f"Name the right one with data.columns: {{{example}}}{chat}.{template} {WAYS_OUT}"
        )

    def _has_text(self, names: Sequence[str]) -> bool:
        needed = [("text", "input_ids")] if self.modality == "text" else [("text",), ("audio", "id")]
        return all(any(self._candidates(role, names) for role in choice) for choice in needed)

    def _reads_conversations(self, names: Sequence[str]) -> bool:
        """Text or ids beside them come first, unless data.columns says otherwise."""
        named = {role for role, name in self.data.columns.items() if name}
        is_wanted = named & set(CONVERSATION_ROLES) or not (named & {"text", "input_ids"} or self._has_text(names))
        return bool(is_wanted and self.conversation_columns(names))

    def _possible_roles(self) -> tuple[str, ...]:
        own = SPEECH_ROLES if self.modality == "speech" else TEXT_ROLES + FEEDBACK_ROLES
        return (*COMMON_ROLES, *own, *GROUP_ROLES)

    def _fields(self, names: Sequence[str]) -> dict[str, list[int]]:
        """The candidates for each field of the template."""
        fields = {}
        for field in filter(None, TEMPLATE_PART.findall(self.template or "")):
            column = field if _positions(field, names) else re.split(r"[.\[]", field)[0]
            fields[f"{FIELD}{field}\0{field.removeprefix(column)}"] = _positions(column, names)
        return fields

    def _prefers_text(self) -> bool:
        return "text" in self.data.columns and "input_ids" not in self.data.columns

    def _joined_texts(self, names: Sequence[str]) -> list[list[int]]:
        given = self.data.columns.get("text", "")
        if "+" not in given or _positions(given, names):
            return []
        return [_positions(part.strip(), names) for part in given.split("+")]

    def _candidates(self, role: str, names: Sequence[str]) -> list[int]:
        plain = list(map(_plain, names))
        given = (self.group_columns if role in GROUP_ROLES else self.data.columns).get(role)
        if given == "":
            return []
        if role == "text" and (joined := self._joined_texts(names)):
            return joined[0] if all(joined) else []
        if given and (positions := _positions(given, names)):
            return positions
        if role in GROUP_ROLES or (
            given and role in ("text", "input_ids", "audio", "messages", "prompt", "completion", "answers")
        ):
            return []
        usual = set(map(_plain, _USUAL[role].split())) - set(map(_plain, self.data.columns.values()))
        usual -= {plain[at] for positions in self._fields(names).values() for at in positions if role != "id"}
        if role in ("audio", "id", "speaker") and role in usual and role in plain:
            usual = {role}  # the Hub's tables have `path` or `file` beside `audio`
        return [position for position, name in enumerate(plain) if name in usual]


def _field_of(role: str) -> str:
    return role.removeprefix(FIELD).partition("\0")[0]


def is_json_role(role: str) -> bool:
    """Tells whether its cells may be lists and objects."""
    return role in CONVERSATION_ROLES or role.startswith(FIELD)


def _positions(given: str, names: Sequence[str]) -> list[int]:
    exact = [position for position, name in enumerate(names) if name == given]
    return exact or [position for position, name in enumerate(names) if is_same_name(name, given)]


def _choose(role: str, choices: list[str], names: Sequence[str], path: Path) -> str:
    return (
        f"In {path}, {' or '.join(choices)} could be the {role}. Choose one, as in "
        f"data.columns: {{{role}: {choices[0]}}}. Its columns are: {_listed(names)}."
    )


def _listed(names: Sequence[str]) -> str:
    return ", ".join(name[:60] for name in names[:40]) or "none"
