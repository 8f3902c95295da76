"""Choosing the chat template, and writing into it all that training settles.

The saved template is then the one encoder: whoever applies it, on any day, sends the ids that training saw.
"""

import json
from datetime import datetime
from typing import Any

from snaketune.tasks.text.prepare import ChatFormat
from snaketune.utils.errors import UserError

DEFAULT_TEMPLATE = (
    '{{ bos_token or "" }}'
    "{% for message in messages %}"
    '{{ "### " + message.role | capitalize + ":\\n" + message.content }}'
    '{{ eos_token if message.role == "assistant" else "" }}{{ "\\n\\n" }}'
    "{% endfor %}"
    '{{ "### Assistant:\\n" if add_generation_prompt else "" }}'
)
_DATE = datetime(2024, 7, 26)  # Llama 3's templates fall back on this one.
_DATE_CODES = ("%-d", "%-m", *(f"%{letter}" for letter in "aAbBdeFHIjmMpSTyYzZ"))
_PROMPT = [{"role": "user", "content": "Which word is a probe?"}]
_ANSWER = "the probe itself"
_REMEDY = "Give another as model.chat_template, or write model.chat_template: default."


def settle_chat_format(tokenizer: Any, given: str | None, has_reasoning: bool) -> ChatFormat:
    template = _with_fixed_date(_chosen(tokenizer, given))
    if not has_reasoning and "enable_thinking" in template:
        template = '{% set enable_thinking = enable_thinking | default(false) %}{{ "" }}' + template
    prompt, before, after = _probe(tokenizer, template)
    # What stands before every answer, such as an empty block of reasoning, belongs to the prompt.
    if not has_reasoning and (opening := before.removeprefix(prompt)).strip():
        template = template.removesuffix("\n") + f'{{{{ {json.dumps(opening)} if add_generation_prompt else "" }}}}'
        prompt = before
    if prompt.endswith(" ") and not _is_cut_between(tokenizer, prompt, _ANSWER):
        # The space is part of the answer's first token, so a prompt that ends in it was never seen.
        body = template.removesuffix("\n")
        template = f'{{% set text %}}{body}{{% endset %}}{{{{ text.rstrip(" ") if add_generation_prompt else text }}}}'
    return ChatFormat(template=template, **_ending(tokenizer, after))


def _chosen(tokenizer: Any, given: str | None) -> str:
    own = tokenizer.chat_template
    if given:
        return DEFAULT_TEMPLATE if given == "default" else given
    return (own.get("default") if isinstance(own, dict) else own) or DEFAULT_TEMPLATE


def _with_fixed_date(template: str) -> str:
    if "strftime_now" not in template:
        return template
    fills = "".join(f' | replace("{code}", "{_DATE.strftime(code)}")' for code in _DATE_CODES)
    return f'{{% macro strftime_now(format) %}}{{{{ format{fills} }}}}{{% endmacro %}}{{{{ "" }}}}{template}'


def _probe(tokenizer: Any, template: str) -> tuple[str, str, str]:
    """Gives the prompt as inference sends it, and what the template writes before and after an answer to it."""
    options = {"chat_template": template, "tokenize": False}
    try:
        prompt = tokenizer.apply_chat_template(_PROMPT, add_generation_prompt=True, **options)
        whole = tokenizer.apply_chat_template([*_PROMPT, {"role": "assistant", "content": _ANSWER}], **options)
    except Exception as error:  # A template may raise anything.
        raise UserError(f"The chat template fails on one prompt and its answer ({error}). {_REMEDY}") from error
    before, found, after = whole.partition(_ANSWER)
    if not found or _PROMPT[0]["content"] not in prompt:
        raise UserError(f"The chat template leaves out the text of a prompt or of its answer. {_REMEDY}")
    if not before.startswith(prompt):
        raise UserError(
            f"The chat template asks for an answer with {prompt[-60:]!r}, but writes {before[-60:]!r} before one, so "
            f"a model would be trained on other prompts than it gets. {_REMEDY}"
        )
    return prompt, before, after


def _is_cut_between(tokenizer: Any, first: str, second: str) -> bool:
    alone, joined = tokenizer([first, first + second], add_special_tokens=False)["input_ids"]
    return joined[: len(alone)] == alone


def _ending(tokenizer: Any, after: str) -> dict[str, Any]:
    """The end of a turn is the first added token after the answer, which need not be the tokenizer's end token."""
    added = tokenizer.added_tokens_decoder
    for id_ in tokenizer(after, add_special_tokens=False)["input_ids"]:
        if id_ in added and (token := added[id_].content).strip() and token in after:
            return {"end_id": id_, "tail": after.partition(token)[2]}
    if tokenizer.eos_token_id is None:
        raise UserError("Neither the chat template nor the tokenizer has a token that could end an answer.")
    return {"end_id": tokenizer.eos_token_id, "tail": after, "appends_end": True}
