"""Is the score fair, and is the baseline's plausible?"""

import json
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import Any

import regex

from snaketune.config.base import TEXT
from snaketune.evaluation.error_rates import error_rate
from snaketune.evaluation.normalizers import basic
from snaketune.evaluation.scores import read_rows
from snaketune.store import problems
from snaketune.store.problems import DataProblem, DataWarning, run_checks
from snaketune.store.rows import Rows
from snaketune.tasks.preparation import saved_tokenizer
from snaketune.tasks.speech.ctc.labels import clean
from snaketune.tasks.speech.ctc.prepare import CtcMetadata
from snaketune.utils.files import read_json, remove
from snaketune.workflow.params import EvaluateParams

# A checkpoint for another language of the same script stays below these.
_ABSURD_PERPLEXITY = 2_000
_ABSURD_WER = 2.0
_TOO_GOOD_PERPLEXITY = 1.1
_UNFAIR_ERROR_RATE = 0.005
_REFERENCES = 2_000
_MARKER = regex.compile(r"<[^<>\s]+>|\[[A-Z]+\]")


def write_score_warnings(params: EvaluateParams, metrics: dict[str, Any]) -> None:
    found: list[DataWarning] = []
    skipped = read_json(params.paths.corpus_facts).get("skipped_checks", [])
    if params.task not in TEXT:
        clips = Rows(params.paths.rows("test"))
        rows = clips.take(range(min(len(clips), _REFERENCES)), ["id", "text"]).to_pylist()
        found += run_checks([("normalizer", lambda: _unfair_labels(params, rows))], skipped)
    if "perplexity" in metrics or "wer" in metrics:
        check = _absurd_perplexity if params.task in TEXT else _absurd_transcripts
        found += run_checks([("baseline", lambda: check(params, metrics))], skipped)
    remove(params.paths.baseline.root / problems.FILE)
    problems.write_warnings(params.paths.baseline.root, found)


def _unfair_labels(params: EvaluateParams, rows: list[dict[str, str]]) -> Iterator[DataWarning]:
    if params.task != "speech_ctc" or not (metadata := CtcMetadata.read(params.paths.tokenizer)).cleaning.replacements:
        return
    references = [row["text"] for row in rows]
    labels = [clean(text, metadata.cleaning, metadata.turkic) for text in references]
    rate = error_rate(references, labels, params.error_rate, params.evaluate.normalizer, params.evaluate.replacements)
    if rate > _UNFAIR_ERROR_RATE:
        pairs, both = zip(rows, labels, strict=True), metadata.cleaning.replacements | params.evaluate.replacements
        yield DataWarning(
            f"A model that wrote its labels exactly would have a {params.error_rate.upper()} of {rate:.1%}, because "
            "tokenizer.replacements changes the labels but not the references. If these spellings are to count as "
            "equal, give evaluate.replacements the same entries.",
            [f"{row['id']}: {row['text']} -> {label}" for row, label in pairs if basic(label) != basic(row["text"])],
            f"evaluate.replacements: {json.dumps(both, ensure_ascii=False)}",
        )


def _absurd_perplexity(params: EvaluateParams, metrics: dict[str, Any]) -> Iterator[DataWarning]:
    perplexity, vocabulary = metrics["perplexity"], saved_tokenizer(params.paths.tokenizer).get_vocab_size()
    # Text is encoded here, with the model's own tokenizer, so its score is right however poor. Given ids are not.
    has_ids, start = read_json(params.paths.corpus_facts)["has_ids"], "The baseline's perplexity of"
    if has_ids and params.model.pretrained and perplexity > _ABSURD_PERPLEXITY:
        yield DataProblem(
            f"{start} {perplexity:,.0f} is absurd for a pretrained model. The ids may come from another tokenizer, "
            "and then mean nothing to it: give the text instead."
        )
    elif has_ids and perplexity < _TOO_GOOD_PERPLEXITY:
        yield DataProblem(
            f"{start} {perplexity:.2f} is too good to be true. The ids may be mostly padding or repetition."
        )
    elif perplexity > min(_ABSURD_PERPLEXITY, vocabulary):
        yield DataWarning(
            f"{start} {perplexity:,.0f} shows that the checkpoint knows next to nothing of these rows, as when it is "
            "untrained, or for another language or task. Any training will gain much over it."
        )
    elif perplexity < _TOO_GOOD_PERPLEXITY:
        yield DataWarning(
            f"{start} {perplexity:.2f} leaves next to nothing to learn. The rows repeat themselves, or the checkpoint "
            "was trained on them."
        )


def _absurd_transcripts(params: EvaluateParams, metrics: dict[str, Any]) -> Iterator[DataWarning]:
    """Judges by the typical clip, since one repetition loop can take the total anywhere."""
    clips = [clip for clip in read_rows(params.paths.baseline.root).to_pylist() if clip["words"]]
    absurd = [
        clip
        for clip in clips
        if clip["character_errors"] >= len(clip["reference_normalized"].replace(" ", ""))  # Spaces match by chance.
        or (params.error_rate == "wer" and clip["word_errors"] >= _ABSURD_WER * clip["words"] > _ABSURD_WER)
    ]
    if 2 * len(absurd) <= len(clips):
        return
    examples = [f"{clip['id']}: {clip['reference'][:60]} -> {clip['hypothesis'] or '(nothing)'}" for clip in absurd]
    start = f"The baseline's {params.error_rate.upper()} of {metrics[params.error_rate]:.0%}"
    if params.task == "speech_ctc" and 2 * sum(map(_is_right_but_for_markers, absurd[:100])) > len(absurd[:100]):
        yield DataProblem(
            f"{start} is wrong: the marker in its output is the CTC blank, whose id model.config.pad_token_id gives.",
            examples,
        )
    else:
        yield DataWarning(
            f"{start} shows that the checkpoint gets next to nothing right in {len(absurd):,} of {len(clips):,} clips, "
            "as when it, its adapter or data.language is for another language or script. Any training will gain much "
            "over it.",
            examples,
        )


def _is_right_but_for_markers(clip: dict[str, Any]) -> bool:
    heard, markers = _MARKER.subn("", clip["hypothesis"])
    return markers > 1 and SequenceMatcher(None, basic(heard)[:150], clip["reference_normalized"][:150]).ratio() > 0.5
