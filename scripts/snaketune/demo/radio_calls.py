"""Radio calls spoken by two synthetic voices."""

import csv
import os
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import soxr
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray

from snaketune.demo.phraseology import radio_calls
from snaketune.utils.console import log
from snaketune.utils.errors import UserError
from snaketune.utils.files import read_json

USUAL_CLIPS = 120
MOST_CLIPS = 10_000
SAMPLE_RATE = 16_000
_VOICE_REPOSITORY = "rhasspy/piper-voices"
_SPEAKERS = ("ljspeech", "john")
_PHONEME_LENGTH = 0.9
"""A little faster than reading, as controllers speak."""
_MOST_THREADS = 8


def write(folder: Path, max_rows: int | None) -> Path:
    piper = _import_piper()
    sentences = list(islice(radio_calls(), min(max_rows or USUAL_CLIPS, MOST_CLIPS)))
    rows = [
        (f"clips/{number:05}.flac", sentence, _SPEAKERS[number % len(_SPEAKERS)])
        for number, sentence in enumerate(sentences)
    ]
    log.info("speaking %d radio calls", len(rows))
    voices = {speaker: _load_voice(piper, speaker) for speaker in _SPEAKERS}

    def record(row: tuple[str, str, str]) -> None:
        clip, sentence, speaker = row
        soundfile.write(folder / clip, _speak(piper, voices[speaker], sentence), SAMPLE_RATE)

    (folder / "clips").mkdir()
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
        list(pool.map(record, rows))
    manifest = folder / "manifest.csv"
    with manifest.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([("path", "sentence", "speaker"), *rows])
    return manifest


def _import_piper() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read when piper imports onnxruntime
    try:
        import piper
    except ImportError as error:
        raise UserError(
            "demo:radio_calls is spoken by piper-tts, which is not installed. "
            "Run `pip install piper-tts` (snaketune's extra `demo`)."
        ) from error
    return piper


def _load_voice(piper: Any, speaker: str) -> Any:
    import onnxruntime

    name = f"en/en_US/{speaker}/medium/en_US-{speaker}-medium.onnx"
    try:
        model, config = (hf_hub_download(_VOICE_REPOSITORY, file) for file in (name, f"{name}.json"))
    except OSError as error:
        raise UserError(
            f"demo:radio_calls needs the voice {speaker} from {_VOICE_REPOSITORY} on the Hugging Face Hub, "
            f"which could not be downloaded. Check the connection and run again. ({error})"
        ) from error
    # One thread a clip takes less processor time than several, and the core count changes no sample.
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return piper.PiperVoice(session=session, config=piper.PiperConfig.from_dict(read_json(Path(config))))


def _speak(piper: Any, voice: Any, sentence: str) -> NDArray[np.float32]:
    # Without noise a voice says a sentence the same way each time. The volume leaves room for resampling.
    style = piper.SynthesisConfig(length_scale=_PHONEME_LENGTH, noise_scale=0, noise_w_scale=0, volume=0.8)
    samples = np.concatenate([chunk.audio_float_array for chunk in voice.synthesize(sentence, style)])
    return soxr.resample(samples, voice.config.sample_rate, SAMPLE_RATE)
