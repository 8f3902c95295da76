"""Estimate an n-gram model from text or from a point's sample, or check a given one."""

from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import regex

from snaketune.config.model import TokenizerSettings
from snaketune.data.prepare.corpus import PreparedCorpus
from snaketune.data.readers.columns import ColumnFinder
from snaketune.data.readers.lines import lines
from snaketune.data.readers.listing import matches
from snaketune.data.readers.reading import Reading
from snaketune.data.readers.sources import read_sources
from snaketune.data.source_state import SourceSnapshot
from snaketune.evaluation.ngram import require_kenlm
from snaketune.evaluation.ngram.beam_search import ARPA_FILE, SPACE_TOKEN, in_case_of, load_kenlm, read_unigrams
from snaketune.evaluation.ngram.held_out import HeldOut
from snaketune.evaluation.ngram.kneser_ney import write_arpa
from snaketune.evaluation.ngram.searching import FACTS_FILE
from snaketune.store.rows import Rows
from snaketune.tasks.speech.ctc.labels import clean
from snaketune.tasks.speech.ctc.prepare import Encoder
from snaketune.utils.arrays import distinct
from snaketune.utils.console import log
from snaketune.utils.digests import digest_file
from snaketune.utils.errors import UserError
from snaketune.utils.files import atomically, write_json
from snaketune.workflow.params import LanguageModelParams, ReadTextParams
from snaketune.workflow.paths import pool_part

# Three letters must come first, so that "Dr. Who" and "am 3. Mai" stay whole.
_SENTENCE_END = regex.compile(r"\n|(?<=[。！？।])|(?<=[\p{L}\p{M}]{3}[.!?؟])\s+(?!\p{Ll})")
_WORD_ORDER, _CHARACTER_ORDER = 3, 5
_TELLING_WORDS, _TELLING_CHARACTERS = 4, 8
_MOSTLY = 0.9
_MANY_UNKNOWN = 0.5


class _Labels:
    """Text as the model's labels write it, cut into the language model's tokens."""

    def __init__(self, tokenizer: Path, is_unspaced: bool) -> None:
        self._encoder = Encoder(tokenizer)
        self.metadata = self._encoder.metadata
        self.by_character = is_unspaced or " " not in self.metadata.ids

    def tokens(self, text: str) -> list[str]:
        if self.by_character:
            return [SPACE_TOKEN if symbol == " " else symbol for symbol in self._encoder.symbols(text)]
        return clean(text, self.metadata.cleaning, self.metadata.turkic).split()

    def plain(self, tokens: list[str]) -> list[str]:
        """Removes case, punctuation and spaces between characters, which must not hide a held-out sentence."""
        text, cleaning = ("" if self.by_character else " ").join(tokens), self.metadata.cleaning
        if self.by_character or cleaning.case == "keep" or cleaning.punctuation == "keep":
            text = clean(text, TokenizerSettings())
        folded = text.casefold()  # The capitals of "Fuß" are "FUSS".
        return list(folded.replace(" ", "")) if self.by_character else folded.split()


def build_language_model(params: LanguageModelParams) -> None:
    require_kenlm()
    corpus, settings = PreparedCorpus(params.paths), params.language_model
    labels = _Labels(params.paths.tokenizer, corpus.facts["metric"] == "cer")
    snapshot = None if params.point else SourceSnapshot(settings.as_corpus)
    with atomically(params.paths.built_language_model(params.point)) as folder:
        folder.mkdir()
        arpa = folder / ARPA_FILE
        if settings.arpa:
            facts = _copy(matches(settings.arpa)[1][0], arpa, labels)
        else:
            facts = _estimate(
                _given_text(params, snapshot) if snapshot else _sample_text(params), params, corpus, labels, arpa
            )
        facts |= {"by_character": labels.by_character, "unknown_share": _unknown_share(arpa, corpus, labels)}
        write_json(folder / FACTS_FILE, facts | {"digest": digest_file(arpa)})
    if snapshot:
        snapshot.save(params.paths.sources("build_language_model"))
    unknown = f"{facts['unknown_share']:.0%} of the validation {'characters' if labels.by_character else 'words'}"
    if facts["unknown_share"] > _MANY_UNKNOWN and not params.point:
        log.warning("The language model lacks %s. Is it of the same language and script?", unknown)
    else:
        log.info("the language model lacks %s", unknown)


