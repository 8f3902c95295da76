"""Which unlabelled rows could join training, in which order, and those rows made ready for a model."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from snaketune.config.data import GROUPINGS, DataSettings
from snaketune.data.prepare.corpus import Positions, PreparedCorpus
from snaketune.data.prepare.hashing import hash_cells, hash_texts
from snaketune.data.readers.unlabelled import Unlabelled
from snaketune.store.problems import MAX_EXAMPLES, DataProblem, run_checks
from snaketune.store.rows import SPEECH_SCHEMA
from snaketune.tasks.encoding import Encoder
from snaketune.utils.arrays import is_among
from snaketune.utils.console import log
from snaketune.utils.rng import keyed_bits
from snaketune.utils.wording import counted


def candidates(
    rows: list[Unlabelled], corpus: PreparedCorpus, data: DataSettings, with_later_batches: bool = False
) -> list[Unlabelled]:
    """Leaves out what the corpus has already, and the rows of speakers whom it holds out."""
    run_checks([("unlabelled_speakers", lambda: _check_speakers(rows, corpus))], data.skip_checks)
    is_speech = corpus.facts["modality"] == "speech"

    def identities(cells: list[str]) -> np.ndarray:
        if is_speech:
            return hash_cells(pa.array([str(Path(cell).resolve()) for cell in cells], pa.string()))
        return hash_texts(pa.array(cells, pa.string()))[1]

    known, column = np.arange(len(corpus.rows)), "audio" if is_speech else "text"
    if with_later_batches:  # Neither their rows nor those that the split left out of them may count.
        others = [corpus.part(name) for name in corpus.facts["splits"] if name != "train"]
        known = np.sort(np.concatenate([corpus.training_batches()[0], *others]))
    columns = (corpus.rows.take(batch, [column])[column].drop_null().unique() for batch in corpus.batches(known))
    labelled = np.concatenate([identities(column.to_pylist()) for column in columns])
    own = identities([row.id if is_speech else row.text for row in rows])
    firsts = np.sort(np.unique(own, return_index=True)[1])
    new = [rows[at] for at in firsts[~is_among(own[firsts], labelled)]]
    held_out = only_held_out(corpus, _speakers)
    kept = [row for row in new if row.speaker not in held_out]
    log.info(
        "of %s, %s are in the corpus or repeated, and %s are by held-out speakers",
        counted(len(rows), "unlabelled row"),
        *(f"{count:,}" for count in (len(rows) - len(new), len(new) - len(kept))),
    )
    return kept


def _check_speakers(rows: list[Unlabelled], corpus: PreparedCorpus) -> Iterator[DataProblem]:
    """Rows that are trained on must be known to be by nobody who is held out."""
    if (grouping := corpus.facts["split_by"]) and grouping not in GROUPINGS:
        yield DataProblem(f"The corpus is split by {grouping}, which is not known of the unlabelled rows.")
    if not (held_out := only_held_out(corpus, _speakers)):
        return
    names = {row.speaker for row in rows if row.speaker}
    numbers = {_number_in(name) for name in held_out} - {""}
    # One folder, such as `clips`, or `SPEAKER0003` for the corpus's `0003`.
    are_unlike = names.isdisjoint(held_out | _speakers(corpus, corpus.training_batches()[0]))
    doubtful = {name for name in names if are_unlike and (len(names) == 1 or _number_in(name) in numbers)}
    if unknown := [row for row in rows if not row.speaker or row.speaker in doubtful]:
        yield DataProblem(
            f"{counted(len(unknown), 'unlabelled row')} may be by held-out speakers, such as {min(held_out)}. Name the "
            "speakers as the corpus does, in a folder for each or in a table's column `speaker`.",
            [f"{row.id}: {row.speaker or 'no speaker'}" for row in unknown[:MAX_EXAMPLES]],
        )


def _number_in(name: str) -> str:
    return re.sub(r"\D", "", name).lstrip("0")


def only_held_out(corpus: PreparedCorpus, found_in: Callable[[PreparedCorpus, Positions], set]) -> set:
    """Gives what validation or a test set has, and the first batch of training lacks. No later batch changes it."""
    held_out = (found_in(corpus, corpus.part(name)) for name in held_out_parts(corpus))
    return set().union(*held_out) - found_in(corpus, corpus.training_batches()[0])


def held_out_parts(corpus: PreparedCorpus) -> list[str]:
    parts = corpus.facts["splits"].items()
    return [name for name, part in parts if name.startswith(("test", "validation")) and part["rows"]]


def _speakers(corpus: PreparedCorpus, rows: Positions) -> set[str]:
    batches = (corpus.take(batch, ["speaker"])["speaker"] for batch in corpus.batches(np.sort(rows)))
    return {name.strip() for batch in batches for name in batch.drop_null().unique().to_pylist()}


def spread_over_speakers(rows: list[Unlabelled], seed: int) -> list[Unlabelled]:
    """Orders them so that the speakers take turns, each with rows drawn by chance."""
    draws = keyed_bits(seed, hash_cells(pa.array([row.text or row.id for row in rows], pa.string())))
    drawn, taken, turns = [rows[at] for at in np.argsort(draws, kind="stable")], Counter[str | None](), []
    for row in drawn:
        turns.append(taken[row.speaker])
        taken[row.speaker] += 1
    return [drawn[at] for at in np.argsort(turns, kind="stable")]


def encoded_clips(rows: list[Unlabelled], encoder: Encoder, language: str | None) -> Iterator[pa.Table]:
    """Yields each clip as a held-out row with an empty transcript. One that is broken or silent is passed over."""
    from snaketune.data.readers.audio import Segment, decode_segments
    from snaketune.data.readers.damage import is_silent

    for row in rows:
        [audio] = decode_segments(row.id, [Segment(None, None, None, language)])
        if isinstance(audio, Exception) or is_silent(audio):
            log.warning("%s is passed over: %s.", row.id, audio.args[0] if isinstance(audio, Exception) else "silence")
            continue
        clip = row._asdict() | {"key": 0, "digest": 0, "length": len(audio), "audio": audio.tobytes()}
        table = pa.Table.from_pylist([clip], SPEECH_SCHEMA)
        labels = encoder.encode(table.select(["id", "text", "language", "length"]), False).columns["labels"]
        yield table.set_column(SPEECH_SCHEMA.get_field_index("labels"), SPEECH_SCHEMA.field("labels"), [labels])


def encoded_texts(rows: list[Unlabelled], encoder: Any) -> pa.Table:
    """Gives them as a classifier's held-out rows, of a class that it lacks."""
    given = pa.table({"texts": [[row.text] for row in rows], "label": [""] * len(rows)})
    columns = encoder.encode(given, False).columns
    cells = columns | {"id": [row.id for row in rows], "length": [len(ids) for ids in columns["input_ids"]]}
    cells |= dict.fromkeys(("key", "digest"), [0] * len(rows)) | {"token_bytes": [None] * len(rows)}
    return pa.table(cells, schema=encoder.schema)
