"""Conversations in any of their layouts, as one list of messages with a `role` and a `content` each."""

import ast
import json
from typing import Any

import pyarrow as pa

from snaketune.config.data import CONVERSATION_ROLES

Message = dict[str, Any]

_SPEAKERS = {
    **dict.fromkeys(("human", "prompter"), "user"),
    **dict.fromkeys(("gpt", "chatgpt", "bard", "bing", "bot", "model", "ai"), "assistant"),
    "observation": "tool",
}
_KEPT_KEYS = ("name", "tool_calls", "tool_call_id", "reasoning_content", "thinking", "reasoning", "weight")
_NO_MESSAGES = "the conversation is no list of messages with role and content, or from and value"
_COLUMNS = pa.schema([(name, pa.string()) for name in ("conversation", "text", "prompt", "problem")])


class _Broken(Exception):
    """Its message is a reason that rows have in common."""


def has_conversations(table: pa.Table) -> bool:
    return "messages" in table.column_names or "completion" in table.column_names


def as_cell(value: Any) -> str | None:
    """Lists and objects travel as JSON, as they do in a CSV file."""
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return None if value is None else str(value)


def with_conversations(table: pa.Table) -> pa.Table:
    """In place of a layout's columns: `conversation` as JSON, all its `text`, and the first `prompt`."""
    layout = [name for name in (*CONVERSATION_ROLES, "problem") if name in table.column_names]
    converted = pa.Table.from_pylist(list(map(_converted, table.select(layout).to_pylist())), _COLUMNS)
    others = {name: table[name] for name in table.column_names if name not in layout}
    return pa.table(others | {name: converted[name] for name in converted.column_names})


def _converted(row: dict[str, str | None]) -> dict[str, str | None]:
    if row.get("problem"):
        return {"problem": row["problem"]}
    try:
        messages = _messages(row)
        prompt = _first_prompt(messages)
        tools = {"tools": _without_nulls(tools)} if (tools := _list(row.get("tools"), "tools is no list")) else {}
        conversation = json.dumps({"messages": messages, **tools}, ensure_ascii=False)
        conversation.encode()
    except _Broken as reason:
        return {"problem": str(reason)}
    except (UnicodeError, TypeError, RecursionError):
        return {"problem": "a message is not text"}
    return {"conversation": conversation, "text": "\n".join(each["content"] for each in messages), "prompt": prompt}


def _messages(row: dict[str, str | None]) -> list[Message]:
    if row.get("messages") is not None:
        messages = list(map(_message, _list(row["messages"], _NO_MESSAGES)))
    else:
        prompt = "\n\n".join(text for role in ("prompt", "input") if (text := row.get(role)) and text.strip())
        messages = [*_history(row.get("history")), *_turns(prompt, "user"), *_turns(row.get("completion"), "assistant")]
    if (row.get("system") or "").strip() and not any(message["role"] == "system" for message in messages):
        messages.insert(0, {"role": "system", "content": row["system"]})
    return messages


def _first_prompt(messages: list[Message]) -> str:
    answers = [message for message in messages[1:] if message["role"] == "assistant" and message.get("weight") != 0]
    prompts = [message["content"] for message in messages if message["role"] == "user" and message["content"].strip()]
    if not answers or not all(answer["content"].strip() or "tool_calls" in answer for answer in answers):
        raise _Broken("an answer is missing or empty")
    if not prompts:
        raise _Broken("no prompt")
    return prompts[0]


def _history(cell: str | None) -> list[Message]:
    """Alpaca's earlier turns, as pairs of prompt and answer."""
    reason = "history is no list of pairs of prompt and answer"
    pairs = _list(cell, reason)
    if not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs):
        raise _Broken(reason)
    turns = (turn for pair in pairs for turn in zip(("user", "assistant"), pair, strict=True))
    return [{"role": role, "content": _content(text)} for role, text in turns]


def _turns(cell: str | None, role: str) -> list[Message]:
    """A prompt or a completion is text, or itself a list of messages."""
    parsed = _parse(cell) if cell and cell.startswith("[") else None
    turns = parsed if isinstance(parsed, list) else []
    if turns and all(isinstance(each, dict) and {"role", "content"} <= each.keys() for each in turns):
        return list(map(_message, turns))
    return [{"role": role, "content": cell or ""}]


def _message(given: Any) -> Message:
    given = _without_nulls(given) if isinstance(given, dict) else {}
    role, content = given.get("role", given.get("from")), given.get("content", given.get("value"))
    if not isinstance(role, str) or (content is None and "tool_calls" not in given and role != "assistant"):
        raise _Broken(_NO_MESSAGES)
    role = role.strip().lower()
    kept = {key: given[key] for key in _KEPT_KEYS if given.get(key) not in (None, "", [])}
    return {"role": _SPEAKERS.get(role, role), "content": _content(content), **kept}


def _content(given: Any) -> str:
    if isinstance(given, list) and all(isinstance(part, dict) and "type" in part for part in given):
        if not all(isinstance(part.get("text"), str) for part in given):
            raise _Broken("a message holds an image or another part that is not text")
        return "".join(part["text"] for part in given)
    return as_cell(given) or ""


def _list(cell: str | None, reason: str) -> list[Any]:
    if not (cell or "").strip():
        return []
    parsed = _parse(str(cell).strip())
    columns = list(parsed.values()) if isinstance(parsed, dict) else []
    if columns and all(isinstance(values, list) and len(values) == len(columns[0]) for values in columns):
        # `datasets` stores a sequence of objects as an object of sequences.
        return [dict(zip(parsed, values, strict=True)) for values in zip(*columns, strict=True)]
    if not isinstance(parsed, list):
        raise _Broken(reason)
    return parsed


def _parse(text: str) -> Any:
    """JSON, or the Python notation in which pandas writes a list, or without commas an array, into a CSV file."""
    try:
        return json.loads(text)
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
