"""Conversations in any of their layouts, as one list of messages with a `role` and a `content` each."""

import ast
import json
import re
import unicodedata
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from snaketune.config.data import CONVERSATION_ROLES

Message = dict[str, Any]

_ROLES = {
    **dict.fromkeys(("user", "human", "prompter", "customer"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "bard", "bing", "bot", "model", "ai", "agent"), "assistant"),
    **dict.fromkeys(("function_call", "tool_call"), "assistant"),
    **dict.fromkeys(("tool", "observation"), "tool"),
    **{role: role for role in ("system", "developer", "function", "ipython", "function_response", "tool_response")},
}
_KEYS_OF_A_PAIR = {
    **dict.fromkeys(("input", "prompt", "question", "instruction", "query"), "user"),
    **dict.fromkeys(("output", "completion", "answer", "response", "reply"), "assistant"),
}
_KEPT_KEYS = ("name", "tool_calls", "tool_call_id", "reasoning_content", "thinking", "reasoning", "weight")
# For each flag, the value that makes an answer mere context.
_LOSS_FLAGS = {**dict.fromkeys(("loss", "train", "training", "trainable"), False), "masked": True}
_READ_KEYS = {"role", "from", "content", "value", "function_call", *_KEPT_KEYS, *_LOSS_FLAGS} - {"weight"}
_DECODER = json.JSONDecoder(parse_constant=lambda _: None)
_QUOTED = "|".join(rf"{mark}(?:[^{mark}\\]|\\.)*+{mark}" for mark in "'\"")
_ARRAY_OF_TEXTS = re.compile(rf"\[(?:(?:{_QUOTED})\s+)+(?:{_QUOTED})\]")
_SAMPLED_VALUES, _SAMPLED_KEYS = 1000, 100
_NO_MESSAGES = "the conversation is no list of messages with role and content, or from and value"
_COLUMNS = pa.schema([(name, pa.string()) for name in ("conversation", "text", "prompt", "context", "problem")])


class _Broken(Exception):
    """Its message is a reason that rows have in common."""


@dataclass
class MessageLeftovers:
    """What the messages hold that no role or key of a chat template stands for."""

    roles: dict[str, str] = field(default_factory=dict)
    """Each has the start of a message."""
    keys: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    """Each has its first values in answers."""
    prompt_keys: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    """Each has its first values in other messages, less those that the message says anyway."""
    answers: int = 0
    conversations: int = 0
    left_open: int = 0
    """So many conversations end with a turn of the user's."""
    has_accepted: bool = False
    """Some row has further accepted answers."""
    notes: set[str] = field(default_factory=set)
    """What reading made of them, in sentences."""

    def add(self, given: Message, message: Message) -> None:
        if not known_role(message["role"]) and len(self.roles) < _SAMPLED_KEYS:
            self.roles.setdefault(message["role"], message["content"][:100])
        self.answers += message["role"] == "assistant"
        for key in given.keys() - _READ_KEYS:
            if (key in self.keys or len(self.keys) < _SAMPLED_KEYS) and (key != "weight" or given[key] not in (0, 1)):
                values = self.keys[key]
                if message["role"] != "assistant":
                    values = self.prompt_keys[key]
                if len(values) < _SAMPLED_VALUES and given[key] not in ("", []):
                    cell = str(given[key])[:200]
                    if message["role"] == "assistant" or cell not in message["content"]:
                        values.append(cell)


def known_role(name: str) -> str | None:
    return _ROLES.get(name) or _ROLES.get(unicodedata.normalize("NFKC", name).strip().lower())


def has_conversations(table: pa.Table) -> bool:
    return not {"messages", "completion", "answers"}.isdisjoint(table.column_names)


def as_cell(value: Any) -> str | None:
    """Lists and objects travel as JSON, as they do in a CSV file."""
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return None if value is None or value != value else str(value)


def with_conversations(table: pa.Table, leftovers: MessageLeftovers) -> pa.Table:
    """Turns a layout's columns into `conversation` as JSON, all its `text`, its first `prompt` and its `context`."""
    layout = [name for name in (*CONVERSATION_ROLES, "problem") if name in table.column_names]
    converted = pa.Table.from_pylist([_converted(row, leftovers) for row in table.select(layout).to_pylist()], _COLUMNS)
    others = {name: table[name] for name in table.column_names if name not in layout}
    return pa.table(others | {name: converted[name] for name in converted.column_names})


