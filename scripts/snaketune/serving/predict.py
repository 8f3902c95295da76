"""Transcribing, classifying, filling masks and answering with a `model/` folder, through plain transformers."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from snaketune.serving.transcribe import audio_files, check_files, language_model_search, transcripts
from snaketune.utils.errors import UserError
from snaketune.utils.files import read_json
from snaketune.utils.weight_files import CHAT_FILE, type_to_run_in
from snaketune.workflow.adapter_folder import base_of, is_adapter

ANSWER_TOKENS = 512
_NEW_TOKENS = 100


def predictions(
    folder: Path,
    inputs: list[str],
    trust_remote_code: bool,
    kind: str = "text",
    output: Path | None = None,
    overwrite: bool = False,
    is_from_hub: bool = False,
) -> Iterator[str]:
    base = base_of(folder) if is_adapter(folder) else folder
    if not (base / "config.json").exists():
        hint = f" Did you mean {folder / 'model'}?" if (folder / "model").is_dir() else ""
        raise UserError(f"{folder} holds no model.{hint}")
    config = read_json(base / "config.json")
    if "auto_map" in config and not trust_remote_code:
        raise UserError(f"{folder} comes with code of its own. Pass --trust-remote-code to let it run.")
    # Threads that spin while they wait keep the one that they wait for off a busy machine's cores.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    architecture = "".join(config.get("architectures") or [])
    is_speech = architecture.endswith(("ForCTC", "WhisperForConditionalGeneration")) or _hears(config)
    if is_speech:
        inputs = audio_files(inputs)
        check_files(inputs, kind, output, overwrite)
        search = language_model_search(folder)
    elif kind != "text" or output:
        raise UserError(f"--format and --output are for speech, and {folder} is a model of text.")

    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    if is_speech:
        from snaketune.tasks.speech.transcriber import load_transcriber

        return transcripts(load_transcriber(folder, trust_remote_code, search), inputs, kind, output)
    if config.get("is_encoder_decoder") and not architecture.endswith("ForSequenceClassification"):
        return _completions(folder, inputs, trust_remote_code)
    kinds = {"ForMaskedLM": ("fill-mask", _fill), "ForSequenceClassification": ("text-classification", _classify)}
    task, answer = next((kinds[end] for end in kinds if architecture.endswith(end)), ("text-generation", _continue))
    if is_from_hub and answer is _continue and not architecture.endswith(("ForCausalLM", "LMHeadModel")):
        raise UserError(f"The model is a {architecture or 'bare network'}, whose task is none of snaketune's.")
    offline = {"use_kernels": False}  # On a GPU it would look for them on the Hub.
    options: dict[str, Any] = {"trust_remote_code": trust_remote_code, "model_kwargs": offline}
    if base == folder:
        pipeline = transformers.pipeline(task, model=str(folder), **options)
    else:
        from snaketune.tasks.adapters import Adapter

        pipeline = transformers.pipeline(task, str(base), tokenizer=str(folder), dtype=type_to_run_in(base), **options)
        Adapter.load(pipeline.model, folder)
        if (folder / "generation_config.json").exists():
            pipeline.model.generation_config = transformers.GenerationConfig.from_pretrained(folder)
    # A folder keeps its checkpoint's template, also after tuning on plain text.
    if (folder / CHAT_FILE).exists() or (is_from_hub and answer is _continue and pipeline.tokenizer.chat_template):
        answer = _reply
    return (answer(pipeline, given) for given in inputs)


def _hears(config: dict[str, Any]) -> bool:
    from transformers.models.auto.modeling_auto import MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING_NAMES

    return config.get("model_type") in MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING_NAMES


def _completions(folder: Path, prompts: list[str], trust_remote_code: bool) -> Iterator[str]:
    """transformers has no pipeline for an encoder-decoder of text."""
    import torch
    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=trust_remote_code)
    model = AutoModelForSeq2SeqLM.from_pretrained(folder, trust_remote_code=trust_remote_code, use_kernels=False)
    model.to("cuda" if torch.cuda.is_available() else "cpu")
    for prompt in prompts:
        _room_after(tokenizer, prompt, needed=0)
        inputs = tokenizer(prompt, return_tensors="pt", return_token_type_ids=False).to(model.device)
        [ids] = model.generate(**inputs, max_length=tokenizer.model_max_length)
        yield tokenizer.decode(ids, skip_special_tokens=True).strip()


def _classify(pipeline: Any, text: str) -> str:
    """A pair is a JSON list of two texts."""
    try:
        pair = json.loads(text)
    except (ValueError, RecursionError):
        pair = None
    is_pair = isinstance(pair, list) and list(map(type, pair)) == [str, str]
    [best] = pipeline([{"text": pair[0], "text_pair": pair[1]} if is_pair else text], truncation=True)
    return f"{text}\t{best['label']}\t{best['score']:.2f}"


def _fill(pipeline: Any, text: str) -> str:
    tokenizer = pipeline.tokenizer
    masked = text.replace("<mask>", tokenizer.mask_token)
    if tokenizer.mask_token not in masked:
        raise UserError(f'"{text}" has no <mask> to fill.')
    _room_after(tokenizer, masked, needed=0)
    answers = pipeline(masked)
    masks = answers if isinstance(answers[0], list) else [answers]
    guesses = [", ".join(f"{guess['token_str'].strip()} ({guess['score']:.2f})" for guess in mask) for mask in masks]
    return "\t".join([text, *guesses])


def _reply(pipeline: Any, text: str) -> str:
    from snaketune.tasks.text.causal_lm.chat import reply

    try:
        return reply(pipeline.model, pipeline.tokenizer, text, ANSWER_TOKENS)
    except ValueError as error:
        raise UserError(str(error)) from error


def _continue(pipeline: Any, text: str) -> str:
    new_tokens = min(_NEW_TOKENS, _room_after(pipeline.tokenizer, text, needed=1))
    [output] = pipeline(text, max_new_tokens=new_tokens, do_sample=False, return_tensors=True)
    return pipeline.tokenizer.decode(output["generated_token_ids"], skip_special_tokens=True)


def _room_after(tokenizer: Any, text: str, needed: int) -> int:
    try:
        length = len(tokenizer(text)["input_ids"])
    except Exception as error:  # `tokenizers` raises nothing more specific
        raise UserError(f'This model reads ids of its vocabulary, such as "1 2", not "{text}".') from error
    if not 0 < length <= tokenizer.model_max_length - needed:
        raise UserError(f"An input has {length} tokens; this model takes 1 to {tokenizer.model_max_length - needed}.")
    return tokenizer.model_max_length - length
