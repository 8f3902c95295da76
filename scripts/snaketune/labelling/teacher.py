"""A model that labels rows. The cache keeps each row's answer, so no experiment or retry asks for one twice."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from snaketune.config.base import SPEECH, TaskName
from snaketune.config.model import ModelSettings
from snaketune.config.tasks import usual_metric
from snaketune.data.prepare.tokenizer import write_tokenizer
from snaketune.launch.ranks import keeping_ranks, launch
from snaketune.store.rows import SPEECH_POOL_SCHEMA, Rows, row_writer
from snaketune.tasks import load_encoder, task_module
from snaketune.tasks.encoding import Encoded
from snaketune.tasks.speech.whisper.prepare import WhisperMetadata
from snaketune.tasks.text.classification.prepare import has_classes
from snaketune.tasks.text.prepare import TextMetadata
from snaketune.training.requests import Fold, Request
from snaketune.utils.console import log
from snaketune.utils.digests import digest_json
from snaketune.utils.errors import UserError
from snaketune.utils.files import atomically, read_json, read_json_if_whole, remove, scratch_beside
from snaketune.workflow import cache
from snaketune.workflow.model_cache import LABELS
from snaketune.workflow.params import EvaluateParams, PseudoLabelParams, TeacherTokenizerParams
from snaketune.workflow.paths import RUN_STARTED, TeacherPaths
from snaketune.workflow.prepared import pretrained_folder
from snaketune.workflow.runtime import Runtime

Answers = dict[int, dict[str, Any]]
"""By a row's key: its `hypothesis`, its `confidence`, and for speech `hit_length_cap`."""

_FIRST_PIECE = 16
_PIECE_SECONDS = 120  # What a kill may cost. Each piece loads the model again.


def checked_teacher(params: PseudoLabelParams, checkpoint: Path) -> tuple[TeacherTokenizerParams, Any]:
    """Gives how the teacher is prepared, and its config. Any model that transcribes can teach either speech task."""
    name, task = params.pseudo_labels.teacher, params.task
    heads = " ".join(read_json_if_whole(checkpoint / "config.json").get("architectures") or [])
    if task in SPEECH:
        task = "speech_ctc" if "ForCTC" in heads else "speech_seq2seq"
    elif "ForSequenceClassification" not in heads:
        raise UserError(f"train.pseudo_labels.teacher: {name} has no head for classes. Take a tuned one, or `self`.")
    model = ModelSettings(pretrained=name)
    teacher = TeacherTokenizerParams(experiment=params.experiment, task=task, model=model, language=params.language)
    try:
        return teacher, task_module(task, "prepare").checked_config(teacher, checkpoint)
    except UserError as error:
        raise UserError(f"train.pseudo_labels.teacher cannot label these rows: {error}") from error