def first_prompt(messages: list[Message]) -> str:
    return next((each["content"] for each in messages if each["role"] == "user" and each["content"].strip()), "")


def context_of(messages: list[Message]) -> str:
    """All that is said to the model."""
    return "\n".join(each["content"] for each in messages if each["role"] != "assistant")


def _converted(row: dict[str, str | None], leftovers: MessageLeftovers) -> dict[str, str | None]:
    if row.get("problem"):
        return {"problem": row["problem"]}
    try:
        answers = _accepted(row.get("answers"))
        messages = _messages(row | {"completion": answers[0]} if answers else row, leftovers)
        leftovers.conversations += 1
        leftovers.left_open += bool(messages) and messages[-1]["role"] == "user"
        _refuse_unanswered(messages)
        more = {"tools": _without_nulls(_list(row.get("tools"), "tools is no list")), "accepted": answers[1:]}
        whole = {"messages": messages} | {name: value for name, value in more.items() if value}
        conversation = json.dumps(whole, ensure_ascii=False)
        conversation.encode()
    except _Broken as reason:
        return {"problem": str(reason)}
    except (UnicodeError, TypeError, RecursionError):
        return {"problem": "a message is not text"}
    leftovers.has_accepted |= len(answers) > 1
    if answers:
        leftovers.notes.add("Of a list of answers the first is trained on, and exact_match accepts any.")
    text = "\n".join(each["content"] for each in messages)
    return {
        "conversation": conversation,
        "text": text,
        "prompt": first_prompt(messages),
        "context": context_of(messages),
    }


def _accepted(cell: str | None) -> list[str]:
    """Reads a list, SQuAD's `{"text": [...]}` or `[{"text": ...}]`, or a single answer."""
    given = parsed(cell) if cell and cell.startswith(("[", "{")) else None
    given = given.get("text") if isinstance(given, dict) else given
    if not isinstance(given, list):
        return [cell] if cell else []
    answers = (as_cell(each.get("text", each) if isinstance(each, dict) else each) for each in given)
    return list(dict.fromkeys(answer for answer in answers if answer and answer.strip()))


def _messages(row: dict[str, str | None], leftovers: MessageLeftovers) -> list[Message]:
    if row.get("messages") is not None:
        turns = (turn for given in _list(row["messages"], _NO_MESSAGES) for turn in _unpaired(given))
        messages = [_message(turn, leftovers) for turn in turns]
    else:
        prompt = "\n\n".join(text for role in ("prompt", "input") if (text := row.get(role)) and text.strip())
        asked, answered = _turns(prompt, "user", leftovers), _turns(row.get("completion"), "assistant", leftovers)
        if any(each["role"] == "assistant" for each in asked) or answered[0]["role"] != "assistant":
            leftovers.notes.add("The turns of a prompt are only context, also where its completion repeats them.")
        messages = [*_history(row.get("history")), *_prompt_and_completion(asked, answered)]
    if (row.get("system") or "").strip() and not any(message["role"] == "system" for message in messages):
        messages.insert(0, {"role": "system", "content": row["system"]})
    return messages


def _prompt_and_completion(asked: list[Message], answered: list[Message]) -> list[Message]:
    """Answers inside the prompt are worked examples. A completion may be the whole conversation, prompt included."""
    said = [(each["role"], each["content"].strip()) for each in answered]
    last = (asked[-1]["role"], asked[-1]["content"].strip())
    if answered[0]["role"] != "assistant" and last in said:
        end = len(asked) if said[len(asked) - 1 : len(asked)] == [last] else said.index(last) + 1
        asked, answered = answered[:end] if end > len(asked) else asked, answered[end:]
    return [*(each | {"weight": 0} if each["role"] == "assistant" else each for each in asked), *answered]


def _refuse_unanswered(messages: list[Message]) -> None:
    answers = [message for message in messages[1:] if message["role"] == "assistant" and message.get("weight") != 0]
    if not answers or not all(answer["content"].strip() or "tool_calls" in answer for answer in answers):
        raise _Broken("an answer is missing or empty")
    if not first_prompt(messages):
        raise _Broken("no prompt")


def _history(cell: str | None) -> list[Message]:
    """Alpaca's earlier turns, as pairs of prompt and answer."""
    reason = "history is no list of pairs of prompt and answer"
    pairs = _list(cell, reason)
    if not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs):
        raise _Broken(reason)
    turns = (turn for pair in pairs for turn in zip(("user", "assistant"), pair, strict=True))
    return [{"role": role, "content": _content(text)} for role, text in turns]


