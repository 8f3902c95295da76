"""Turn a teacher's answers into model-labelled rows to train on, less those that look wrong without the truth."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from snaketune.config.base import SPEECH
from snaketune.data.prepare.corpus import Positions, PreparedCorpus, training_texts
from snaketune.data.prepare.hashing import hash_cells, hash_texts
from snaketune.data.prepare.unlabelled import only_held_out
from snaketune.evaluation.normalizers import basic
from snaketune.labelling.teacher import Teacher, with_labels
from snaketune.store.rows import SAMPLE_RATE, Rows, row_writer, write_safe_csv
from snaketune.tasks import load_encoder
from snaketune.utils.console import log
from snaketune.utils.files import atomically, read_json, write_json
from snaketune.utils.rng import keyed_bits
from snaketune.workflow.params import PseudoLabelParams
from snaketune.workflow.records import Trial
from snaketune.workflow.runtime import Runtime

Label = dict[str, Any]
"""A row's `id`, `speaker`, `length`, `model_label` and `confidence`, and why it is `left_out`, if it is."""

_COLUMNS = ["id", "speaker", "model_label", "confidence", "left_out"]
_LOOP = re.compile(r"(.{3,80}?)\1{3}")
_RATE_FACTOR = 3  # Speakers differ by less. An invented sentence, or a skipped one, differs by more.
_TEXTS_FOR_STYLE, _MOST = 2000, 0.95


def pseudo_label(
    params: PseudoLabelParams, runtime: Runtime, teacher: Teacher | None = None, trials: Sequence[Trial] = ()
) -> None:
    """A point gives its own teacher, and the trainings that were paid for it."""
    paths, is_speech = params.paths, params.task in SPEECH
    rows, encoder = Rows(paths.unlabelled / "rows.arrow"), load_encoder(params.task, paths.tokenizer)
    answers = (teacher or Teacher.named(params)).answers(rows, runtime)
    written = _corpus_style(params) if is_speech and not params.point else str.strip
    labels = rows.take(range(len(rows)), ["id", "key", "speaker", "length"]).to_pylist()
    for label in labels:
        answer = answers[label["key"]]
        label |= {"model_label": written(answer["hypothesis"]), "confidence": answer["confidence"]}
        label["left_out"] = "loop" if answer.get("hit_length_cap") else None
    if is_speech:
        leave_out_implausible(labels, only_held_out(PreparedCorpus(paths), _sentences))
    tables, start = [], 0
    for batch in rows.batches:
        own, start = labels[start : start + len(batch)], start + len(batch)
        texts = [label["model_label"] for label in own]
        table, encoded = with_labels(pa.Table.from_batches([batch]), texts, encoder, params, True)
        for at, (reason, _) in encoded.rejections.items():
            own[at]["left_out"] = own[at]["left_out"] or reason
        tables.append(_to_store(table))
    leave_out_least_confident(labels, params.pseudo_labels.keep, by_class=not is_speech)
    _write(params, labels, tables, trials)


def leave_out_implausible(labels: list[Label], held_out: set[int]) -> None:
    """Judges transcripts by their text and their clips' lengths. `held_out` has the hashes of sentences."""
    texts = [basic(label["model_label"]) for label in labels]
    rates = np.array([len(text) / label["length"] for text, label in zip(texts, labels, strict=True)])
    usual = np.median(rates[rates > 0]) if rates.any() else 0
    sentences = hash_texts(pa.array([label["model_label"] for label in labels], pa.string()))[1].tolist()
    for label, text, rate, sentence in zip(labels, texts, rates, sentences, strict=True):
        faults = {
            "no words": not text,
            "text also in validation or a test set": sentence in held_out,
            "loop": _LOOP.search(f"{text} "),
            "speech rate": not usual / _RATE_FACTOR <= rate <= usual * _RATE_FACTOR,
        }
        label["left_out"] = label["left_out"] or next((reason for reason, holds in faults.items() if holds), None)


def leave_out_least_confident(labels: list[Label], keep: float, by_class: bool) -> None:
    """Each class keeps the same share, or the easiest would crowd out the others."""
    groups = defaultdict(list)
    for label in labels:
        if not label["left_out"]:
            groups[by_class and label["model_label"]].append(label)
    for group in groups.values():
        group.sort(key=lambda label: (-label["confidence"], label["key"]))
        for label in group[math.ceil(round(keep * len(group), 6)) :]:
            label["left_out"] = "low confidence"


def _sentences(corpus: PreparedCorpus, rows: Positions) -> set[int]:
    batches = (corpus.take(batch, ["text"])["text"] for batch in corpus.batches(np.sort(rows)))
    return {sentence for texts in batches for sentence in hash_texts(texts.combine_chunks())[1].tolist()}


def _corpus_style(params: PseudoLabelParams) -> Callable[[str], str]:
    """Where the corpus has one case and no punctuation, so do the labels, lest the model learn two ways of writing."""
    texts = next(training_texts(params.paths, _TEXTS_FOR_STYLE))
    for style in (basic, lambda text: basic(text).upper()):
        if sum(style(text) == text.strip() for text in texts) >= _MOST * len(texts):
            return style
    return str.strip


def _to_store(table: pa.Table) -> pa.Table:
    """The audio stays with the unlabelled rows, which all points share."""
    seen = [name for name in ("input_ids", "labels", "text", "language") if name in table.column_names]
    digests = keyed_bits(table["key"].to_numpy(), *(hash_cells(table[name]) for name in seen))
    table = table.set_column(table.column_names.index("digest"), "digest", pa.array(digests))
    return table.select([name for name in table.column_names if name != "audio"]).combine_chunks()


def _write(params: PseudoLabelParams, labels: list[Label], tables: list[pa.Table], trials: Sequence[Trial]) -> None:
    kept = [at for at, label in enumerate(labels) if not label["left_out"]]
    read = read_json(params.paths.unlabelled / "facts.json")
    left_out = Counter(read["left_out"]) + Counter(filter(None, (label["left_out"] for label in labels)))
    facts = {"teacher": params.pseudo_labels.teacher, "read": read["read"], "examples": len(kept), "left_out": left_out}
    if params.task in SPEECH:
        facts["hours"] = sum(labels[at]["length"] for at in kept) / SAMPLE_RATE / 3600
    if trials:
        facts["teacher_trials"] = [
            trial.model_dump() | {"values": trial.values | {"pseudo_labels": None}, "chosen": False} for trial in trials
        ]
    cells = [label | {"confidence": f"{label['confidence']:.4f}"} for label in labels]
    with atomically(params.paths.model_labelled(params.point)) as folder:
        with row_writer(folder / "rows.arrow", tables[0].schema) as writer:
            for table in tables:
                writer.write_table(table)
        np.save(folder / "kept.npy", np.array(kept, np.int64))
        write_json(folder / "facts.json", facts)
        table = pa.Table.from_pylist(cells, pa.schema(dict.fromkeys(_COLUMNS, pa.string())))
        write_safe_csv(folder / "labels.csv", _COLUMNS, [table])
    reasons = "".join(f"; {reason}: {count:,}" for reason, count in left_out.most_common())
    tell = log.info if kept else log.warning
    tell("%s of %s unlabelled rows join training, model-labelled%s", f"{len(kept):,}", f"{read['read']:,}", reasons)
