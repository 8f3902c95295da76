"""Text that is not the speech or the prose, judged on a sample of the rows."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow.compute as pc
import regex

from snaketune.data.prepare.annotations import PATTERNS
from snaketune.data.prepare.checks import Evidence, spread
from snaketune.data.prepare.corpus import CorpusRows
from snaketune.data.readers.columns import WAYS_OUT
from snaketune.evaluation.tags import BRACKETS, Tags
from snaketune.store.problems import DataProblem, DataWarning

_SAMPLE_ROWS, _FEW_ROWS = 3000, 10
_SAMPLED_CHARACTERS = 1000

# Each kind with the share of rows from which it is a convention of the corpus, and no longer chance.
_ANNOTATIONS = {
    "tags": ("tags or sound cues", 0.005),
    "parentheses": ("words in parentheses", 0.05),
    "speaker_labels": ("speaker labels", 0.05),
    "leading_numbers": ("numbers before the words", 0.6),
}
_GARBLED = ("UTF-8 that was decoded as Latin-1, such as Ã¤ for ä", r"[ÃÐÑ][\x80-\xbf]|â€", 0.02)
_NOT_SPEECH = [
    (
        "a file name or an id in place of words",
        r"^(?=\S{1,200}$)(?:[0-9a-fA-F-]{16,}|[\w.-]*\d[\w.-]*[_/][\w./-]+|[\w/-]+[_/][\w.-]*\d[\w.-]*)$",
        0.5,
    ),
    ("further columns, set off by tabs or bars", r"\S\t|[^\s|]\|[^\s|]", 0.5),
    _GARBLED,
]
_NOT_PROSE = [
    ("columns, set off by tabs or bars", r"\S\t\S|^[^\s|]+(?<!<)\|[^\s|]", 0.5),  # <|end|> is a special token.
    ("one token and its annotations", r"^\S+(?: \S+){0,8} (?:O|[BIES]-\p{Lu}[\w-]+)$", 0.5),
    ("words with tags attached, such as boat/NN", r"(?:[^\s/_|][/_|]\p{Lu}{1,6}\$?(?:\s|$)\D*?){3}", 0.3),
    ("the times of subtitles", r"\d:\d\d[.,]\d+ --> ", 0.1),
    ("a label before the words", r"^__label__", 0.8),
]
# A model may well be meant to learn these.
_MARKUP = [
    ("HTML or XML markup", r"</(?!s>)\w+>|<\w+ [\w:-]+=[\"']|<br ?/?>", 0.2),
    ("RTF, LaTeX or wiki markup", r"\{\\rtf|\\par\b|\\(?:begin|end|section|cite)\{|\[\[\w[^\]]*\]\]|\{\{\w", 0.2),
    ("JSON", r"^\s*\[?\{\s*\"|^\s*\"\w+\": ", 0.5),
    ("a number before the words", r"^\d+[\s,;|]+\"?\p{L}", 0.8),
]


def annotated_transcripts(evidence: Evidence) -> Iterator[DataWarning]:
    sample, strip = _text_sample(evidence.corpus), evidence.data.strip
    tags = Tags(sample.values(), len(evidence.corpus.rows))
    for name, text in sample.items():  # Words in brackets that are no tag were read out.
        sample[name] = BRACKETS.sub(lambda found: found[0] if tags.holds(found) else found[1], text)
    found = {
        kind: rows
        for kind, pattern in PATTERNS.items()
        if kind not in strip
        and (rows := _matching(sample, pattern, _ANNOTATIONS[kind][1]))
        and (kind == "leading_numbers" or _recur(sample, pattern))
    }
    if found:
        kinds = " and ".join(
            f"{_ANNOTATIONS[kind][0]} ({len(rows) / len(sample):.1%} of rows)" for kind, rows in found.items()
        )
        yield DataProblem(
            f"The transcripts hold {kinds}. These would be trained on and scored as if they were spoken.",
            list(dict.fromkeys(row for rows in found.values() for row in rows[: 3 // len(found) or 1])),
            f"data.strip: [{', '.join([*strip, *found])}]",
        )
    yield from _foreign(sample, _NOT_SPEECH, "transcripts", DataProblem)


def annotated_prose(evidence: Evidence) -> Iterator[DataWarning]:
    if not evidence.corpus.take(np.zeros(1, np.int64), ["text"])["text"][0].is_valid:
        return
    sample = _text_sample(evidence.corpus)
    # A conversation or a table's cell is what its author wrote, whatever it holds.
    is_plain = not evidence.reading.layouts
    yield from list(_foreign(sample, _NOT_PROSE, "rows", DataProblem if is_plain else DataWarning)) or [
        *_foreign(sample, [_GARBLED], "rows", DataProblem),
        *_foreign(sample, _MARKUP, "rows", DataWarning),
    ]


def _text_sample(corpus: CorpusRows) -> dict[str, str]:
    """The starts of some texts, by id."""
    sample: dict[str, str] = {}
    for positions in corpus.batches(spread(len(corpus.rows), _SAMPLE_ROWS)):
        rows = corpus.take(positions, ["id", "text"])
        texts = pc.utf8_slice_codeunits(rows["text"], 0, _SAMPLED_CHARACTERS)
        sample |= zip(rows["id"].to_pylist(), texts.to_pylist(), strict=True)
    return sample


def _recur(sample: dict[str, str], pattern: regex.Pattern[str]) -> bool:
    """Transcribers use a few annotations again and again. Words in parentheses that were read out differ each time."""
    found = Counter(match.casefold() for text in set(sample.values()) for match in pattern.findall(text))
    return len(sample) < _FEW_ROWS or 2 * sum(count for count in found.values() if count > 1) > found.total()


def _foreign(
    sample: dict[str, str], kinds: list[tuple[str, str, float]], rows_are: str, finding: type[DataWarning]
) -> Iterator[DataWarning]:
    for what, pattern, share in kinds:
        if rows := _matching(sample, regex.compile(pattern), share):
            yield finding(
                f"{len(rows) / len(sample):.0%} of the {rows_are} hold {what}, all of which counts as text. Clean it, "
                f"or read the file as a table and name the right column with data.columns. {WAYS_OUT}",
                rows,
            )
            return


def _matching(sample: dict[str, str], pattern: regex.Pattern[str], least_share: float) -> list[str]:
    rows = [f"{name}: {text}" for name, text in sample.items() if pattern.search(text)]
    return rows if len(rows) >= least_share * len(sample) else []
