"""Convert Whisper for faster-whisper, and check the result against the original's error rate."""

from pathlib import Path
from typing import Any

import numpy as np

from snaketune.config.base import TEXT
from snaketune.evaluation.error_rates import error_rate
from snaketune.evaluation.scores import read_rows
from snaketune.serving.faster_whisper import convert, transcribe
from snaketune.store.rows import SAMPLE_RATE, Rows
from snaketune.utils.console import log
from snaketune.utils.errors import UserError
from snaketune.utils.files import atomically, write_json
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
