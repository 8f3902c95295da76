"""All sources of an experiment as one stream of tables, each with the part that it was given as."""

import glob
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from snaketune.config.data import ALWAYS, Source, all_sources
from snaketune.data.download.fetch import fetched
from snaketune.data.readers.columns import MORE_TEXT, WAYS_OUT, UnknownTable, split_in_cell, split_in_name
from snaketune.data.readers.conversations import has_conversations
from snaketune.data.readers.discovery import Discovered, SourceFile, discover
from snaketune.data.readers.kaldi import COMPANIONS
from snaketune.data.readers.lines import has_content
from snaketune.data.readers.prompts import refuse_dead_ends, with_prompt
from snaketune.data.readers.quota import Quota, first_rows_note
from snaketune.data.readers.reading import Reading
from snaketune.data.readers.threads import joined_threads
from snaketune.data.source_state import SourceSnapshot
from snaketune.utils.errors import UserError
from snaketune.utils.rng import keyed_bits
from snaketune.workflow.params import PreprocessParams


@dataclass(frozen=True)
class Piece:
    table: pa.Table
    file: SourceFile
    label: str
    """The file's name, made distinct among all sources."""
    part: str | None


@dataclass
class SourceUse:
    """What became of one source's files."""

    source: Source
    given_as: str
    discovered: Discovered
    read: list[SourceFile] = field(default_factory=list)
    passed_over: dict[SourceFile, UnknownTable] = field(default_factory=dict)
    not_asked_for: set[Path] = field(default_factory=set)
    """The files of another split."""


def read_sources(
    params: PreprocessParams, reading: Reading, snapshot: SourceSnapshot, uses: list[SourceUse]
) -> Iterator[Piece]:
    """Adds to `uses` as it goes."""
    labels: Counter[Path] = Counter()
    for given_as, source in all_sources(params.data.source, params.data.extra_tests, params.data.always):
        discovered = discover(_local_path(params, source, reading), params.modality, source.reader)
        uses.append(SourceUse(source, given_as, discovered))
        has_test = params.data.source.test or any(file.split == "test" for file in discovered.files)
        reading.finds_splits = given_as == "whole" and not has_test
        quota = Quota(params.data.max_rows, params.data.seed, is_random=source.kind in ("local", "url"))
        for file, tables in _files_with_rows(uses[-1], quota, params, reading, snapshot):
            labels[file.name] += 1
            label = file.name.as_posix() + (f"#{labels[file.name]}" if labels[file.name] > 1 else "")
            tables = _completed(tables, file, given_as, reading)
            if params.data.max_rows:
                tables = quota.kept(tables, _read_again(file, given_as, reading), file)
            yield from (Piece(table, file, label, file.split if given_as == "whole" else given_as) for table in tables)
        if quota.is_cut:
            reading.is_cut = True
            reading.note(quota.note)
    refuse_dead_ends(reading.dead_ends)


def _read_again(file: SourceFile, given_as: str, reading: Reading) -> Iterator[pa.Table]:
    """The file is opened only if its first table is asked for."""
    yield from _completed(file.reader(file.path, reading), file, given_as, reading)


def _completed(tables: Iterator[pa.Table], file: SourceFile, given_as: str, reading: Reading) -> Iterator[pa.Table]:
    """Makes a row of each conversation, and adds the texts and prompts that several columns make."""
    if (first := next(tables, None)) is None:
        return
    tables = chain([first], tables)
    if "thread" in first.column_names:
        reading.note("Rows with one message each were joined into conversations.")
        tables = joined_threads(tables)
    for table in map(_with_texts_joined, tables):
        if template := reading.finder.template:
            table = with_prompt(table, template, reading.dead_ends)
        if (given_as != "whole" or file.split) and "split" in table.column_names:
            table = _settle_split_column(table, file, given_as, reading)
        yield table


def _with_texts_joined(table: pa.Table) -> pa.Table:
    further = sorted(name for name in table.column_names if name.startswith(MORE_TEXT))
    if not further:
        return table
    joined = pc.binary_join_element_wise(*(table[name].fill_null("") for name in ("text", *further)), "\n")
    return table.drop_columns(["text", *further]).append_column("text", pc.utf8_trim(joined, "\n"))


