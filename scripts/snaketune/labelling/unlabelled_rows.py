"""Store the rows of `data.unlabelled` that a model may label: all but those that would leak what is held out."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_intdigest

from snaketune.config.base import SPEECH
from snaketune.data.prepare.corpus import PreparedCorpus
from snaketune.data.prepare.unlabelled import candidates, encoded_clips, held_out_parts
from snaketune.data.readers.unlabelled import Unlabelled, read_recordings, read_texts
from snaketune.data.source_state import SourceSnapshot
from snaketune.store.rows import SAMPLE_RATE, SPEECH_SCHEMA, row_writer
from snaketune.tasks import load_encoder
from snaketune.utils.errors import UserError
from snaketune.utils.files import atomically, write_json
from snaketune.workflow.params import UnlabelledParams

_SCHEMA = pa.schema(map(SPEECH_SCHEMA.field, ("id", "key", "length", "audio", "text", "speaker")))
"""The key is the hash of the sound or the text, so a row keeps its label under another name."""
_LONGEST_SECONDS = 30


def read_unlabelled(params: UnlabelledParams) -> None:
    data, corpus, is_speech = params.data, PreparedCorpus(params.paths), params.task in SPEECH
    require_single_texts(corpus)
    snapshot = SourceSnapshot(data.unlabelled_corpus)
    read = read_recordings(data, snapshot) if is_speech else read_texts(data)
    # Rows that people have labelled since stay, or each new batch would retrain the earlier points.
    new = candidates(read, corpus, data, with_later_batches=True)
    left_out = Counter({"in the corpus, repeated, or by a held-out speaker": len(read) - len(new)})
    rows = _clips(new, params, corpus, left_out) if is_speech else _texts(new)
    with atomically(params.paths.unlabelled) as folder:
        with row_writer(folder / "rows.arrow", _SCHEMA) as writer:
            while batch := list(islice(rows, 64 if is_speech else 4096)):
                writer.write_table(pa.Table.from_pylist(batch, _SCHEMA))
        if left_out.total() == len(read):
            reasons = "; ".join(f"{count:,} {reason}" for reason, count in (+left_out).items())
            raise UserError(f"Nothing in {data.unlabelled} is left for a model to label: {reasons}.")
        write_json(folder / "facts.json", {"read": len(read), "left_out": +left_out})
    snapshot.save(params.paths.sources("read_unlabelled"))


def require_single_texts(corpus: PreparedCorpus) -> None:
    if "texts" in corpus.own_columns and len(corpus.take(np.zeros(1, int), ["texts"])["texts"][0]) > 1:
        raise UserError("data.unlabelled takes single texts, and this corpus has pairs.")


def _texts(rows: list[Unlabelled]) -> Iterator[dict]:
    return (row._asdict() | {"key": xxh3_64_intdigest(row.text.encode())} for row in rows)


def _clips(
    rows: list[Unlabelled], params: UnlabelledParams, corpus: PreparedCorpus, left_out: Counter
) -> Iterator[dict]:
    sounds = (np.load(params.paths.encoded(part) / "sounds.npy") for part in held_out_parts(corpus))
    refused = {sound: "same audio in validation or a test set" for part in sounds for sound in part.tolist()}
    decoded = 0
    for table in encoded_clips(rows, load_encoder(params.task, params.paths.tokenizer), params.data.language):
        [clip], decoded = table.to_pylist(), decoded + 1
        sound = xxh3_64_intdigest(clip["audio"])
        if clip["length"] > _LONGEST_SECONDS * SAMPLE_RATE:
            left_out[f"longer than {_LONGEST_SECONDS} s"] += 1
        elif sound in refused:
            left_out[refused[sound]] += 1
        else:
            refused[sound] = "duplicate audio"
            yield clip | {"key": sound}
    left_out["broken or silent"] = len(rows) - decoded