@dataclass(frozen=True)
class Teacher:
    params: PseudoLabelParams
    scoring: EvaluateParams
    weights: Path
    digest: str
    """Of the weights."""

    @classmethod
    def of(cls, params: PseudoLabelParams, task: TaskName, model: ModelSettings, weights: Path, digest: str) -> Self:
        scoring = EvaluateParams(
            experiment=params.experiment,
            task=task,
            model=model,
            metric=usual_metric(task, params.language),
            test_sets=["test"],
            teacher="own" if params.point else "named",
        )
        return cls(params, scoring, weights, digest)

    @classmethod
    def named(cls, params: PseudoLabelParams) -> Self:
        """Prepares the checkpoint that the config names, or refuses it."""
        paths = TeacherPaths(params.experiment)
        checkpoint = pretrained_folder(paths)
        assert checkpoint
        teacher, config = checked_teacher(params, checkpoint)
        write_tokenizer(teacher)
        if config.model_type == "whisper":
            whisper = WhisperMetadata.read(paths.tokenizer)
            if whisper.multilingual and not (whisper.language or whisper.codes):  # It would guess for each piece.
                raise UserError("train.pseudo_labels.teacher has to be told the language. Set data.language.")
        if classes := sorted(read_json(paths.corpus_facts).get("classes", ())):
            known = TextMetadata.read(paths.tokenizer).classes or []
            if not has_classes(config, known) or sorted(known) != classes:
                raise UserError(
                    f"train.pseudo_labels.teacher: {teacher.model.pretrained} has the classes "
                    f"{', '.join(map(str, config.id2label.values()))}, and the corpus has {', '.join(classes)}."
                )
        return cls.of(params, teacher.task, teacher.model, checkpoint, read_json(paths.download("model"))["digest"])

    @keeping_ranks()
    def answers(self, rows: Rows, runtime: Runtime) -> Answers:
        facts = read_json(self.params.paths.corpus_facts)
        told = [self.params.language, facts["languages"], sorted(facts.get("classes", ()))]
        with cache.entry(LABELS, digest_json([self.params.version, self.digest, told])) as folder:
            known: Answers = {}
            for file in sorted(folder.glob("[!.]*.parquet")):
                if runtime.forced and not (RUN_STARTED.exists() and file.stat().st_mtime > RUN_STARTED.stat().st_mtime):
                    cache.reopen(folder)
                    remove(file)
                else:
                    known |= {answer["key"]: answer for answer in pq.read_table(file).to_pylist()}
            keys, size = rows.column("key"), _FIRST_PIECE
            missing = np.flatnonzero([key not in known for key in keys.tolist()])
            if len(missing) and runtime.cached_only:
                raise UserError("its teacher would have to label again")
            while len(missing):
                piece, missing, start = missing[:size], missing[size:], time.monotonic()
                answers, seconds = self.label(rows, piece, runtime, folder)
                cache.reopen(folder)
                with atomically(folder / f"{digest_json(list(answers))}.parquet") as draft:
                    pq.write_table(_as_table(answers), draft)
                known |= answers
                log.info("model-labelled %s of %s", f"{len(rows) - len(missing):,}", f"{len(rows):,}")
                aim = max(_PIECE_SECONDS, 4 * (time.monotonic() - start - seconds))  # Loading may take minutes.
                size = max(_FIRST_PIECE, int(size * min(4, aim / max(seconds, 1))))
        return known

    def label(self, rows: Rows, piece: NDArray, runtime: Runtime, beside: Path) -> tuple[Answers, float]:
        """Gives the answers for these rows, and the seconds that they took once the model was loaded."""
        encoder = load_encoder(self.scoring.task, self.scoring.paths.tokenizer)
        with scratch_beside(beside) as scratch:
            fold = Fold.saved_in(scratch, scratch / "rows.arrow", np.arange(len(piece)))
            with row_writer(fold.pool, getattr(encoder, "schema", SPEECH_POOL_SCHEMA)) as writer:
                for part in np.array_split(piece, 1 + len(piece) // 256):
                    given = rows.take(part)
                    given = given.set_column(0, "id", given["key"].cast(pa.string()))
                    writer.write_table(with_labels(given, [""] * len(part), encoder, self.params, False)[0])
            request = Request(params=self.scoring, runtime=runtime, weights=self.weights, folder=scratch, fold=fold)
            launch(request)
            if reason := (outcome := read_json(request.outcome)).get("unavailable"):
                raise UserError(f"train.pseudo_labels.teacher cannot label these rows: {reason}.")
            records = pq.read_table(request.records("test")).to_pylist()
        return {int(record["id"]): record for record in records}, outcome["seconds"]


def _as_table(answers: Answers) -> pa.Table:
    table = pa.Table.from_pylist(list(answers.values()))
    return table.append_column("key", pa.array(list(answers), pa.uint64()))


def with_labels(
    rows: pa.Table, labels: list[str], encoder: Any, params: PseudoLabelParams, training: bool
) -> tuple[pa.Table, Encoded]:
    """Gives the rows with these transcripts or classes, in the columns of a pool, with their keys as digests."""
    cells: dict[str, Any] = dict(zip(rows.column_names, rows.columns, strict=True)) | {"digest": rows["key"]}
    if params.task in SPEECH:
        cells |= {"text": labels, "language": pa.array([_language(encoder, params)] * len(rows), pa.string())}
        given = pa.table({name: cells[name] for name in ("id", "text", "language", "length")})
    else:
        given = pa.table({"texts": [[text] for text in rows["text"].to_pylist()], "label": labels})
    encoded = encoder.encode(given, training)
    cells |= encoded.columns
    if "input_ids" in cells:
        cells["length"] = cells["input_ids"].value_lengths()
    schema = getattr(encoder, "schema", SPEECH_POOL_SCHEMA)
    return pa.table([cells.get(each.name, pa.nulls(len(rows), each.type)) for each in schema], schema=schema), encoded


def _language(encoder: Any, params: PseudoLabelParams) -> str | None:
    """Gives the value of the language column, where the model reads one. A row without it has `data.language`."""
    if params.language or not getattr(encoder, "uses_languages", False):
        return None
    if len(set((codes := encoder.metadata.codes).values())) > 1:
        raise UserError("The corpus has several languages. Name that of data.unlabelled as data.language.")
    return min(codes)
