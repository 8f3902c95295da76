"""Score the untouched checkpoint on validation as a training scores its weights, and save it for use.

It is the champion if no point does better.
"""

import math
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from snaketune.config.base import SPEECH
from snaketune.config.metrics import validation_metric
from snaketune.evaluation.answers import mean_shortfall, with_shortfalls
from snaketune.evaluation.classes import class_shortfalls
from snaketune.evaluation.error_rates import error_rate
from snaketune.evaluation.ngram.searching import publish_search
from snaketune.evaluation.scores import perplexity_of
from snaketune.launch.ranks import launch
from snaketune.tasks.preparation import tokenizer_digest
from snaketune.training.requests import Request
from snaketune.utils.files import atomically, read_json, remove, share, write_json
from snaketune.workflow import cache
from snaketune.workflow.model_cache import SCORINGS, scoring_key, weights_digest
from snaketune.workflow.params import VALIDATION, EvaluateParams
from snaketune.workflow.paths import LANGUAGE_MODEL, TrainingPaths
from snaketune.workflow.prepared import pretrained_folder, pretrained_version
from snaketune.workflow.runtime import Runtime


def validate(params: EvaluateParams, runtime: Runtime) -> None:
    paths, baseline = params.paths, params.paths.baseline
    key = scoring_key(params, pretrained_version(paths), tokenizer_digest(paths.tokenizer))
    with cache.entry(SCORINGS, key) as folder:
        request = Request(params=params, runtime=runtime, weights=pretrained_folder(paths), folder=folder)
        model = TrainingPaths(folder).model
        if runtime.forced or not _is_whole(request, model):
            remove(folder)
            launch(request)
            if "unavailable" in read_json(request.outcome):  # Snakemake asks for every output.
                model.mkdir()
                pq.write_table(pa.table({}), request.records(VALIDATION))
            write_json(request.outcome, read_json(request.outcome) | {"weights_hash": weights_digest(model)})
        share(model, baseline.model)
        share(request.records(VALIDATION), baseline.validation_records)
    if params.evaluate.language_model and (search := read_json(baseline.scored).get("search")):
        publish_search(paths.built_language_model(None), search, baseline.model / LANGUAGE_MODEL)
    records = pq.read_table(baseline.validation_records).to_pylist()
    scores = _scores(params, records) if records else {}
    if scores and (scorer := params.scorers.get(params.metric)):
        records = with_shortfalls(records, scorer)
        scores[validation_metric(params.metric)] = mean_shortfall(records)
        with atomically(baseline.validation_records) as draft:
            pq.write_table(pa.Table.from_pylist(records), draft)
    write_json(baseline.validation_scores, scores)


def _is_whole(request: Request, model: Path) -> bool:
    """Published weights are links to these, so writing into one changes both."""
    if not all(path.exists() for path in (request.outcome, request.records(VALIDATION), model)):
        return False
    return read_json(request.outcome).get("weights_hash") == weights_digest(model)


def _scores(params: EvaluateParams, records: list[dict[str, Any]]) -> dict[str, float]:
    """Every metric that a training of the task may minimize. Empty if there is nothing to count: training says why."""

    def total(name: str) -> float:
        return math.fsum(record[name] for record in records)

    if params.task in SPEECH:
        texts = [record["reference"] for record in records], [record["hypothesis"] for record in records]
        return {"wer": error_rate(*texts, "wer"), "cer": error_rate(*texts, "cer")}
    if params.task == "text_classification":
        return class_shortfalls(records)
    if not total("targets") or not math.isfinite(loss := total("loss") / total("targets")):
        return {}
    scores = {"perplexity": perplexity_of(loss), "loss": loss}
    if "answers" in records[0]:
        scores["answer_error_rate"] = total("answers_with_errors") / total("answers")
    return scores