def _files_with_rows(
    use: SourceUse, quota: Quota, params: PreprocessParams, reading: Reading, snapshot: SourceSnapshot
) -> Iterator[tuple[SourceFile, Iterator[pa.Table]]]:
    first_error = None
    for candidates in filter(None, (use.discovered.files, use.discovered.fallbacks)):
        files = _select(candidates, use.source, use.given_as)
        use.not_asked_for = {file.path for file in candidates} - {file.path for file in files}
        if params.data.max_rows:
            files = [files[at] for at in np.argsort(keyed_bits(params.data.seed, np.arange(len(files))))]
        # Held-out files first, so that of two rows with one id it is the training row that is renamed.
        files.sort(key=lambda file: (file.is_sidecar, file.split != "test", file.split != "validation"))
        use.passed_over = {}
        yield from _readable(filter(quota.has_room, files), use, reading, snapshot)
        if use.read:
            break
        if candidates is use.discovered.files:
            first_error = next(iter(use.passed_over.values()), None)
    if use.read and use.passed_over:
        names = ", ".join(file.name.as_posix() for file in islice(use.passed_over, 5))
        reading.notes.append(f"{len(use.passed_over):,} files lack the needed columns and were not read: {names}.")
    if use.read:
        return
    if first_error:
        raise first_error
    if not use.discovered.files:
        what = "manifest, transcripts or subtitles" if params.modality == "speech" else "text file or table"
        raise UserError(f"{use.source.path} holds no {what} that snaketune reads. {WAYS_OUT}")
    reading.notes.append(f"{Path(use.source.path).name} holds no rows.")


def _settle_split_column(table: pa.Table, file: SourceFile, given_as: str, reading: Reading) -> pa.Table:
    """Settles it for a table whose split is already given by the config or by its name."""
    cells, table = table["split"], table.drop_columns("split")
    known = [name for name in cells.drop_null().unique().to_pylist() if split_in_cell(name)]
    if given_as == "whole" and file.split == "train":
        # Whole corpora often lie in `train.csv` or `training_data/`, and their test rows must stay out of training.
        return table.append_column("split", pc.if_else(pc.is_in(cells, pa.array(known, pa.string())), cells, "train"))
    if given_as == ALWAYS:
        held_out = [name for name in known if split_in_cell(name) != "train"]
        if held_out:
            reading.note(f"Of {file.name.as_posix()}, data.always leaves out the held-out splits.")
        return table.filter(pc.invert(pc.is_in(cells, pa.array(held_out, pa.string()))))
    part = file.split if given_as == "whole" else split_in_name(given_as.partition("_")[0])
    if set(map(split_in_cell, known)) - {part}:
        reading.notes.append(f"All of {file.name.as_posix()} was read as {part}, though its split column differs.")
    return table


def _local_path(params: PreprocessParams, source: Source, reading: Reading) -> str:
    if source.kind == "local":
        return source.path
    entry = fetched(params.paths, source)
    if entry.get("revision"):
        reading.notes.append(f"{source.path} was read at revision {entry['revision']}.")
    if entry.get("cut"):
        reading.is_cut = True
        reading.note(first_rows_note(params.data.max_rows or 0))
    return glob.escape(entry["path"])


def _select(files: list[SourceFile], source: Source, given_as: str) -> list[SourceFile]:
    """Keeps the split that is asked for, where a source has splits of its own."""
    if source.split:
        split = split_in_name(source.split)
        chosen = [file for file in files if source.split in file.name.parts]
        chosen = chosen or [file for file in files if split and file.split == split]
        if not chosen:
            raise UserError(f"{source.path} has no file or folder for the split {source.split}.")
        return [replace(file, split=None) for file in chosen]
    splits = {file.split for file in files}
    if given_as == "whole" or len(splits) == 1:
        return files
    wanted = "test" if given_as.startswith("test") else "train" if given_as == ALWAYS else given_as
    chosen = [file for file in files if (file.split or "train") == wanted]
    if not chosen:
        raise UserError(
            f"{source.path} is given as {given_as}, but has splits of its own and no {wanted} among them. "
            "Name one of its files or folders."
        )
    return chosen


def _readable(
    files: Iterable[SourceFile], use: SourceUse, reading: Reading, snapshot: SourceSnapshot
) -> Iterator[tuple[SourceFile, Iterator[pa.Table]]]:
    has_tables = has_text = False
    undecided: list[SourceFile] = []
    for file in files:
        if file.is_sidecar and has_tables:
            reading.notes.append("Transcripts beside the audio were not read, as the source has a table.")
            break
        for name in (file.path.name, *(COMPANIONS if file.path.name == "wav.scp" else ())):
            snapshot.table(file.path.with_name(name))
        try:
            is_empty = not (file.is_sidecar or use.source.reader or has_content(file.path))
            tables = iter(()) if is_empty else file.reader(file.path, reading)
            first = next(tables, None)
        except UnknownTable as error:
            if not file.is_optional:
                raise
            use.passed_over[file] = error
            continue
        if first is not None and file.is_optional and has_conversations(first):
            undecided.append(file)
        elif first is not None:
            has_tables, has_text = not file.is_sidecar, has_text or not has_conversations(first)
            use.read.append(file)
            yield file, chain([first], tables)
    # In a folder of text, a table of prompts and answers is something else than the corpus.
    for file in undecided:
        if has_text:
            use.passed_over[file] = UnknownTable(f"{file.path} holds conversations, and the other files hold text.")
        else:
            use.read.append(file)
            yield file, file.reader(file.path, reading)
