"""Score a point, or the untouched checkpoint, on the test sets."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from snaketune.config.base import TEXT
from snaketune.evaluation.answers import with_metrics
from snaketune.evaluation.classes import score_classes
from snaketune.evaluation.likelihood import score_likelihood
from snaketune.evaluation.ngram.searching import Search, publish_search
from snaketune.evaluation.scores import Scores
from snaketune.evaluation.transcripts import score_transcripts
from snaketune.launch.budget import real_cores
from snaketune.launch.ranks import launch
from snaketune.report.render.model_card import write_model_card
from snaketune.scoring.normalizer_check import refuse_foreign_normalizer
from snaketune.scoring.score_checks import write_score_warnings
from snaketune.store.rows import SAMPLE_RATE, Rows
from snaketune.tasks.preparation import tokenizer_digest
from snaketune.tasks.speech.seq2seq.prepare import is_whisper
from snaketune.tasks.speech.whisper.prepare import WhisperMetadata
from snaketune.training.requests import Request
from snaketune.utils.console import log
from snaketune.utils.digests import digest_json
from snaketune.utils.errors import UserError
from snaketune.utils.files import read_json, remove, scratch_beside, write_json
from snaketune.utils.versions import package_versions
from snaketune.workflow import cache
from snaketune.workflow.migrations.transcripts import with_loops_cut
from snaketune.workflow.model_cache import SCORINGS, has_dropped_weights, scoring_key
from snaketune.workflow.params import EvaluateParams, long_form_of
from snaketune.workflow.paths import LANGUAGE_MODEL, LONG_FORM, held_out_part
from snaketune.workflow.prepared import current_inputs, pretrained_folder, pretrained_version
from snaketune.workflow.results import FORMAT_VERSION
from snaketune.workflow.runtime import Runtime
from snaketune.workflow.scored_model import share_as_trained

_OF_RECORDINGS = [
    rate + end for rate in ("wer", "cer", "deletion_rate", "insertion_rate") for end in ("", "_low", "_high")
]


def evaluate(params: EvaluateParams, runtime: Runtime) -> None:
    refuse_foreign_normalizer(params.paths, params.evaluate.normalizer)
    params = params.with_corpus_metric()
    paths, scored = params.paths, params.paths.scored_at(params.point)
    point = paths.point(params.point) if params.point else None
    run = read_json(point.published.run) if point else {}
    inputs = current_inputs(paths)
    record: dict[str, Any] = {
        "format": FORMAT_VERSION,
        "inputs": inputs,
        "model_fingerprint": run["fingerprint"] if point else digest_json([inputs["model"], params.model.config]),
        "metric": params.metric,
        "evaluate": params.evaluate.model_dump(mode="json"),
        "test_hashes": {name: Rows(paths.rows(held_out_part(name))).digest() for name in params.test_sets},
        "tokenizer_hash": tokenizer_digest(paths.tokenizer),
    }
    digest = run["weights_hash"] if point else pretrained_version(paths)
    with cache.entry(SCORINGS, scoring_key(params, digest, record["tokenizer_hash"])) as folder:
        request = Request(params=params, runtime=runtime, weights=None, folder=folder)
        outcome = _outputs_of_model(params, request)
        for table in (*scored.score_tables, *([point.published.model / LANGUAGE_MODEL] if point else [])):
            remove(table)
        if "unavailable" in outcome and params.task == "text_classification":
            counts = read_json(paths.corpus_facts)["classes"]
            record["commonest_class"] = commonest = max(counts, key=counts.get)
            metrics = _score(params, lambda name: _always(commonest, params.rows[name]), {}) | {"train_examples": 0}
        elif "unavailable" in outcome:
            log.info("no baseline: %s", outcome["unavailable"])
            metrics = {"unavailable": outcome["unavailable"]}
        else:
            searched = _search(params, request, outcome["symbols"]) if params.uses_language_model else {}
            record |= {"search": searched["settings"]} if searched else {}
            metrics = _score(params, lambda name: pq.read_table(request.records(name)), searched.get("hypotheses", {}))
            metrics |= {"train_examples": run.get("train_examples", 0)}
            log.debug("%s %s: %.4f", "test" if point else "baseline", params.metric, metrics[params.metric])
    write_json(scored.metrics, metrics)
    if point:
        write_model_card(point, run, metrics)
    else:
        write_score_warnings(params, metrics)
    write_json(scored.scored, record | {"prompts": [], "seconds": 0} | outcome)


def _outputs_of_model(params: EvaluateParams, request: Request) -> dict[str, Any]:
    """Run the model over the test sets, unless the cache has what it said."""
    outcome = read_json(request.outcome) if request.outcome.exists() else {}
    is_whole = outcome and ("unavailable" in outcome or all(request.records(name).exists() for name in params.rows))
    if request.runtime.forced or not is_whole:
        if request.runtime.cached_only:
            raise UserError("it would have to be scored again")
        point = params.paths.point(params.point) if params.point else None
        if point and has_dropped_weights(point.model):
            raise UserError(
                "Scoring needs the weights that `snaketune clean` dropped. "
                f"To train them again, give Snakemake the target {point.model}"
            )
        cache.reopen(request.folder)
        remove(request.outcome)
        with scratch_beside(request.folder / "model") as private:
            if point:
                share_as_trained(point, private)
            launch(request.model_copy(update={"weights": private if point else pretrained_folder(params.paths)}))
        outcome = read_json(request.outcome)
    if "versions" not in outcome:
        outcome["versions"] = package_versions()
        write_json(request.outcome, outcome)
        cache.seal(request.folder)
    return outcome


def _search(params: EvaluateParams, request: Request, symbols: list[str]) -> dict[str, Any]:
    """Decode with the language model, unless the cache has the result, and leave the search beside the weights."""
    assert params.evaluate.language_model
    built = params.paths.built_language_model(params.point if params.evaluate.language_model.is_of_sample else None)
    search = Search(built, request.records, [*params.test_sets, *params.recordings], symbols, params.error_rate)
    stored = request.folder / f"search_{search.key}.json"
    if request.runtime.forced or not stored.exists():
        if request.runtime.cached_only:
            raise UserError("it would have to be decoded with the language model")
        cache.reopen(request.folder)
        write_json(stored, search.run(min(request.runtime.threads, real_cores())))
    searched = read_json(stored)
    if params.point:
        publish_search(built, searched["settings"], params.paths.point(params.point).model / LANGUAGE_MODEL)
    return searched


def _always(answer: str, file: Path) -> pa.Table:
    """The records of a floor for a head that is new, and so has no score of its own."""
    rows = Rows(file)
    return rows.take(range(len(rows)), ["id", "reference"]).append_column("hypothesis", pa.repeat(answer, len(rows)))


def _score(
    params: EvaluateParams, records_of: Callable[[str], pa.Table], searched: dict[str, list[str]]
) -> dict[str, Any]:
    metrics: dict[str, Any] = {}
    for name in params.test_sets:
        records = records_of(name)
        if not len(records):
            raise UserError(f"No row of the test set `{name}` is long enough to hold a target.")
        score_text = score_classes if params.task == "text_classification" else score_likelihood
        scores = score_text(records) if params.task in TEXT else _score_speech(params, records, searched.get(name))
        scores = with_metrics(scores, params.scorers)
        scores.write(params.paths.scored_at(params.point).test_set(name))
        metrics = _of_test_set(name, scores.metrics) | metrics
    for name in params.test_sets:
        if (whole := long_form_of(name)) in params.recordings:
            scores = _score_speech(params, records_of(whole), searched.get(whole))
            scores.write(params.paths.scored_at(params.point).test_set(name) / LONG_FORM)
            figures = {key: value for key, value in scores.metrics.items() if key in _OF_RECORDINGS}
            figures["recordings"] = scores.metrics["test_examples"]
            metrics = _of_test_set(name, {f"{LONG_FORM}_{key}": value for key, value in figures.items()}) | metrics
    return metrics


def _of_test_set(name: str, metrics: dict[str, Any]) -> dict[str, Any]:
    return metrics if name == "test" else {f"{name}_{key}": value for key, value in metrics.items()}


def _score_speech(params: EvaluateParams, records: pa.Table, searched: list[str] | None) -> Scores:
    settings = params.evaluate
    if params.task == "speech_seq2seq" and is_whisper(params.paths.tokenizer):
        from snaketune.tasks.speech.transcriber import within_duration

        window = WhisperMetadata.read(params.paths.tokenizer).window_samples
        records = with_loops_cut(records, window / SAMPLE_RATE, within_duration)
    scores = greedy = score_transcripts(records, settings.normalizer, settings.replacements)
    if searched is not None:
        records = records.drop_columns("hypothesis").append_column("hypothesis", pa.array(searched))
        scores = score_transcripts(records, settings.normalizer, settings.replacements)
    if not settings.language_model:
        return scores
    ends = ("", "_low", "_high")
    without = {f"{rate}_greedy{end}": greedy.metrics[rate + end] for rate in ("wer", "cer") for end in ends}
    return Scores(scores.metrics | without, scores.rows)
