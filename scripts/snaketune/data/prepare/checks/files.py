"""Files of a source that were not read, or not read as the split that their name suggests."""

import re
import tarfile
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import compress, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import regex

from snaketune.config.languages import language_code
from snaketune.data.prepare.checks import Evidence
from snaketune.data.prepare.checks.columns import names_a_correction
from snaketune.data.prepare.checks.unread import BINARY, start_of
from snaketune.data.readers.columns import WAYS_OUT, split_in_cell, words_beside_split
from snaketune.data.readers.discovery import UNREAD_ARCHIVES, SourceFile, split_parts
from snaketune.data.readers.kaldi import COMPANIONS
from snaketune.data.readers.layout import Column
from snaketune.data.readers.listing import (
    PLAIN_SUFFIXES,
    SUBTITLE_SUFFIXES,
    TABLE_SUFFIXES,
    TIER_SUFFIXES,
    is_a_note,
    is_archive,
    is_audio,
    suffix_of,
)
from snaketune.data.readers.sources import SourceUse
from snaketune.store.problems import DataProblem, DataWarning
from snaketune.utils.arrays import distinct

_NEVER_ROWS = re.compile(r"\.(png|jpe?g|gif|svg|pyc?|ipynb|sh|ya?ml|toml|log|lock|db|md5|sha256|idx|bin|npy|pt)")
_FEW_DOCUMENTS = 10
_SMALL_BYTES = 100_000
_MOST_SPLITS = 4
_FILES_OPENED, _ENOUGH_ROWS = 200, 10
_ALIGNED_TIER = re.compile(r'"([^"\n]* - )?(words?|phones?|ORT(-MAU)?|MAU)"', re.I)
_SENTENCE = regex.compile(r"\p{L}[\p{L}\p{M}']*+(?:,? [\p{L}\p{M}\d']++){2,}|[\p{Han}\p{Hira}\p{Kana}\p{Thai}]{6,}")


def unused_files(use: SourceUse) -> dict[Path, Path]:
    """The path and the name of each file that could hold rows and gave none."""
    used = {file.path for file in use.read}
    used |= {path.with_name(name) for path in used if path.name == "wav.scp" for name in COMPANIONS}
    seen = use.discovered.seen | {file.path: file.name for file in use.passed_over}
    return {
        path: name for path, name in seen.items() if path not in used and not _NEVER_ROWS.fullmatch(suffix_of(path))
    }


def unread_files(evidence: Evidence) -> Iterator[DataProblem]:
    for use in evidence.uses:
        unused = unused_files(use)
        if skipped := _likely_shards(_left_by_accident(unused, use), use, evidence):
            yield DataProblem(
                f"{len(skipped):,} of the files in {use.source.path} may hold rows, but went unread. Unpack or convert "
                "them, name their text with data.columns, or list in data.source just the files that are meant. "
                f"{WAYS_OUT}",
                [unused[path].as_posix() for path in skipped[:3]],
            )


def _left_by_accident(unused: Iterable[Path], use: SourceUse) -> list[Path]:
    # A file that had a reader and the right columns is empty, of another split or beyond max_rows.
    meant = {file.path for file in use.discovered.files} - {file.path for file in use.passed_over}
    meant |= use.not_asked_for | use.discovered.set_aside
    other_formats = {file.path.with_suffix("") for file in use.read if not file.is_sidecar}
    others = (path for path in unused if path not in meant and path.with_suffix("") not in other_formats)
    return [path for path in others if not _is_unpacked(path)]


def _likely_shards(paths: list[Path], use: SourceUse, evidence: Evidence) -> list[Path]:
    """Counts every archive, and other files by what they hold, since most folders have some notes beside their rows."""
    archives = [path for path in paths if is_archive(path.name) or suffix_of(path) in UNREAD_ARCHIVES]
    others = [path for path in paths if path not in archives and not is_a_note(path.name)][:_FILES_OPENED]
    if evidence.is_speech:
        if not others or evidence.data.max_rows or _is_common_voice(use):
            return archives
        return archives + [path for path in others if _transcribes_other_clips(path, use, evidence)]
    others = [path for path in others if suffix_of(path) in BINARY or len(_sentences(path)) >= _ENOUGH_ROWS]
    sizes, read_sizes = list(map(_size, others)), [_size(file.path) for file in use.read]
    is_large = max(sizes, default=0) > max(np.median(read_sizes or [0]) / 2, _SMALL_BYTES)
    return archives + others if is_large or sum(sizes) > 0.1 * sum(read_sizes) else archives


