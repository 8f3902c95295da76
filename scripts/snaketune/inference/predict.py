"""Transcribing, filling masks and continuing text with a `model/` folder, through plain transformers."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snaketune.data.readers.audio import decode_file
from snaketune.errors import UserError
from snaketune.files import read_json
from snaketune.store import SAMPLE_RATE

_PIECE = 30 * SAMPLE_RATE
_PAUSE = SAMPLE_RATE // 5
_NEW_TOKENS = 100


def predictions(folder: Path, inputs: list[str], trust_remote_code: bool) -> Iterator[str]:
    if not (folder / "config.json").exists():
        hint = f" Did you mean {folder / 'model'}?" if (folder / "model").is_dir() else ""
        raise UserError(f"{folder} holds no model.{hint}")
    config = read_json(folder / "config.json")
    if "auto_map" in config and not trust_remote_code:
        raise UserError(f"{folder} comes with code of its own. Pass --trust-remote-code to let it run.")
    architecture = "".join(config.get("architectures") or [])
    answer: Callable[[Any, str], str]
    if architecture.endswith(("ForCTC", "WhisperForConditionalGeneration")):
        task, answer = "automatic-speech-recognition", _transcribe
        if missing := [name for name in inputs if not Path(name).is_file()]:
            raise UserError(f"No such file: {', '.join(missing)}")
    elif architecture.endswith("ForMaskedLM"):
        task, answer = "fill-mask", _fill
    else:
        task, answer = "text-generation", _continue

    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    offline = {"use_kernels": False}  # On a GPU it would look for them on the Hub.
    pipeline = transformers.pipeline(task, model=str(folder), trust_remote_code=trust_remote_code, model_kwargs=offline)
    return (answer(pipeline, given) for given in inputs)


def cut_at_pauses(clip: NDArray, longest: int = _PIECE) -> Iterator[NDArray]:
    """Whisper's own way through long audio follows its timestamps, which fine-tuning does not train."""
    while len(clip) > longest:
        frames = clip[: longest // _PAUSE * _PAUSE].astype(np.float32).reshape(-1, _PAUSE)
        earliest = len(frames) // 2
        cut = (earliest + int(np.square(frames[earliest:]).sum(axis=1).argmin())) * _PAUSE + _PAUSE // 2
        yield clip[:cut]
        clip = clip[cut:]
    yield clip


def _transcribe(pipeline: Any, name: str) -> str:
    options = {"generate_kwargs": {"num_beams": 1}} if pipeline.model.config.is_encoder_decoder else {}
    pieces = [piece for piece in cut_at_pauses(decode_file(Path(name))) if len(piece) > _PAUSE // 4]
    texts = [pipeline(piece.astype(np.float32) / 32768, **options)["text"].strip() for piece in pieces]
    return f"{name}\t{' '.join(filter(None, texts))}"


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
