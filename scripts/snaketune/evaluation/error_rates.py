"""Word and character errors, as jiwer counts them. Light enough to import in training."""

from typing import Literal, NamedTuple

import jiwer

from snaketune.evaluation.normalizers import normalize

ErrorMetric = Literal["wer", "cer"]


class Edits(NamedTuple):
    length: int
    """Words or characters of the reference."""
    substitutions: int
    deletions: int
    insertions: int

    @property
    def errors(self) -> int:
        return self.substitutions + self.deletions + self.insertions


def align(reference: str, hypothesis: str, metric: ErrorMetric) -> jiwer.WordOutput | jiwer.CharacterOutput:
    process = jiwer.process_words if metric == "wer" else jiwer.process_characters
    return process([reference], [hypothesis])


def count_edits(references: list[str], hypotheses: list[str], metric: ErrorMetric) -> list[Edits]:
    aligned = (align(*pair, metric) for pair in zip(references, hypotheses, strict=True))
    return [Edits(len(row.references[0]), row.substitutions, row.deletions, row.insertions) for row in aligned]


def error_rate(
    references: list[str],
    hypotheses: list[str],
    metric: ErrorMetric,
    normalizer: str = "basic",
    replacements: dict[str, str] | None = None,
) -> float:
    """Gives total errors over total length. Insertions can take it above 1."""
    edits = count_edits(*normalize(references, hypotheses, normalizer, replacements), metric)
    return sum(row.errors for row in edits) / max(sum(row.length for row in edits), 1)
