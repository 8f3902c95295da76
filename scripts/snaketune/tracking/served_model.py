"""The code that MLflow stores with a champion and runs to load it. It must work without snaketune."""

import importlib.util
import io
import os
from pathlib import Path
from typing import Any

import mlflow
import numpy as np
import pandas as pd


class PipelineModel(mlflow.pyfunc.PythonModel):
    _skip_type_hint_validation = True  # inputs come in several forms, which MLflow has no hint for

    def load_context(self, context: Any) -> None:
        from transformers import AutoModelForSeq2SeqLM, AutoTokenizer, GenerationConfig, pipeline

        self.task = context.model_config["pipeline"]
        folder, trust_remote_code = context.artifacts["transformers"], context.model_config["trust_remote_code"]
        if self.task == "automatic-speech-recognition":
            search = None
            if "beam_search" in context.artifacts:
                module = _stored_module(context, "beam_search")
                search = module.BeamSearch.load(Path(folder) / module.FOLDER)
            load = _stored_module(context, "transcriber").load_transcriber
            self.transcriber = load(folder, trust_remote_code, search)
            return
        if self.task == "text2text-generation":  # transformers has no pipeline for it.
            from transformers.utils import is_torch_cuda_available

            self.tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=trust_remote_code)
            model = AutoModelForSeq2SeqLM.from_pretrained(
                folder, trust_remote_code=trust_remote_code, use_kernels=False
            )
            self.model = model.to("cuda" if is_torch_cuda_available() else "cpu")
            return
        base = context.artifacts.get("base")  # With it, the folder holds an adapter.
        self.pipeline = pipeline(
            self.task,
            model=base or folder,
            tokenizer=folder,
            dtype=context.model_config["dtype"],
            trust_remote_code=trust_remote_code,
            model_kwargs={"use_kernels": False},  # On a GPU it would look for them on the Hub.
        )
        if base:
            from peft import PeftModel

            PeftModel.from_pretrained(self.pipeline.model, folder)
            if Path(folder, "generation_config.json").exists():
                self.pipeline.model.generation_config = GenerationConfig.from_pretrained(folder)
        self.chat = _stored_module(context, "chat") if "chat" in context.artifacts else None

    def predict(self, context: Any, model_input: Any, params: dict[str, Any] | None = None) -> Any:
        """Gives an answer for each input: a transcript, a class, a text, or a mask's candidates."""
        if self.task == "text-classification":  # A pair is {"text": ..., "text_pair": ...}.
            is_pairs = isinstance(model_input, pd.DataFrame) and "text_pair" in model_input
            given = model_input[["text", "text_pair"]].to_dict("records") if is_pairs else _as_list(model_input)
            return [best["label"] for best in self.pipeline(given, truncation=True)]
        inputs = _as_list(model_input)
        if self.task == "text2text-generation":
            return [self._complete(str(prompt)) for prompt in inputs]
        if self.task == "fill-mask":
            return [self.pipeline(str(text)) for text in inputs]
        if self.task == "text-generation" and self.chat:
            is_one_conversation = all(isinstance(each, dict) and "role" in each for each in inputs)
            model, tokenizer, limit = self.pipeline.model, self.pipeline.tokenizer, (params or {})["max_new_tokens"]
            conversations = [inputs] if inputs and is_one_conversation else inputs
            return [self.chat.reply(model, tokenizer, each, limit) for each in conversations]
        if self.task == "text-generation":
            return [self._continue(str(text), (params or {})["max_new_tokens"]) for text in inputs]
        rate = self.transcriber.extractor.sampling_rate
        return [self.transcriber.transcribe(_samples(audio, rate)).text for audio in inputs]

    def _complete(self, prompt: str) -> str:
        inputs = self.tokenizer(prompt, return_tensors="pt", return_token_type_ids=False).to(self.model.device)
        if inputs["input_ids"].shape[1] > self.tokenizer.model_max_length:
            raise ValueError(f"The prompt has more than {self.tokenizer.model_max_length} tokens. Shorten it.")
        return self.tokenizer.decode(self.model.generate(**inputs)[0], skip_special_tokens=True).strip()

    def _continue(self, text: str, max_new_tokens: int) -> str:
        if context := getattr(self.pipeline.model.config, "max_position_embeddings", None):
            room = context - len(self.pipeline.tokenizer(text)["input_ids"])
            if room < 1:
                raise ValueError(f"The text fills the model's context of {context} tokens. Shorten it.")
            max_new_tokens = min(max_new_tokens, room)
        [output] = self.pipeline(text, max_new_tokens=max_new_tokens, do_sample=False, return_tensors=True)
        # Decoded as a whole: the pipeline's own text loses the space after a prompt such as "19 26".
        return self.pipeline.tokenizer.decode(output["generated_token_ids"], skip_special_tokens=True)


def _stored_module(context: Any, name: str) -> Any:
    """Loads by path: under a name, champions of two releases in one process would share the first one's code."""
    spec = importlib.util.spec_from_file_location(name, context.artifacts[name])
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _as_list(given: Any) -> list[Any]:
    if isinstance(given, pd.DataFrame):
        return given.iloc[:, 0].tolist()
    if isinstance(given, str | bytes | os.PathLike | dict):
        return [given]
    is_one_clip = len(given) > 0 and isinstance(next(iter(given)), float | int | np.number)
    return [given] if is_one_clip else list(given)


def _samples(audio: Any, rate: int) -> np.ndarray:
    """Decodes the audio here, because the pipeline would want FFmpeg for files and torchaudio to resample."""
    import soundfile
    import soxr

    if isinstance(audio, str | os.PathLike | bytes):
        samples, given_rate = soundfile.read(io.BytesIO(audio) if isinstance(audio, bytes) else audio)
    elif isinstance(audio, dict):
        samples, given_rate = np.asarray(audio["array"]), audio["sampling_rate"]
    else:
        samples, given_rate = np.asarray(audio), rate
    samples = (samples / 32768 if samples.dtype == np.int16 else samples).astype(np.float32)
    mono = samples.mean(axis=1) if samples.ndim == 2 else samples
    return mono if given_rate == rate else soxr.resample(mono, given_rate, rate)


mlflow.models.set_model(PipelineModel())