def _given_text(params: LanguageModelParams, snapshot: SourceSnapshot) -> Iterator[str]:
    data = params.language_model.as_corpus
    reader = ReadTextParams(experiment=params.experiment, modality="text", data=data)
    broken = 0
    try:
        for piece in read_sources(reader, Reading(ColumnFinder("text", data)), snapshot, []):
            rows = piece.table.select({"text", "problem"}.intersection(piece.table.column_names)).to_pylist()
            broken += sum(bool(row.get("problem")) for row in rows)
            yield from (row["text"] for row in rows if row.get("text") and not row.get("problem"))
    except UserError as error:
        raise UserError(str(error).replace("data.columns", "evaluate.language_model.columns")) from error
    if broken:
        log.warning("%s rows of the language model's text could not be read, and were left out.", f"{broken:,}")


def _sample_text(params: LanguageModelParams) -> list[str]:
    assert params.point
    sample = distinct(np.load(params.paths.point(params.point).sample_rows))
    return Rows(params.paths.rows(pool_part(params.point.dataset_size))).take(sample, ["text"])["text"].to_pylist()


def _transcripts(corpus: PreparedCorpus, split: str) -> list[str]:
    return corpus.take(corpus.part(split), ["text"])["text"].to_pylist()


def _estimate(
    texts: Iterable[str], params: LanguageModelParams, corpus: PreparedCorpus, labels: _Labels, arpa: Path
) -> dict[str, Any]:
    splits = [split for split in corpus.facts["splits"] if split.startswith(("test", "validation"))]
    transcripts = [text for split in splits for text in _transcripts(corpus, split)]
    held_out = HeldOut(
        (labels.plain(labels.tokens(part)) for text in transcripts for part in {text, *_SENTENCE_END.split(text)}),
        _TELLING_CHARACTERS if labels.by_character else _TELLING_WORDS,
    )
    counts = Counter(sentences=0, held_out_sentences=0)

    def sentences() -> Iterator[list[str]]:
        parts = (labels.tokens(part) for text in texts for part in _SENTENCE_END.split(text))
        for tokens, is_held_out in held_out.marked(filter(None, parts), labels.plain):
            counts["held_out_sentences" if is_held_out else "sentences"] += 1
            if not is_held_out:
                yield tokens

    order = params.language_model.order or (_CHARACTER_ORDER if labels.by_character else _WORD_ORDER)
    tokens = write_arpa(sentences(), order, arpa)
    removed = f"{counts['held_out_sentences']:,} that are in validation or a test set"
    if not tokens:
        raise UserError(f"evaluate.language_model.text has no sentence to learn from, after removing {removed}.")
    log.info("a %d-gram model of %s sentences, without %s", order, f"{counts['sentences']:,}", removed)
    return {"order": order, "tokens": tokens, **counts}


def _copy(given: Path, arpa: Path, labels: _Labels) -> dict[str, Any]:
    """Copies it unpacked and with plain line ends, as KenLM reads it."""
    try:
        with arpa.open("w", encoding="utf-8", newline="\n") as file:
            file.writelines(lines(given))
    except UserError as error:
        raise UserError(f"{error} It must be an ARPA file: a binary model cannot tell its words.") from error
    try:
        order = load_kenlm(arpa).order
    except (OSError, ValueError) as error:
        cause = str(error.__cause__ or error).rpartition(" threw ")[2]
        raise UserError(f"KenLM cannot read {given} as an ARPA file of order 2 to 6: {cause}") from error
    is_symbol = [len(word) == 1 or word in labels.metadata.ids for word, _ in read_unigrams(arpa)]
    is_of_characters = sum(is_symbol) >= _MOSTLY * len(is_symbol)
    if labels.by_character and not is_of_characters:
        raise UserError(
            f"{given} is a model of words, but the transcripts do not mark where a word ends. "
            "Give a model of characters, or evaluate.language_model: {text: ...}, which builds one."
        )
    labels.by_character = is_of_characters
    return {"order": order}


def _unknown_share(arpa: Path, corpus: PreparedCorpus, labels: _Labels) -> float:
    spell = in_case_of(list(labels.metadata.ids))
    known = {spell(word) for word, _ in read_unigrams(arpa)} | {SPACE_TOKEN}
    tokens = [token for text in _transcripts(corpus, "validation") for token in labels.tokens(text)]
    return sum(token not in known for token in tokens) / max(len(tokens), 1)
