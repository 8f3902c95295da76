"""How the rows of a speech corpus stand to each other. No audio is opened."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import PurePosixPath

import numpy as np
from numpy.typing import NDArray

from snaketune.config.data import ALWAYS
from snaketune.data.prepare.checks import Evidence, spread
from snaketune.data.prepare.checks.columns import columns_line
from snaketune.data.prepare.checks.speech_columns import unused_times
from snaketune.data.prepare.corpus import CorpusRows, Positions
from snaketune.data.readers.columns import WAYS_OUT
from snaketune.store.problems import DataProblem, DataWarning
from snaketune.utils.arrays import is_among

_SAMPLE_ROWS = 20_000
_AUGMENTATION = re.compile(
    r"(?<![a-z])(sp(?=\d\.\d)|speed|tempo|pitch|vol(ume)?|gain|aug(mented)?|noise|noisy|reverb|rev(?=\d)|rir|babble"
    r"|music|perturbed|stretch(ed)?|copy|clean|orig(inal)?)(?![a-z])([_-]?\d\.\d+|\d+)?"
    r"|[_-]x?(0\.[7-9]|1\.[0-3])\d?x?(?![\d.a-z])"  # a bare factor of speed
)


def shared_audio(evidence: Evidence) -> Iterator[DataProblem]:
    """Finds different transcripts that start, or that end, at one point of a recording."""
    corpus, index = evidence.corpus, evidence.index
    rows = _rows_of_some_recordings(corpus)
    clips = corpus.take(rows, ["recording", "channel", "start", "end"])
    track = clips["recording"].to_numpy() + clips["channel"].fill_null(-1).to_numpy().astype(np.uint64)
    is_shared = np.zeros(len(rows), bool)
    for name in ("start", "end"):
        is_shared |= _share_a_time(track, clips[name].fill_null(0.0).to_numpy(), index.groups["text"][rows])
    # Two people who talk at once may well start together now and then.
    share = is_shared.mean()
    if share < 0.05:
        return
    layouts = [layout for layout in evidence.reading.layouts.values() if layout.unused()]
    unused = ", ".join(column.name for layout in layouts[:1] for column in layout.unused())
    named = {role: column.name for layout in layouts[:1] for role, column in unused_times(layout).items()}
    yield DataProblem(
        f"{share:.0%} of the rows share their audio, or its start or end, with a different transcript. If they are "
        "segments, name the columns with their times in seconds."
        + (f" The unused columns of {layouts[0].path} are: {unused}." if layouts else ""),
        _examples(corpus, rows[is_shared]),
        columns_line(evidence.data, **named or {"start": "NAME", "end": "NAME"}) if layouts else None,
    )


def _rows_of_some_recordings(corpus: CorpusRows) -> Positions:
    recordings = corpus.rows.column("recording")
    return np.flatnonzero(is_among(recordings, recordings[spread(len(recordings), _SAMPLE_ROWS)]))[: 10 * _SAMPLE_ROWS]


def _share_a_time(track: NDArray, times: NDArray, sentences: NDArray) -> NDArray[np.bool_]:
    order = np.lexsort((times, track))
    track, times, sentences = track[order], times[order], sentences[order]
    is_same = (track[1:] == track[:-1]) & (times[1:] == times[:-1])
    groups = np.concatenate([[0], np.cumsum(~is_same)])[: len(order)]
    is_shared = np.zeros(len(order), bool)
    is_shared[order] = np.isin(groups, groups[1:][is_same & (sentences[1:] != sentences[:-1])])
    return is_shared


def repeated_cues(evidence: Evidence) -> Iterator[DataProblem]:
    corpus = evidence.corpus
    starts = spread(max(len(corpus.rows) - 1, 0), 2000)
    recordings = corpus.rows.column("recording")
    starts = starts[recordings[starts] == recordings[starts + 1]]
    first, second = (corpus.take(rows, ["text"])["text"].to_pylist() for rows in (starts, starts + 1))
    repeating = starts[[_carries_over(*pair) for pair in zip(first, second, strict=True)]] if len(starts) else starts
    if len(repeating) >= max(2, 0.25 * len(starts)):
        yield DataProblem(
            f"{len(repeating) / len(starts):.0%} of the segments start with the last words of the one before, as "
            "rolling captions do. Those words would be counted more than once, and are not in the segment's audio. "
            f"{WAYS_OUT}",
            _examples(corpus, repeating[0] + np.arange(2)),
        )
    rows = (corpus.take(each, ["start", "end", "speaker", "channel"]).to_pylist() for each in (starts, starts + 1))
    overlapping = starts[[_overlaps(*pair) for pair in zip(*rows, strict=True)]] if len(starts) else starts
    if len(overlapping) > max(2, 0.5 * len(starts)):
        yield DataProblem(
            f"{len(overlapping) / len(starts):.0%} of the segments run far into the next, as automatic captions do. "
            f"Each clip would hold speech that its transcript lacks: end it where the next starts. {WAYS_OUT}",
            _examples(corpus, overlapping[0] + np.arange(2)),
        )


def _overlaps(one: dict, after: dict) -> bool:
    if None in (one["start"], one["end"], after["start"]) or any(one[by] != after[by] for by in ("speaker", "channel")):
        return False
    return one["start"] < after["start"] < one["end"] - max(0.5, 0.25 * (one["end"] - one["start"]))


def _carries_over(before: str, text: str) -> bool:
    """Tells whether a text starts with all of the one before, or with a dozen or more of its last characters."""
    before, text = " ".join(before[-500:].split()), " ".join(text[:500].split())
    if not before or before == text:
        return False
    starts = (found.start() for found in re.finditer(re.escape(text[:12]), before)) if len(text) >= 12 else ()
    return text.startswith(f"{before} ") or any(text.startswith(before[at:]) for at in starts)


def few_transcripts(evidence: Evidence) -> Iterator[DataWarning]:
    """A corpus of commands or digits has few. A column of sentences beside them is for `speech_columns.py`."""
    corpus, index = evidence.corpus, evidence.index
    rows = spread(len(index.key), _SAMPLE_ROWS)
    _, first = np.unique(index.groups["text"][rows], return_index=True)
    if len(rows) < max(6, len(first) ** 2 / 2):
        return
    start = f"{len(rows):,} clips have only {len(first):,} different transcripts"
    examples = _examples(corpus, rows[np.sort(first)])
    speakers = index.groups["speaker"][rows].tolist() if "speaker" in index.groups else []
    pairs = set(zip(speakers, index.groups["text"][rows].tolist(), strict=False))
    if 1 < len(first) == len(pairs) == len(set(speakers)):
        message = f"{start}, one for each speaker. The column that was read as the text may be the speaker's name."
        yield DataProblem(message, examples, columns_line(evidence.data, text="NAME"))
    else:
        yield DataWarning(f"{start}. The scores hold for telling these apart, and not for other speech.", examples)


def one_speaker_per_clip(evidence: Evidence) -> Iterator[DataWarning]:
    corpus, index = evidence.corpus, evidence.index
    if "speaker" not in index.groups:
        return
    speakers = np.sort(index.groups["speaker"])
    speakers = speakers[speakers != 0]
    if len(speakers) < 10 or (speakers[1:] == speakers[:-1]).sum() > 0.02 * len(speakers):
        return
    rows = corpus.take(np.flatnonzero(index.groups["speaker"])[:3], ["id", "speaker"]).to_pylist()
    examples = [f"{row['id']}: speaker {row['speaker']}" for row in rows]
    if all(row["speaker"] in (row["id"], PurePosixPath(row["id"]).name, PurePosixPath(row["id"]).stem) for row in rows):
        yield DataProblem(
            "The speakers are the clips' own ids, so test clips would be called new voices that may be trained on.",
            examples,
            columns_line(evidence.data, speaker=""),
        )
    elif len(speakers) >= 20:  # A small selection may well have been made of one clip from each speaker.
        yield DataWarning(
            f"Nearly each of {len(speakers):,} clips has a speaker of its own, so each counts as a new voice.", examples
        )


def augmented_copies(evidence: Evidence) -> Iterator[DataProblem]:
    """Finds held-out clips whose transcript is in training too, under a name that was made from theirs."""
    corpus, parts = evidence.corpus, evidence.splits.parts
    sentences = evidence.index.groups["text"]
    train = np.concatenate([rows for name, rows in parts.items() if name in ("train", ALWAYS)])
    held_out = np.concatenate([rows for name, rows in parts.items() if name not in ("train", ALWAYS)])
    held_out = held_out[spread(len(held_out), 1000)]
    train = train[is_among(sentences[train], sentences[held_out])][:_SAMPLE_ROWS]
    trained = defaultdict(list)
    for sentence, name in zip(sentences[train].tolist(), _recording_names(corpus, train), strict=True):
        trained[sentence].append((name, _plain_name(name)))
    copies = []
    for sentence, name in zip(sentences[held_out].tolist(), _recording_names(corpus, held_out), strict=True):
        plain = _plain_name(name)
        others = [other for other, its in trained[sentence][:200] if other != name and _are_copies(plain, its)]
        copies += [f"{name} and {other}" for other in others[:1]]
    if len(copies) >= max(1, 0.01 * len(held_out)):
        yield DataProblem(
            f"{len(copies) / len(held_out):.0%} of the held-out clips seem to have an altered copy in training, with "
            "the same transcript and a name made from theirs. Their scores would be too good.",
            copies,
            None if evidence.has_test else "data.split_by: text",
        )


def _recording_names(corpus: CorpusRows, rows: Positions) -> list[str]:
    """The ids, less a segment's times."""
    return [name.partition("@")[0] for name in corpus.take(rows, ["id"])["id"].to_pylist()]


def _plain_name(name: str) -> str:
    """Its words and numbers between spaces, less the file's suffix and the marks of augmentation."""
    name = _AUGMENTATION.sub(" ", re.sub(r"\.[a-z][a-z\d]{2,3}$", "", name.lower()))
    return f" {' '.join(re.findall(r'[a-z0-9]+|[^ -~]+', name))} "


def _are_copies(one: str, other: str) -> bool:
    shorter, longer = sorted((one, other), key=len)
    return shorter == longer or (shorter in longer and any(map(str.isalpha, longer.replace(shorter, "", 1))))


def _examples(corpus: CorpusRows, rows: Positions) -> list[str]:
    return [f"{row['id']}: {row['text']}" for row in corpus.take(rows[:3], ["id", "text"]).to_pylist()]
