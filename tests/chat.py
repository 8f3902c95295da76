"""Tiny chat checkpoints, with templates that behave as those of the well-known families do."""

import json
from pathlib import Path

import torch
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

TEMPLATES = {
    # A start token, a dated system turn, trimmed messages, and an end of turn that is not the end token.
    "llama": (
        "{{ bos_token }}<|head|>system<|body|>\n\nToday: {{ strftime_now('%d %b %Y') }}<|eot|>"
        "{% for m in messages %}<|head|>{{ m.role }}<|body|>\n\n{{ m.content | trim }}<|eot|>{% endfor %}"
        "{% if add_generation_prompt %}<|head|>assistant<|body|>\n\n{% endif %}"
    ),
    # Earlier answers lose their reasoning, and the last one gets an empty block if it has none.
    "qwen": (
        "{% for m in messages %}{{ '<|head|>' + m.role + '\n' }}"
        "{% set thought, _, text = m.content.rpartition('</think>') %}"
        "{% if m.role == 'assistant' and loop.last %}"
        "{{ '<think>\n' + thought.replace('<think>', '').strip() + '\n</think>\n\n' }}{% endif %}"
        "{{ text.lstrip('\n') + '<|eot|>\n' }}{% endfor %}"
        "{% if add_generation_prompt %}{{ '<|head|>assistant\n' }}"
        "{% if enable_thinking is defined and not enable_thinking %}{{ '<think>\n\n</think>\n\n' }}{% endif %}"
        "{% endif %}"
    ),
    # The assistant is `model`, the system prompt joins the first turn, and roles must alternate.
    "gemma": (
        "{{ bos_token }}{% set has_system = messages[0].role == 'system' %}"
        "{% for m in messages[has_system | int:] %}"
        "{% if (m.role == 'user') != loop.index0 is even %}{{ raise_exception('roles must alternate') }}{% endif %}"
        "{{ '<|head|>' + m.role.replace('assistant', 'model') + '\n' }}"
        "{{ messages[0].content + '\n\n' if has_system and loop.first else '' }}"
        "{{ m.content | trim + '<|eot|>\n' }}{% endfor %}"
        "{{ '<|head|>model\n' if add_generation_prompt else '' }}"
    ),
    # The prompt ends in a space, which merges into the answer's first word; other roles are passed over.
    "spaced": (
        "{% for m in messages %}{% if m.role == 'user' %}User: {{ m.content }}{{ '\n' }}"
        "{% elif m.role == 'assistant' %}Bot: {{ m.content }}{{ eos_token }}{% endif %}{% endfor %}"
        "{{ 'Bot: ' if add_generation_prompt else '' }}"
    ),
    "endless": (
        "{% for m in messages %}[{{ m.role }}]{{ m.content }};{% endfor %}{{ '[assistant]' * add_generation_prompt }}"
    ),
    "base": None,
}
TEMPLATES["qwen without a switch"] = TEMPLATES["qwen"].replace("enable_thinking", "never")
COLOURS = {"sky": "blue", "grass": "green", "snow": "white", "coal": "black", "blood": "red"}
SIZES = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "max_position_embeddings": 256}
HEADS = {"num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 16}


def messages(*texts, system=None):
    turns = [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)]
    return [{"role": "system", "content": system}, *turns] if system else turns


def conversations(count=40):
    """Of one or two turns, with prompts of many lengths."""
    things = list(COLOURS.items())
    pairs = [(f"{'so ' * (n % 4)}{n} {things[n % 5][0]}", things[n % 5][1]) for n in range(count)]
    return [messages(*pair, *(("and snow", "white too") * (n % 3 == 0))) for n, pair in enumerate(pairs)]


def write_rows(path, rows):
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


def build_checkpoint(style, architecture="llama", dtype=torch.float32, folder="checkpoint", **config):
    backend = Tokenizer(models.BPE())
    words_and_breaks = pre_tokenizers.Split(Regex(r"\n+| ?\w+"), "isolated")
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.Sequence([words_and_breaks, as_bytes]), decoders.ByteLevel()
    words = " ".join([*COLOURS, *COLOURS.values(), "the probe and too so user assistant system model"])
    special = ["<s>", "</s>", "<|head|>", "<|body|>", "<|eot|>"]
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=400, special_tokens=special, initial_alphabet=alphabet, show_progress=False
    )
    backend.train_from_iterator([f" {words}\n\n", *words.split()], trainer)
    backend.add_tokens(["<think>", "</think>"])
    backend.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>", eos_token="</s>")
    tokenizer.chat_template = TEMPLATES[style]
    tokenizer.save_pretrained(folder)
    ids = {"vocab_size": len(tokenizer), "bos_token_id": 0, "eos_token_id": 1, "pad_token_id": None}
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(architecture, **SIZES | HEADS | ids | config))
    model.generation_config.update(eos_token_id=[1, 4], do_sample=True, temperature=5.0, repetition_penalty=3.0)
    model.to(dtype).save_pretrained(folder)
    return folder


def chat_experiment(checkpoint, source=None, **sections):
    from snaketune.config.load import merged

    source = source or write_rows("chats.jsonl", [{"messages": each} for each in conversations()])
    settings = {
        "task": "causal_lm",
        "data": {"source": source, "validation_size": 5, "test_size": 7},
        "model": {"pretrained": str(checkpoint)},
        "train": {"steps": 4, "batch_size": 8, "learning_rate": 5e-3, "precision": "fp32"},
    }
    return merged(settings, sections)
