"""Whether the normalizer suits the language of the references."""

from collections.abc import Iterator

import regex

from snaketune.config.tasks import base_language
from snaketune.data.prepare.corpus import PreparedCorpus
from snaketune.evaluation.normalizers import basic
from snaketune.store.problems import DataProblem, DataWarning, run_checks
from snaketune.workflow.paths import ExperimentPaths

_REFERENCES = 2_000
_FOREIGN_LETTER = regex.compile(r"(?![a-z])[\p{L}\p{M}]")
_ENGLISH_WORDS = {"the", "and", "of", "to", "that", "it", "you", "with", "for", "this", "have", "be", "not", "they"}


def refuse_foreign_normalizer(paths: ExperimentPaths, normalizer: str) -> None:
    """It needs no model, so it comes before each training and each score."""
    if normalizer == "whisper_english":
        corpus = PreparedCorpus(paths)
        run_checks([("normalizer", lambda: _signs_of_another_language(corpus))], corpus.skipped_checks)


def _signs_of_another_language(corpus: PreparedCorpus) -> Iterator[DataWarning]:
    facts, rows = corpus.facts, corpus.take(corpus.part("test")[:_REFERENCES], ["id", "text"]).to_pylist()
    languages = {base_language(name) for name in [facts.get("language"), *facts["languages"]] if name}
    text = basic(" ".join(row["text"] for row in rows))
    if others := languages - {"en", "eng", "english"}:
        sign = f"the language is {', '.join(sorted(others))}"
    elif len(_FOREIGN_LETTER.findall(text)) > 0.02 * len(text):
        sign = "the references have many letters that English lacks"
    elif not languages and sum(word in _ENGLISH_WORDS for word in text.split()) < 0.04 * len(text.split()):
        sign = "the references do not read like English (if they are, set data.language: en)"
    else:
        return
    yield DataProblem(
        f"The normalizer whisper_english is for English, but {sign}. It deletes diacritics and words such as "
        '"um", so real errors would not be counted.',
        [f"{row['id']}: {row['text']}" for row in rows],
        "evaluate.normalizer: basic",
    )