def _sentences(path: Path) -> set[str]:
    return set(_SENTENCE.findall(start_of(path)))


def _transcribes_other_clips(path: Path, use: SourceUse, evidence: Evidence) -> bool:
    """Tells whether it has sentences, and names audio of the source that no row names."""
    stems = list(
        {word.rpartition(".")[0] if is_audio(word) else word for word in re.findall(r"[\w.-]+", start_of(path))}
    )
    present = list(compress(stems, use.discovered.are_clips(stems)))
    if len(present) < 2 or len(_sentences(path)) < 2:
        return False
    named = set()
    for batch in evidence.corpus.rows.batches:
        own = pc.replace_substring_regex(batch["audio"], r".*/|\.\w+$", "")
        named |= set(own.filter(pc.is_in(own, pa.array(present))).to_pylist())
    return 2 * len(named) < len(present)


def rival_transcripts(evidence: Evidence) -> Iterator[DataProblem]:
    """Tiers are read last. That is right only if an aligner made them from the text beside them."""
    for use in evidence.uses:
        if found := list(islice(((file, path) for file, path in _rivals(use) if _may_be_meant(path, file.path)), 3)):
            yield DataProblem(
                "Some recordings have a transcript that would not be read, but may be the corrected one or the one in "
                f"the spoken language. Keep one transcript beside each. {WAYS_OUT}",
                [f"{file.name.as_posix()} and {path.name}" for file, path in found],
            )
        pairs = ((file, path) for file, path in _rivals(use) if suffix_of(file.path) not in TIER_SUFFIXES)
        tiers = islice(((file, path) for file, path in pairs if suffix_of(path) in TIER_SUFFIXES), _FILES_OPENED)
        if found := [(file, path) for file, path in tiers if not _ALIGNED_TIER.search(start_of(path))]:
            folder, suffix = found[0][1].parent, found[0][1].suffix
            yield DataProblem(
                "Some recordings have both a text, which would be read, and tiers with times, which would not.",
                [f"{file.name.as_posix()} and {path.name}" for file, path in found],
                f'data.source: "{use.source.path if Path(use.source.path).is_dir() else folder}/**/*{suffix}"',
            )


def _rivals(use: SourceUse) -> Iterator[tuple[SourceFile, Path]]:
    return ((file, file.path.with_name(name)) for file in use.read for name in file.rivals)


def _may_be_meant(rival: Path, read: Path) -> bool:
    """Goes by marks such as those in `a.en.txt` and `a.corrected.txt`."""
    if rival.stem == read.stem:
        return False
    mark, own = (Path(path.stem).suffix[1:] for path in (rival, read))
    is_plain = suffix_of(read) not in SUBTITLE_SUFFIXES
    if is_plain and language_code(mark) and language_code(own):
        return language_code(mark) != language_code(own)
    return names_a_correction(Column(mark)) and not names_a_correction(Column(own))


def clips_without_rows(evidence: Evidence) -> Iterator[DataWarning]:
    """Layouts such as Common Voice's leave many out on purpose."""
    uses, gathered = evidence.uses, evidence.gathered
    whole = [use.discovered for use in uses if not (use.not_asked_for or _is_common_voice(use))]
    present = len(distinct(np.concatenate([np.zeros(0, np.int64), *(each.clip_names for each in whole)])))
    if not present or evidence.data.max_rows:
        return
    # Each broken row is taken to name a recording of its own.
    named = len(distinct(gathered.index.groups["recording"])) + gathered.read - len(gathered.index.key)
    if present - named > max(1, 0.2 * present):
        yield DataWarning(
            f"The source has {present:,} audio files, but the rows that were read name only {named:,}. "
            "The others have no transcript that snaketune found, and are not used.",
            [name.as_posix() for use in uses for name in islice(unused_files(use).values(), 3)],
        )