def _turns(cell: str | None, role: str, leftovers: MessageLeftovers) -> list[Message]:
    """A prompt or a completion is text, or itself a message or a list of them."""
    given = parsed(cell) if cell and cell.startswith(("[", '{"role"', '{"from"', '{"content"')) else None
    turns = given if isinstance(given, list) else [given]
    if turns and all(isinstance(each, dict) and _is_message(each) for each in turns):
        messages = [_message(turn, leftovers) for turn in turns]
        # One object of another role is an answer that happens to have these keys.
        if isinstance(given, list) or messages[0]["role"] == role:
            return messages
    return [{"role": role, "content": cell or ""}]


def _is_message(given: dict[str, Any]) -> bool:
    has_content = {"role", "content"} <= given.keys() or {"role", "tool_calls"} <= given.keys()
    return has_content or ("value" in given and bool(known_role(str(given.get("from")))))


def _unpaired(given: Any) -> list[Any]:
    """The messages of `{"human": ..., "assistant": ...}` or of `[prompt, answer]`. A message stays as it is."""
    if isinstance(given, list | tuple) and len(given) == 2:
        given = dict(zip(("user", "assistant"), given, strict=True))
    if not isinstance(given, dict) or "role" in given or "from" in given:
        return [given]
    roles = {key: role for key in given if (role := known_role(key) or _KEYS_OF_A_PAIR.get(key.lower()))}
    if "assistant" in roles.values() and len(roles) > len(set(roles.values())):
        roles = {key: role for key, role in roles.items() if key != "model"}  # It names the model that answered.
    rest = {key: value for key, value in given.items() if key not in roles}
    turns = [{"role": role, "content": given[key], **rest} for key, role in roles.items() if given[key]]
    return sorted(turns, key=lambda turn: (turn["role"] != "system", turn["role"] != "user")) or [given]


def _message(given: Any, leftovers: MessageLeftovers) -> Message:
    given = _without_nulls(given) if isinstance(given, dict) else {}
    if given.get("function_call") and not given.get("tool_calls"):
        given["tool_calls"] = [{"type": "function", "function": given["function_call"]}]
    role, content = given.get("role", given.get("from")), given.get("content", given.get("value"))
    if not isinstance(role, str) or (content is None and "tool_calls" not in given and role != "assistant"):
        raise _Broken(_NO_MESSAGES)
    kept = {key: given[key] for key in _KEPT_KEYS if given.get(key) not in (None, "", [])}
    message = {"role": known_role(role) or role.strip().lower(), "content": _content(content), **kept}
    if message["role"] == "assistant" and any(_is_set(given.get(flag), off) for flag, off in _LOSS_FLAGS.items()):
        message["weight"] = 0
        leftovers.notes.add("Answers whose loss flag is off are only context.")
    if role in ("function_call", "tool_call"):
        leftovers.notes.add(f"Messages of the role {role} are the assistant's, and are trained on.")
    leftovers.add(given, message)
    return message


def _is_set(flag: Any, to: bool) -> bool:
    return flag == to or str(flag).lower() == str(to).lower()


def _content(given: Any) -> str:
    if isinstance(given, list) and all(isinstance(part, dict) and "type" in part for part in given):
        if not all(isinstance(part.get("text"), str) for part in given):
            raise _Broken("a message holds an image or another part that is not text")
        return "".join(part["text"] for part in given)
    return as_cell(given) or ""


def _list(cell: str | None, reason: str) -> list[Any]:
    if not (cell or "").strip():
        return []
    value = parsed(str(cell).strip())
    columns = list(value.values()) if isinstance(value, dict) else []
    if columns and all(isinstance(values, list) and len(values) == len(columns[0]) for values in columns):
        # `datasets` stores a sequence of objects as an object of sequences.
        return [dict(zip(value, values, strict=True)) for values in zip(*columns, strict=True)]
    if not isinstance(value, list):
        raise _Broken(reason)
    return value


def parsed(text: str) -> Any:
    """Parses JSON, or the Python notation in which pandas writes a list, or without commas an array, into a CSV."""
    if _ARRAY_OF_TEXTS.fullmatch(text):
        text = f"[{', '.join(re.findall(_QUOTED, text))}]"
    try:
        return _DECODER.decode(text)
    except (ValueError, RecursionError):
        try:
            return ast.literal_eval(text.replace("}\n {", "}, {"))
        except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            return None


def _without_nulls(value: Any) -> Any:
    """Parquet gives each object the keys of all others."""
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value
