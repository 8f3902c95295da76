"""Read every source into one table, and fix the splits and the order of the training rows."""

from dataclasses import replace
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from snaketune.config.data import ALWAYS, GROUPINGS, all_sources
from snaketune.config.languages import language_code
from snaketune.data.prepare import describe
from snaketune.data.prepare.checks import Evidence
from snaketune.data.prepare.checks.columns import columns_line
from snaketune.data.prepare.checks.files import pooling_notes
from snaketune.data.prepare.checks.registry import check_corpus, unused
from snaketune.data.prepare.corpus import FORMAT, CorpusRows, incomplete_path, part_path
from snaketune.data.prepare.dropped_rows import DroppedRows, check_broken_share, commonest, count_reasons, write_dropped
from snaketune.data.prepare.duplicates import are_commands, wording
from snaketune.data.prepare.gather import NO_SPLIT, Gathered, gather
from snaketune.data.prepare.groups import write_groups
from snaketune.data.prepare.kept_splits import lists_given_ids, split_as_listed
from snaketune.data.prepare.speech_rows import SpeechRows
from snaketune.data.prepare.splits import Index, Splits, Wording, keep_fixed_corpus_apart, split, with_true_recordings
from snaketune.data.prepare.text_rows import ClassRows, TextRows, class_counts
from snaketune.data.readers.classes import ClassFinder
from snaketune.data.readers.columns import GROUP_ROLES, ColumnFinder, is_same_name
from snaketune.data.readers.reading import Reading
from snaketune.data.readers.sources import SourceUse, read_sources
from snaketune.data.source_state import SourceSnapshot
from snaketune.evaluation.normalizers import main_error_rate
from snaketune.store.problems import DataWarning, write_warnings
from snaketune.utils.console import log
from snaketune.utils.digests import digest_files, digest_json
from snaketune.utils.errors import UserError
from snaketune.utils.files import atomically, write_json
from snaketune.utils.wording import counted
from snaketune.workflow.params import PreprocessParams

_ROWS_FOR_SCRIPT = 2_000