def pooled_files(evidence: Evidence) -> Iterator[DataProblem]:
    whole = [use for use in evidence.uses if use.given_as == "whole"]
    if not any("split" in layout.roles for layout in evidence.reading.layouts.values()):
        yield from _ignored_splits(whole, evidence.has_test)
    for use in () if evidence.is_speech else whole:
        plain = [file for file in use.read if file.is_optional and suffix_of(file.path) in PLAIN_SUFFIXES]
        tables = [file for file in use.read if suffix_of(file.path) in TABLE_SUFFIXES]
        if plain and sum(_size(file.path) for file in plain) < 0.1 * sum(_size(file.path) for file in tables):
            yield DataProblem(
                f"{use.source.path} has a little plain text beside its tables, which may be notes, but would be read "
                "as rows. List in data.source just the files that are meant.",
                [file.name.as_posix() for file in plain],
                f"data.source: {tables[0].path}" if len(tables) == 1 else None,
            )


def pooling_notes(evidence: Evidence) -> list[str]:
    """A few tables may be splits under names that tell nothing."""
    tables = [file for use in evidence.uses if use.given_as == "whole" for file in use.read if not file.is_sidecar]
    if evidence.has_test or not 1 < len(tables) <= _MOST_SPLITS or any(file.split for file in tables):
        return []
    names = ", ".join(file.name.as_posix() for file in tables)
    return [f"{names} were pooled and split anew. To hold one out, write source: {{train: ..., test: ...}}."]


def _ignored_splits(whole: list[SourceUse], has_test: bool) -> Iterator[DataProblem]:
    files = {
        file: (*([Path(use.source.path).name] if len(whole) > 1 else []), *split_parts(file))
        for use in whole
        for file in use.read
    }
    splits = {parts: next(filter(None, map(_split_in, parts)), None) for parts in set(files.values())}
    pooled = [file for file in files if not file.split]
    suspects = [file for file in pooled if splits[files[file]] not in (None, "train")]
    trained = [file for file in files if splits[files[file]] == "train"]
    if len(suspects) == len(files):
        suspects = []
    if all(suffix_of(file.path) in PLAIN_SUFFIXES and not file.is_sidecar for file in files):
        # A document's title may hold any word, so here only a name that says little else counts.
        own = {file: set().union(*map(words_beside_split, parts)) for file, parts in files.items()}
        counts = Counter(word for words in own.values() for word in words)
        most = 0 if len(files) > _FEW_DOCUMENTS else 1
        titled = {file for file, words in own.items() if sum(counts[word] == 1 for word in words) > most}
        suspects, trained = ([file for file in found if file not in titled] for found in (suspects, trained))
    # Sources that the config lists one by one beside a test set are there to be trained on.
    strays = [file for file in pooled if not splits[files[file]] and (file.is_optional or not has_test)]
    suspects += [file for file in strays if trained and not _is_the_whole(file, trained[0].name.as_posix())]
    if suspects:
        yield DataProblem(
            f"{len(suspects):,} of the files may be meant as validation or test, or be a copy of them, but would go to "
            "training with the rest. Say which files are what.",
            [file.name.as_posix() for file in suspects[:3]],
            "data.source: {train: FILES, validation: FILES, test: FILES}",
        )


def _split_in(part: str) -> str | None:
    return split_in_cell(part) or split_in_cell(part.partition(".")[0])


def _is_the_whole(file: SourceFile, train: str) -> bool:
    """Recognises a table of all splits, such as `metadata.csv` beside `metadata_train.csv`."""
    return (
        len(file.name.parts) == train.count("/") + 1
        and not file.is_sidecar
        and file.name.with_suffix("").as_posix() in train
    )


def _is_common_voice(use: SourceUse) -> bool:
    return any(file.path.suffix == ".tsv" and (file.path.parent / "clips").is_dir() for file in use.read)


def _is_unpacked(path: Path) -> bool:
    """Tells whether this is an archive that lies beside its content, judged by its first member."""
    if not is_archive(path.name):
        return False
    try:
        if path.suffix.lower() == ".zip":
            with zipfile.ZipFile(path) as zipped:
                first = next((name for name in zipped.namelist() if not name.endswith("/")), None)
        else:
            with tarfile.open(path) as tar:
                first = next((member.name for member in islice(tar, 100) if member.isfile()), None)
    except (OSError, EOFError, tarfile.TarError, zipfile.BadZipFile):
        return False
    homes = (path.parent, path.with_name(path.name.partition(".")[0]))
    return first is None or any((home / first).exists() for home in homes)


def _size(path: Path) -> int:
    return path.stat().st_size if path.is_file() else 0
