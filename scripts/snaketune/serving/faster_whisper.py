"""Whisper for faster-whisper, through CTranslate2."""

from pathlib import Path
from typing import Any

import numpy as np

from snaketune.store.rows import Rows
from snaketune.tasks.speech.whisper.prepare import WhisperMetadata
from snaketune.utils.errors import UserError
from snaketune.utils.files import read_json


def convert(model: Path, folder: Path) -> None:
    try:
        import faster_whisper  # noqa: F401
        from ctranslate2.converters import TransformersConverter
    except ImportError as error:
        raise UserError("Exporting needs the extra `export`: pip install ctranslate2 faster-whisper") from error
    if read_json(model / "config.json")["model_type"] != "whisper":
        raise UserError("Only Whisper models are exported.")
    # Without these two, faster-whisper downloads a tokenizer and assumes 80 mel bins.
    TransformersConverter(str(model), copy_files=["tokenizer.json", "preprocessor_config.json"]).convert(str(folder))


def transcribe(
    folder: Path, model: Path, tokenizer: Path, clips: Rows, chosen: list[int], beams: int, padded: bool
) -> list[str]:
    """With the decoding that `evaluate` uses: no timestamps, no fallback temperatures, no skipped silence.

    faster-whisper fills the window with features of zero, which are not silence. `padded` fills it as training does.
    """
    from faster_whisper import WhisperModel

    facts, generation = WhisperMetadata.read(tokenizer), read_json(model / "generation_config.json")
    exported = WhisperModel(str(folder), device="cpu", compute_type="float32")
    options: dict[str, Any] = {"beam_size": beams, "temperature": 0, "no_speech_threshold": None}
    options |= {"condition_on_previous_text": False, "suppress_tokens": generation.get("suppress_tokens") or []}
    transcripts = []
    for index, language in zip(chosen, clips.take(chosen, ["language"])["language"].to_pylist(), strict=True):
        wave = np.asarray(clips.cells("audio", [index])[0], dtype=np.float32) / 32768
        code = facts.codes.get(language, generation.get("language")) if facts.multilingual else "en"
        is_short = len(wave) <= facts.window_samples
        if padded and is_short:
            wave = np.pad(wave, (0, facts.window_samples - len(wave)))
        segments, _ = exported.transcribe(wave, language=code, without_timestamps=is_short, **options)
        transcripts.append("".join(segment.text for segment in segments).strip())
    return transcripts