def preprocess(params: PreprocessParams) -> None:
    snapshot, dropped_rows = SourceSnapshot(params.data), DroppedRows()
    reading = Reading((ClassFinder if params.has_classes else ColumnFinder)(params.modality, params.data))
    is_text, text_rows = params.modality == "text", ClassRows if params.has_classes else TextRows
    converter = text_rows(dropped_rows, reading) if is_text else SpeechRows(dropped_rows, snapshot, params.data)
    with atomically(params.paths.corpus) as folder:
        uses: list[SourceUse] = []
        pieces = read_sources(params, reading, snapshot, uses)
        pieces = converter.with_tags_learnt(pieces) if isinstance(converter, SpeechRows) else pieces
        keeps_ids = lists_given_ids(params)
        gathered = gather(pieces, converter, dropped_rows, folder / "rows.arrow", params.data.split_by or "", keeps_ids)
        corpus = CorpusRows(folder, gathered.id_column)
        evidence = Evidence(corpus, gathered, reading, uses)
        _refuse_unknown_names(params, gathered, reading)
        warnings = check_corpus("read", evidence)
        _refuse_unusable(params, gathered, reading, dropped_rows.table())
        if keeps_ids and gathered.id_column != "given_id":
            raise UserError(
                f"{params.data.splits} names rows by their ids, but some ids now stand twice in the corpus."
            )
        warnings += check_corpus("rows", evidence)
        index = _trainable(params, gathered, reading)
        index = index if is_text else replace(index, are_commands=are_commands(corpus, index))
        has_words = isinstance(converter, TextRows) and converter.kind != "ids"
        words = partial(wording, corpus, index) if has_words else None
        splits = evidence.splits = _split(params, corpus, index, words, warnings)
        if params.data.always:
            keep_fixed_corpus_apart(with_true_recordings(index, corpus), params.data.split_by, splits)
        warnings += check_corpus("split", evidence)
        _write_parts(folder, corpus, splits, dropped_rows)
        facts: dict[str, Any] = {"format": FORMAT, "modality": params.modality, "id_column": gathered.id_column}
        facts |= {"read": gathered.read, **_figures(corpus, index, splits, converter)}
        facts["overlap"] = describe.overlap(index, splits.parts, words)
        facts |= {"skipped_checks": sorted(params.data.skip_checks)} if params.data.skip_checks else {}
        facts |= {"batches": splits.batches} if splits.batches else {}
        if params.has_classes:
            trained = np.concatenate([splits.parts[name] for name in ("train", ALWAYS) if name in splits.parts])
            facts["classes"] = class_counts(corpus, trained) or class_counts(corpus, splits.parts["test"])
        if isinstance(converter, TextRows):
            facts |= _facts_of_text(converter, reading)
        else:
            facts |= _facts_of_speech(converter, reading, folder)
        notes = facts["notes"] = list(dict.fromkeys(reading.notes + _notes_on_columns(reading) + splits.notes))
        parts = digest_files(path for path in folder.iterdir() if path.name != "rows.arrow")
        facts["digest"] = digest_json([facts, gathered.digest, parts, snapshot.audio_digest()])
        # After the digest, which experiments that differ only in `sample_by` then share.
        write_groups(folder, index, splits.parts["train"], params.data.sample_by)
        if params.modality == "speech":
            references = splits.parts["test"][:: 1 + len(splits.parts["test"]) // _ROWS_FOR_SCRIPT]
            facts["metric"] = main_error_rate(corpus.take(references, ["text"])["text"].to_pylist())
            facts["language"] = params.data.language
        # These only explain, so they are no part of the digest.
        notes = notes + pooling_notes(evidence)
        facts["cut_by_max_rows"] = reading.is_cut
        write_json(folder / params.paths.corpus_facts.name, facts | {"notes": notes, "unused": unused(evidence)})
        write_warnings(folder, warnings)
    snapshot.save(params.paths.sources("preprocess"))
    sizes = ", ".join(f"{len(rows):,} {name}" for name, rows in splits.parts.items())
    left_out = f"; {len(dropped):,} left out" if len(dropped := dropped_rows.table()) else ""
    log.info("read %s rows: %s%s", f"{gathered.read:,}", sizes, left_out)
    for note in notes:
        log.info(note)


def _refuse_unknown_names(params: PreprocessParams, gathered: Gathered, reading: Reading) -> None:
    if not gathered.read:
        names = ", ".join(source.path for _, source in all_sources(params.data.source, {}))
        raise UserError(f"data.source holds no rows: {names}")
    # One of several joined tables may lack a column, but a name that none has is a mistake.
    named = {f"data.columns.{role}": name for role, name in params.data.columns.items() if name}
    named |= {f"data.{GROUP_ROLES[role]}": name for role, name in reading.finder.group_columns.items()}
    columns = reading.column_names
    if params.data.prompt and not columns:
        raise UserError("data.prompt is a template over columns, but the source is plain text, which has none.")
    for setting, name in named.items():
        is_joined = setting.endswith((".text", ".prompt")) and "+" in name and columns
        if not is_joined and not any(is_same_name(name, column) for column in columns):
            nearest = get_close_matches(name, [*columns, *(GROUPINGS if setting.endswith("_by") else ())], n=1)
            hint = f" Did you mean {nearest[0]}?" if nearest else ""
            raise UserError(f"{setting} is {name}, but the columns are: {', '.join(columns) or 'none'}.{hint}")


def _refuse_unusable(params: PreprocessParams, gathered: Gathered, reading: Reading, dropped: pa.Table) -> None:
    if (guessed := reading.columns_told_by_values("split")) and NO_SPLIT in count_reasons(dropped, "rejected"):
        raise UserError(
            f"The column {guessed[0]} starts with names of splits, but later holds other values. To leave those rows "
            f"out, write {columns_line(params.data, split=guessed[0])}. "
            f"To ignore it: {columns_line(params.data, split='')}."
        )
    check_broken_share(dropped, gathered.read, params.data.max_broken_share)
    if not len(gathered.index.key):
        raise UserError(f"data.source holds no usable row. {commonest(dropped, with_filtered=True)}")
    for name in ("test", "validation"):
        # Carving a stand-in from train would score the model on other rows than were asked for.
        all_lost = gathered.offered[name] > 1 and not len(gathered.index.given[name])
        if all_lost and (cause := commonest(dropped)):
            raise UserError(f"None of the {gathered.offered[name]:,} {name} rows is usable. {cause}")
    for name in params.data.extra_tests:
        if not len(gathered.index.given.get(f"test_{name}", ())):
            raise UserError(f"data.extra_tests.{name} holds no usable row.")
    if params.data.always and not len(gathered.index.given.get(ALWAYS, ())):
        raise UserError("data.always holds no usable row.")
    for name, runs in gathered.left_out.items():
        own = dropped.take(np.concatenate([np.zeros(0, np.int64), *map(np.array, runs)]))
        check_broken_share(own, gathered.offered[name], params.data.max_broken_share, gathered.read, f"{name} rows")


def _trainable(params: PreprocessParams, gathered: Gathered, reading: Reading) -> Index:
    """A whole source is there to be trained on, even if all its files are named test."""
    given = gathered.index.given
    if not params.data.source.whole or "train" in gathered.offered:
        return gathered.index
    reading.notes.append(
        "The source has no train split, so its rows were split anew. To only score it, write source: {test: ...}."
    )
    rows = np.sort(np.concatenate([given["validation"], given["test"]]))
    return replace(gathered.index, given=given | {"train": rows, "validation": rows[:0], "test": rows[:0]})


def _split(
    params: PreprocessParams, corpus: CorpusRows, index: Index, words: Wording | None, warnings: list[DataWarning]
) -> Splits:
    try:
        if params.splits:
            return split_as_listed(params, corpus, index, words)
        return split(index, params.data, params.modality, words)
    except UserError as error:
        # One of the warnings may be the cause, and no audit will be written to show it.
        shown = (warning.for_terminal(params.experiment) for warning in warnings)
        raise UserError("\n".join([str(error), *shown])) from None


def _write_parts(folder: Path, corpus: CorpusRows, splits: Splits, dropped_rows: DroppedRows) -> None:
    for name, rows in splits.parts.items():
        np.save(part_path(folder, name), rows)
    for reason, rows in splits.filtered:
        for batch in corpus.batches(rows):
            dropped_rows.add_all("filtered", reason, corpus.take(batch, ["id"])["id"], batch)
    write_dropped(folder, dropped_rows.table())


def _facts_of_text(rows: TextRows, reading: Reading) -> dict[str, Any]:
    reading.notes += sorted(reading.messages.notes)
    marks = {"has_conversations": rows.kind == "conversations", "has_accepted_answers": reading.messages.has_accepted}
    padding = {} if rows.padding_id is None else {"padding_id": rows.padding_id}
    return {"languages": []} | {name: True for name, holds in marks.items() if holds} | padding


def _facts_of_speech(rows: SpeechRows, reading: Reading, folder: Path) -> dict[str, Any]:
    if rows.incomplete:
        np.save(incomplete_path(folder), np.array(sorted(rows.incomplete), np.uint64))
    if rows.cleaned:
        reading.note(f"Tags, readings or other annotations were left out of {counted(rows.cleaned, 'transcript')}.")
    facts: dict[str, Any] = {"languages": sorted(rows.languages)}
    if found := reading.columns_told_by_values("language"):
        # One language throughout gives way to the config. Common Voice's `locale` may be one that no model has.
        is_one = len({language_code(name) or name for name in rows.languages}) == 1
        if is_one and (reading.finder.data.language or is_same_name(found[0], "locale")):
            return facts | {"languages": []}
        reading.note(f"The column {found[0]} gives each clip's language.")
        facts["languages_were_found"] = True
    return facts


def _notes_on_columns(reading: Reading) -> list[str]:
    roles = ("split", "speaker", "start", "end", "duration")
    return [
        f"The column {name} was read as the {role}." for role in roles for name in reading.columns_told_by_values(role)
    ]


def _figures(corpus: CorpusRows, index: Index, splits: Splits, rows: TextRows | SpeechRows) -> dict[str, Any]:
    largest = rows.max_id if isinstance(rows, TextRows) else None
    sizes, unit = corpus.rows.column("size"), "tokens" if largest else "characters"
    return {
        "has_ids": largest is not None,
        "max_id": largest[0] if largest else None,
        "max_id_row": corpus.take(np.array(largest[1:]), ["id"])["id"][0].as_py() if largest else None,
        "splits": {
            name: {"rows": len(part), "hours": None}
            | describe.speakers(index, part)
            | {"lengths": describe.lengths(sizes[part], unit)}
            for name, part in splits.parts.items()
        },
        "carved": splits.carved,
        "split_by": splits.split_by,
        "rare_characters": {} if largest else describe.rare_characters(corpus, splits.parts["train"]),
    }
