"""The code in an exported model's card. Given `folder`, each defines `answer` with nothing but transformers."""

import json
from pathlib import Path
from typing import Any

from transformers import AutoConfig, AutoProcessor

from snaketune.config.experiment import Experiment
from snaketune.serving.predict import ANSWER_TOKENS
from snaketune.utils.files import read_json
from snaketune.utils.weight_files import CHAT_FILE

_POSITIONS = 1024  # 30 s as an audio language model's tokens, and their transcript.
_LOADING = """\
import torch
from transformers import {model}, {processor}

device = "cuda" if torch.cuda.is_available() else "cpu"
processor = {processor}.from_pretrained(folder{trust})
model = {model}.from_pretrained(folder, use_kernels=False{trust}).to(device)

@torch.no_grad()"""
_CLIP = '"""`samples` are up to 30 s of mono audio at 16 kHz, as floats."""'
_WHISPER = """
def answer(samples, language=None):
    {clip}
    features = processor(samples, sampling_rate=16_000, return_tensors="pt").input_features.to(device, model.dtype)
    ids = model.generate(features, language=language, num_beams={beams}, force_unique_generate_call=True)
    return processor.decode(ids[0], skip_special_tokens=True).strip()
"""
_CTC = """
def answer(samples):
    {clip}
    inputs = processor.feature_extractor(samples, sampling_rate=16_000, return_tensors="pt", pad_to_multiple_of=None)
    return processor.decode(model(**inputs.to(device, model.dtype)).logits[0].argmax(-1))
"""
_SUBWORD_CTC = """
def answer(samples):
    {clip}
    inputs = processor(samples, sampling_rate=16_000).to(device, model.dtype)
    return processor.decode(model.generate(**inputs)[0])
"""
_PROMPTED = """
def answer(samples):
    {clip}
    inputs = {request}.to(device, model.dtype)
    start = inputs["{prompt}"].shape[1] if "{prompt}" in inputs else 0
    ids = model.generate(**inputs, num_beams={beams}, max_length={length})
    return processor.tokenizer.decode(ids[0, start:], skip_special_tokens=True).strip()
"""
_CLASS = """
def answer(text, text_pair=None):
    inputs = processor(text, text_pair, truncation=True, return_tensors="pt").to(device)
    return model.config.id2label[int(model(**inputs).logits.argmax())]
"""
_COMPLETION = """
def answer(prompt):
    inputs = processor(prompt, return_token_type_ids=False, return_tensors="pt").to(device)
    ids = model.generate(**inputs, max_length=processor.model_max_length)
    return processor.decode(ids[0], skip_special_tokens=True).strip()
"""
_CHAT = '''
def answer(conversation, tools=None):
    """`conversation` is a list such as [{{"role": "user", "content": "Hello"}}]."""
    inputs = processor.apply_chat_template(conversation, tools=tools, add_generation_prompt=True, return_tensors="pt")
    start = inputs["input_ids"].shape[1]
    ids = model.generate(**inputs.to(device), max_length=min(start + {tokens}, processor.model_max_length))
    return processor.decode(ids[0, start:-1], clean_up_tokenization_spaces=False).strip()
'''
_CONTINUATION = """
def answer(text):
    inputs = processor(text, return_token_type_ids=False, return_tensors="pt").to(device)
    length = min(inputs["input_ids"].shape[1] + 100, processor.model_max_length)
    return processor.decode(model.generate(**inputs, max_length=length, do_sample=False)[0], skip_special_tokens=True)
"""
_FILLING = '''
def answer(text):
    """Gives the likeliest token for each <mask>."""
    inputs = processor(text.replace("<mask>", processor.mask_token), return_tensors="pt").to(device)
    best = model(**inputs).logits[inputs["input_ids"] == processor.mask_token_id].argmax(-1)
    return [processor.decode(token).strip() for token in best]
'''
_BY_TASK = {
    "speech_seq2seq": ("AutoModelForSpeechSeq2Seq", "AutoProcessor", _WHISPER),
    "speech_ctc": ("AutoModelForCTC", "AutoProcessor", _CTC),
    "text_classification": ("AutoModelForSequenceClassification", "AutoTokenizer", _CLASS),
    "text_seq2seq": ("AutoModelForSeq2SeqLM", "AutoTokenizer", _COMPLETION),
    "causal_lm": ("AutoModelForCausalLM", "AutoTokenizer", _CONTINUATION),
    "masked_lm": ("AutoModelForMaskedLM", "AutoTokenizer", _FILLING),
}


def snippet_for(folder: Path, experiment: Experiment) -> str:
    model, processor, function = _BY_TASK[experiment.task]
    config = AutoConfig.from_pretrained(folder, trust_remote_code=experiment.model.trust_remote_code)
    values = {"clip": _CLIP, "beams": experiment.evaluate.beams, "tokens": ANSWER_TOKENS}
    if (folder / CHAT_FILE).exists():
        function = _CHAT
    elif config.model_type == "parakeet_ctc":
        function = _SUBWORD_CTC
    elif function is _WHISPER and config.model_type != "whisper":
        function, values = _PROMPTED, values | _request(folder, config)
    trust = ", trust_remote_code=True" * experiment.model.trust_remote_code
    return (_LOADING + function).format(model=model, processor=processor, trust=trust, **values)


def _request(folder: Path, config: Any) -> dict[str, Any]:
    request = 'processor(samples, sampling_rate=16_000, return_tensors="pt")'
    if hasattr(AutoProcessor.from_pretrained(folder), "apply_transcription_request"):
        arguments = read_json(folder / "generation_config.json").get("transcription_request", {})
        given = "".join(f", {name}={json.dumps(value)}" for name, value in arguments.items())
        request = f"processor.apply_transcription_request(samples{given})"
    length = min(getattr(config.get_text_config(), "max_position_embeddings", _POSITIONS), _POSITIONS)
    return {"request": request, "prompt": "decoder_" * config.is_encoder_decoder + "input_ids", "length": length}
