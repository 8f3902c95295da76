"""Files of a source that were not read, or not read as the split that their name suggests."""

import re
import tarfile
import zipfile
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from snaketune.config.tasks import Modality
from snaketune.data.readers.columns import split_in_name, unusual_split_in_name, words_beside_split
from snaketune.data.readers.discovery import UNREAD_ARCHIVES, SourceFile, split_parts
from snaketune.data.readers.kaldi import COMPANIONS
from snaketune.data.readers.listing import PLAIN_SUFFIXES, is_archive, suffix_of
from snaketune.data.readers.sources import SourceUse
from snaketune.doubts import Doubt

_NEVER_ROWS = re.compile(r"\.(png|jpe?g|gif|svg|pyc?|ipynb|sh|ya?ml|toml|log|lock|db|md5|sha256|idx|bin|npy|pt)")
_FEW_DOCUMENTS = 10
_SMALL_BYTES = 100_000


def unused_files(use: SourceUse) -> dict[Path, Path]:
    """The path and the name of each file that could hold rows and gave none."""
    used = {file.path for file in use.read}
    used |= {path.with_name(name) for path in used if path.name == "wav.scp" for name in COMPANIONS}
    seen = use.discovered.seen | {file.path: file.name for file in use.passed_over}
    return {
        path: name for path, name in seen.items() if path not in used and not _NEVER_ROWS.fullmatch(suffix_of(path))
    }


def skipped_shards(uses: list[SourceUse], modality: Modality) -> Iterator[Doubt]:
    for use in uses:
        unused = unused_files(use)
        if skipped := _likely_shards(_left_by_accident(unused, use), use, modality):
            yield Doubt(
                f"{len(skipped):,} of the files in {use.source.path} may hold rows, but went unread. Unpack or convert "
                "them, name their text with data.columns, or list them in data.source.",
                [unused[path].as_posix() for path in skipped[:3]],
            )


def _left_by_accident(unused: Iterable[Path], use: SourceUse) -> list[Path]:
    # A file that had a reader and the right columns is empty, of another split or beyond max_rows.
    meant = {file.path for file in use.discovered.files} - {file.path for file in use.passed_over}
    meant |= use.not_asked_for | use.discovered.set_aside
    other_formats = {file.path.with_suffix("") for file in use.read if not file.is_sidecar}
    others = (path for path in unused if path not in meant and path.with_suffix("") not in other_formats)
    return [path for path in others if not _is_unpacked(path)]


def _likely_shards(paths: list[Path], use: SourceUse, modality: Modality) -> list[Path]:
    """Archives always. Other files by their size, since most folders hold some notes beside their rows."""
    archives = [path for path in paths if is_archive(path.name) or suffix_of(path) in UNREAD_ARCHIVES]
    tables = [file.path for file in use.read if not file.is_sidecar]
    if modality == "speech":
        suffixes = set(map(suffix_of, tables))
        paths = [path for path in paths if suffix_of(path) in suffixes]
    if not paths or not tables:
        return archives
    sizes, read_sizes = list(map(_size, paths)), list(map(_size, tables))
    are_many = modality == "text" and sum(sizes) > 0.1 * sum(read_sizes)
    is_large = max(sizes) > max(np.median(read_sizes) / 2, _SMALL_BYTES)
    return list(dict.fromkeys(archives + paths)) if are_many or is_large else archives


def clips_without_rows(uses: list[SourceUse], count_named: Callable[[], int]) -> Iterator[Doubt]:
    """Layouts such as Common Voice's leave many out on purpose."""
    whole = [use.discovered for use in uses if not (use.not_asked_for or _is_common_voice(use))]
    present = len(np.unique(np.concatenate([np.zeros(0, np.int64), *(each.clip_names for each in whole)])))
    if present and present - (named := count_named()) > max(1, 0.2 * present):
        yield Doubt(
            f"The source has {present:,} audio files, but the rows that were read name only {named:,}. "
            "The transcripts of the others may be in a file that was not read.",
            [name.as_posix() for use in uses for name in islice(unused_files(use).values(), 3)],
        )


def ignored_splits(uses: list[SourceUse], has_test: bool) -> Iterator[Doubt]:
    whole = [use for use in uses if use.given_as == "whole"]
    files = {
        file: (*([Path(use.source.path).name] if len(whole) > 1 else []), *split_parts(file))
        for use in whole
        for file in use.read
    }
    is_documents = len(files) > _FEW_DOCUMENTS and all(suffix_of(file.path) in PLAIN_SUFFIXES for file in files)
    splits = {parts: next(filter(None, map(_split_in, parts)), None) for parts in set(files.values())}
    pooled = [file for file in files if not file.split]
    suspects = [file for file in pooled if splits[files[file]] not in (None, "train")]
    trained = [file.name.as_posix() for file in files if splits[files[file]] == "train"]
    if len(suspects) == len(files):
        suspects = []
    if is_documents and not any(file.is_sidecar for file in files):
        # A document's title may hold any word, so here only a name that says nothing else counts.
        suspects = [
            file for file in suspects if any(_split_in(part) and not words_beside_split(part) for part in files[file])
        ]
        trained = [name for name in trained if not words_beside_split(name)]
    if not has_test and trained:
        suspects += [file for file in pooled if not splits[files[file]] and not _is_the_whole(file, trained[0])]
    if suspects:
        yield Doubt(
            f"{len(suspects):,} of the files may be meant as validation or test, but went to training with the rest.",
            [file.name.as_posix() for file in suspects[:3]],
            "data.source: {train: FILES, validation: FILES, test: FILES}",
        )


def _split_in(part: str) -> str | None:
    return split_in_name(part) or unusual_split_in_name(part)


def _is_the_whole(file: SourceFile, train: str) -> bool:
    """As `metadata.csv` is beside `metadata_train.csv`."""
    return (
        len(file.name.parts) == train.count("/") + 1
        and not file.is_sidecar
        and file.name.with_suffix("").as_posix() in train
    )


def _is_common_voice(use: SourceUse) -> bool:
    return any(file.path.suffix == ".tsv" and (file.path.parent / "clips").is_dir() for file in use.read)


def _is_unpacked(path: Path) -> bool:
    """Whether this is an archive that lies beside its content, judged by its first member."""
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
