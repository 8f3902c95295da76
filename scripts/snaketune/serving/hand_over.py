"""`snaketune export`: the champion as one folder for plain transformers, tried the way that its card says to use it."""

import shutil
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import transformers

from snaketune.config.base import SPEECH
from snaketune.data.prepare.questions import questions
from snaketune.data.readers.by_clip import plain_id, read_hypotheses
from snaketune.evaluation.answers import without_reasoning
from snaketune.report.render.model_card import card_to_hand_over
from snaketune.serving.merge import merge
from snaketune.serving.predict import ANSWER_TOKENS
from snaketune.serving.snippets import snippet_for
from snaketune.store.rows import SAMPLE_RATE, Rows
from snaketune.tasks.speech.seq2seq.prepare import is_whisper
from snaketune.tasks.speech.whisper.prepare import WhisperMetadata
from snaketune.tasks.text.causal_lm.chat import template_arguments
from snaketune.utils.errors import UserError, describe
from snaketune.utils.files import atomically
from snaketune.utils.rng import keyed_bits
from snaketune.utils.weight_files import CHAT_FILE, follow_umask
from snaketune.workflow.adapter_folder import base_of, is_adapter
from snaketune.workflow.paths import MODEL_CARD, ExperimentPaths
from snaketune.workflow.results import ExperimentResults, Result
from snaketune.workflow.scored_model import as_scored

_TRIED_ROWS = 20
_MOST_DIFFERENT, _MOST_DIFFERENT_IN_16_BITS = 0.25, 0.75
"""Rounding on another device turns a close call, and all that follows it. A faulty folder turns most answers."""


class _Case(NamedTuple):
    id: str
    arguments: dict[str, Any]
    scored: str | None = None


def hand_over(results: ExperimentResults, champion: Result, target: Path) -> str:
    """Returns what trying it showed."""
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise UserError(f"{target} exists. Give a new or an empty folder.")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with as_scored(champion.paths) as model, atomically(target) as draft:
        if is_adapter(model):
            merge(model, base_of(model), draft, results.settings.model.trust_remote_code)
        else:  # Not as links, through which a write would reach the cache.
            left_out = shutil.ignore_patterns(".*", "adapter")
            shutil.copytree(model, draft, ignore=left_out, copy_function=shutil.copyfile)
        follow_umask(draft)
        snippet = snippet_for(draft, results.settings)
        outcome = _try(snippet, draft, results, champion)
        (draft / MODEL_CARD).write_text(card_to_hand_over(results, champion, snippet, outcome), encoding="utf-8")
        if target.is_dir():
            target.rmdir()  # It fails if something has been put there meanwhile.
    return outcome


def _try(snippet: str, folder: Path, results: ExperimentResults, champion: Result) -> str:
    defined: dict[str, Any] = {"folder": str(folder)}
    try:
        exec(snippet, defined)
        cases = list(_cases(results, champion, defined["processor"]))
        answers = [defined["answer"](**case.arguments) for case in cases]
    except UserError:
        raise
    except Exception as error:
        raise UserError(
            f"Plain transformers cannot run the model, so nothing was written. {describe(error)}"
        ) from error
    pairs = [(case, answer) for case, answer in zip(cases, answers, strict=True) if case.scored is not None]
    if not pairs:
        return f"The card's code {'ran, and' if cases else 'loaded the model, but'} had no scored answers to compare."
    may_be_cut = bool(champion.metrics.get("capped_hypotheses"))
    different = [(case, answer) for case, answer in pairs if not _agree(answer, case.scored or "", may_be_cut)]
    outcome = f"The card's code gave the scored answer for {len(pairs) - len(different)} of {len(pairs)} test rows"
    if "search" in champion.scored:
        return f"{outcome}, without the language model with which they were scored."
    is_exact = (precision := results.settings.evaluate.precision) == "fp32"
    if len(different) > (_MOST_DIFFERENT if is_exact else _MOST_DIFFERENT_IN_16_BITS) * len(pairs):
        case, answer = different[0]
        raise UserError(f'{outcome} only, so nothing was written. For {case.id}: "{answer}", not "{case.scored}".')
    return f"{outcome}." if is_exact else f"{outcome}, which were scored with precision: {precision}."


def _agree(answer: str, scored: str, may_be_cut: bool) -> bool:
    """Scoring and the card's code stop a long answer at different lengths."""
    shorter, longer = sorted(
        (without_reasoning(each).rstrip("\N{REPLACEMENT CHARACTER}") for each in (answer, scored)), key=len
    )
    is_cut = bool(shorter) and (may_be_cut or len(scored) > ANSWER_TOKENS)
    return longer.startswith(shorter) if is_cut else longer == shorter


def _cases(results: ExperimentResults, champion: Result, processor: Any) -> Iterator[_Case]:
    paths, task, rows = results.paths, results.settings.task, Rows(results.paths.rows("test"))
    scored = defaultdict(list)
    for name, text in (
        read_hypotheses(champion.paths.root / "predictions.csv") if results.settings.gives_answers else ()
    ):
        scored[name].append(text)
    order = np.argsort(keyed_bits(rows.column("key")), kind="stable")  # Corpora come sorted.
    is_chat = (champion.model / CHAT_FILE).exists()
    if task in SPEECH:
        asked = list(_clips(paths, task, rows, order, processor))
    elif is_chat or task in ("text_classification", "text_seq2seq"):
        wanted = set(rows.take(order[: _TRIED_ROWS if scored else 1], ["id"])["id"].to_pylist())
        asked = [_Case(each.id, each.asked) for each in questions(paths) if each.id in wanted][:_TRIED_ROWS]
    else:
        text = processor.decode(np.asarray(rows.cells("input_ids", order[:1])[0])[:2], skip_special_tokens=True)
        asked = [_Case("", {"text": text + " <mask>" * (task == "masked_lm")})]
    for name, arguments, _ in asked:
        arguments = template_arguments(processor, arguments["prompt"]) if is_chat else arguments
        yield _Case(name, arguments, scored[plain_id(name)].pop(0) if scored else None)


def _clips(paths: ExperimentPaths, task: str, rows: Rows, order: Any, processor: Any) -> Iterator[_Case]:
    """Yields those that are heard whole. Whisper is told a clip's language where the corpus has several."""
    has_codes = task == "speech_seq2seq" and is_whisper(paths.tokenizer)
    codes = facts.codes if has_codes and (facts := WhisperMetadata.read(paths.tokenizer)).multilingual else {}
    window = processor.feature_extractor.n_samples if has_codes else 30 * SAMPLE_RATE
    lengths = rows.column("length")[order]
    chosen = order[(lengths >= SAMPLE_RATE // 10) & (lengths <= window)][:_TRIED_ROWS]
    for row, audio in zip(rows.take(chosen, ["id", "language"]).to_pylist(), rows.cells("audio", chosen), strict=True):
        language = {"language": codes[row["language"]]} if row["language"] in codes else {}
        yield _Case(row["id"], {"samples": np.asarray(audio, np.float32) / 32768} | language)
