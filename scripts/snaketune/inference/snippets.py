"""The code in an exported model's card. Given `folder`, each defines `answer` with nothing but transformers."""

from pathlib import Path

from snaketune.config.experiment import Experiment
from snaketune.pipeline.paths import CHAT_FILE

ANSWER_TOKENS = 512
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
_CLASS = """
def answer(text, text_pair=None):
    inputs = processor(text, text_pair, truncation=True, return_tensors="pt").to(device)
    return model.config.id2label[int(model(**inputs).logits.argmax())]
"""
_COMPLETION = """
def answer(prompt):
    inputs = processor(prompt, return_token_type_ids=False, return_tensors="pt").to(device)
    ids = model.generate(**inputs, max_length=min({tokens}, processor.model_max_length))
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
    if (folder / CHAT_FILE).exists():
        function = _CHAT
    trust = ", trust_remote_code=True" * experiment.model.trust_remote_code
    values = {"clip": _CLIP, "beams": experiment.evaluate.beams, "tokens": ANSWER_TOKENS}
    return (_LOADING + function).format(model=model, processor=processor, trust=trust, **values)
