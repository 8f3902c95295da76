"""Convert Whisper for faster-whisper with CTranslate2, and check the result against the original's error rate."""

from pathlib import Path
from typing import Any

import numpy as np

from snaketune.config.base import TEXT
from snaketune.evaluation.error_rates import error_rate
from snaketune.evaluation.scores import read_rows
from snaketune.store.rows import SAMPLE_RATE, Rows
from snaketune.tasks.speech.whisper.prepare import WhisperMetadata
from snaketune.utils.console import log
from snaketune.utils.errors import UserError
from snaketune.utils.files import atomically, read_json, write_json
from snaketune.utils.rng import keyed_bits
from snaketune.workflow.params import EvaluateParams
from snaketune.workflow.scored_model import as_scored

MOST_CLIPS = 200
"""The check decodes on the CPU, and a faulty conversion shows in far fewer clips than a test set has."""

_ALLOWED_RISE = 0.01


def export(params: EvaluateParams) -> None:
    params = params.with_corpus_metric()
    if params.task in TEXT:
        raise UserError("Only Whisper models are exported.")
    point, clips = params.paths.scored_at(params.point), Rows(params.paths.rows("test"))
    # Not the first ones, since corpora come sorted by speaker.
    chosen = np.argsort(keyed_bits(clips.column("key")), kind="stable")[:MOST_CLIPS].tolist()
    scored = read_rows(point.root, ["id", "reference", "hypothesis"]).to_pylist()
    by_id = {row["id"]: row for row in scored}
    rows = [by_id[name] for name in clips.take(chosen, ["id"])["id"].to_pylist()]

    def rate(hypotheses: list[str]) -> float:
        references = [row["reference"] for row in rows]
        return error_rate(
            references, hypotheses, params.error_rate, params.evaluate.normalizer, params.evaluate.replacements
        )

    def score(folder: Path, padded: bool) -> float:
        from snaketune.tasks.speech.transcriber import within_duration

        heard = transcribe(folder, model, params.paths.tokenizer, clips, chosen, params.evaluate.beams, padded)
        # Cut as the original's were, or a loop that both fall into would count against the export alone.
        return rate(list(map(within_duration, heard, clips.column("length")[chosen] / SAMPLE_RATE)))

    original = rate([row["hypothesis"] for row in rows])
    with as_scored(point) as model, atomically(point.export) as folder:
        convert(model, folder)
        check: dict[str, Any] = {"format": 1, "metric": params.error_rate, "clips": len(rows), "original": original}
        check |= {"exported": score(folder, padded=False), "padded": score(folder, padded=True)}
        comparison = (
            f"{params.error_rate.upper()} {check['padded']:.2%} in faster-whisper, {original:.2%} in transformers"
        )
        if check["padded"] > original + _ALLOWED_RISE:
            raise UserError(f"The export is more than a point worse, and was not kept: {comparison}.")
        if check["exported"] > original + _ALLOWED_RISE:
            log.warning(
                "Use this export only on clips that you pad with zeros to 30 s: without that, it scores %.2f%%.",
                100 * check["exported"],
            )
        write_json(folder / "check.json", check)
    log.info("exported to %s: %s", point.export, comparison)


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
    """Decodes as `evaluate` does: no timestamps, no fallback temperatures, no skipped silence.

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
