"""Answering with a model that was tuned on conversations. It is stored with a champion, and imports no snaketune."""

import inspect
import json
from contextlib import suppress
from copy import deepcopy
from typing import Any

import torch


def reply(model: Any, tokenizer: Any, given: Any, max_new_tokens: int) -> str:
    """Answers greedily to a prompt, a list of messages or `{"messages": ..., "tools": ...}`, also as JSON."""
    ids = prompt_ids(tokenizer, given)
    context = getattr(model.config.get_text_config(), "max_position_embeddings", None) or len(ids) + max_new_tokens
    if len(ids) >= context:
        raise ValueError(f"The conversation has {len(ids)} tokens, which fill the model's context of {context}.")
    ends = end_ids(model, tokenizer)
    [answer] = greedy_answers(model, [ids], [min(max_new_tokens, context - len(ids))], ends)
    return answer_text(tokenizer, answer, ends)


def template_arguments(tokenizer: Any, given: Any) -> dict[str, Any]:
    conversation = deepcopy(_conversation(given))
    _fit_arguments(tokenizer, conversation)
    return conversation


def prompt_ids(tokenizer: Any, given: Any) -> list[int]:
    conversation = template_arguments(tokenizer, given)
    try:
        text = tokenizer.apply_chat_template(**conversation, add_generation_prompt=True, tokenize=False)
    except Exception as error:  # A template may raise anything.
        raise ValueError(f"The chat template refuses this conversation: {error}") from error
    return tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]


def end_ids(model: Any, tokenizer: Any) -> list[int]:
    configured = model.generation_config.eos_token_id
    ids = [*(configured if isinstance(configured, list) else [configured]), tokenizer.eos_token_id]
    return list(dict.fromkeys(id_ for id_ in ids if id_ is not None))


def answer_text(tokenizer: Any, ids: list[int], ends: list[int]) -> str:
    return tokenizer.decode(ids[:-1] if ids and ids[-1] in ends else ids, clean_up_tokenization_spaces=False).strip()


@torch.no_grad()
def greedy_answers(model: Any, prompts: list[list[int]], limits: list[int], ends: list[int]) -> list[list[int]]:
    """Continues each prompt up to one of `ends` or its limit, whatever the checkpoint's generation config says."""
    width, accepted = max(map(len, prompts)), inspect.signature(model.forward).parameters
    ids = torch.tensor([[0] * (width - len(prompt)) + prompt for prompt in prompts]).to(model.device)
    mask = torch.tensor([[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in prompts]).to(model.device)
    # A finished row runs on with the others, and must stay within the model's positions.
    last_position = max(len(prompt) + limit for prompt, limit in zip(prompts, limits, strict=True)) - 1
    cache_name = "cache" if "cache" in accepted else "past_key_values"  # transformers has renamed it.
    answers: list[list[int]] = [[] for _ in prompts]
    unfinished, cache = [row for row, limit in enumerate(limits) if limit > 0], None
    while unfinished:
        new = slice(None) if cache is None else slice(-1, None)
        positions = (mask.cumsum(1) - 1).clamp(0, last_position)[:, new]
        optional = {"position_ids": positions, cache_name: cache, "logits_to_keep": 1}
        options = {name: value for name, value in optional.items() if name in accepted}
        output = model(input_ids=ids[:, new], attention_mask=mask, use_cache=True, **options)
        chosen, cache = output.logits[:, -1:].argmax(-1), output.get(cache_name) if cache_name in accepted else None
        ids, mask = torch.cat([ids, chosen], 1), torch.cat([mask, torch.ones_like(chosen)], 1)
        tokens = chosen[:, 0].tolist()
        for row in unfinished:
            answers[row].append(tokens[row])
        unfinished = [row for row in unfinished if tokens[row] not in ends and len(answers[row]) < limits[row]]
    return answers


def _fit_arguments(tokenizer: Any, conversation: dict[str, Any]) -> None:
    """As in training: a call's arguments become an object, unless the template writes their string as it is."""
    calls = [call for message in conversation["conversation"] for call in message.get("tool_calls") or []]
    functions = [call.get("function", call) for call in calls if isinstance(call, dict)]
    written = [each for each in functions if isinstance(each, dict) and isinstance(each.get("arguments"), str)]
    with suppress(Exception):  # A template may raise anything.
        text = tokenizer.apply_chat_template(**conversation, tokenize=False) if written else ""
        if all(each["arguments"] in text and f'"{each["arguments"]}"' not in text for each in written):
            return
    for each in written:
        with suppress(ValueError, RecursionError):
            each["arguments"] = json.loads(each["arguments"])


def _conversation(given: Any) -> dict[str, Any]:
    if isinstance(given, str):
        try:
            parsed = json.loads(given)
        except (ValueError, RecursionError):
            parsed = None
        # Other JSON may well be what the user says.
        return _as_arguments(parsed) or {"conversation": [{"role": "user", "content": given}]}
    if arguments := _as_arguments(given):
        return arguments
    raise ValueError("A conversation is a text, or a list of messages that have a role and a content.")


def _as_arguments(given: Any) -> dict[str, Any] | None:
    messages, tools = (given.get("messages"), given.get("tools")) if isinstance(given, dict) else (given, None)
    if isinstance(messages, list) and messages and all(isinstance(each, dict) and "role" in each for each in messages):
        return {"conversation": messages, "tools": tools}
    return None
