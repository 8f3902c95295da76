"""From a source to the files that hold its rows, each with its reader and the split that its name gives."""

import os
import re
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from snaketune.config.languages import language_code
from snaketune.config.tasks import Modality
from snaketune.data.download.archives import unpacked
from snaketune.data.readers import listing
from snaketune.data.readers.columnar import read_columnar
from snaketune.data.readers.columns import (
    HELD_OUT,
    SPLIT_NAMES,
    WAYS_OUT,
    split_in_name,
    unusual_split_in_name,
    words_beside_split,
)
from snaketune.data.readers.custom import read_custom
from snaketune.data.readers.delimited import read_delimited
from snaketune.data.readers.json_lines import read_json_lines
from snaketune.data.readers.kaldi import read_kaldi, read_librispeech, read_vivos
from snaketune.data.readers.leftovers import is_a_speakers_number
from snaketune.data.readers.listing import is_archive, is_audio, suffix_of
from snaketune.data.readers.plain import read_conllu, read_plain
from snaketune.data.readers.reading import Reader
from snaketune.data.readers.sidecars import read_sidecar, refuse
from snaketune.utils.arrays import is_among
from snaketune.utils.errors import UserError

_COMMON_VOICE_SPLITS = ("train.tsv", "dev.tsv", "test.tsv")
_COMMON_VOICE_EXTRAS = {"validated.tsv", "invalidated.tsv", "other.tsv", "reported.tsv", "clip_durations.tsv"}
UNREAD_ARCHIVES = (".7z", ".rar", ".tar", ".lz4")
_UNREADABLE = (*UNREAD_ARCHIVES, ".xlsx", ".xls", ".ods", ".docx", ".doc", ".odt", ".rtf", ".pdf", ".epub")


@dataclass(frozen=True)
class SourceFile:
    path: Path
    name: Path
    """It is relative to its source, so that it holds nothing of where the project lies."""
    reader: Reader
    is_optional: bool = False
    """It was found in a folder, where it may be something other than rows."""
    is_sidecar: bool = False
    split: str | None = None
    is_folder: bool = False
    """Only a reader of the user's is given one."""
    rivals: tuple[str, ...] = ()
    """The names of its recording's other transcripts, which are not read."""

    @property
    def folder(self) -> Path:
        """The paths in its rows start here."""
        return self.path if self.is_folder else self.path.parent


@dataclass
class Discovered:
    files: list[SourceFile] = field(default_factory=list)
    fallbacks: list[SourceFile] = field(default_factory=list)
    """They are tried only if `files` hold no rows. Beside a manifest they would be its translations or phones."""
    seen: dict[Path, Path] = field(default_factory=dict)
    """The path and the name of each file in a folder, but for audio, READMEs and licences."""
    set_aside: set[Path] = field(default_factory=set)
    """The files that their folder's layout does not mean to be read."""
    clip_names: array = field(default_factory=lambda: array("q"))
    """A hash for the stem of each audio file in a folder."""

    def are_clips(self, stems: Iterable[str]) -> NDArray[np.bool_]:
        return is_among(np.array(list(map(hash, stems)), np.int64), np.asarray(self.clip_names))


def discover(source: str, modality: Modality, reader: str | None = None) -> Discovered:
    root, found = listing.matches(source)
    if not found:
        raise UserError(f"Nothing matches {source}. Paths start at the working directory.")
    if reader:
        return Discovered(_for_custom_reader(found, root, reader))
    files: dict[Path, SourceFile] = {}
    recordings = []
    discovered = Discovered()
    for match in found:
        prefix = match.relative_to(root)
        if match.is_dir() or is_archive(match.name):
            folder = match if match.is_dir() else unpacked(match)
            more = _in_folder(folder, prefix if len(found) > 1 else Path(), modality, discovered)
            files |= {file.path: file for file in more}
        elif listing.is_recording(match.name):
            recordings.append(match)
        else:
            files[match] = _named_table(match, prefix, modality, is_alone=len(found) == 1)
    if modality == "speech":
        files |= {file.path: file for file in _named_recordings(recordings, root)}
    is_one_named_file = len(found) == 1 and found[0] in files
    discovered.files = list(files.values()) if is_one_named_file else _with_splits(list(files.values()))
    discovered.fallbacks = _with_splits(list({file.path: file for file in discovered.fallbacks}.values()))
    return discovered


def _for_custom_reader(found: list[Path], root: Path, reader: str) -> list[SourceFile]:
    files = []
    for match in found:
        path = unpacked(match) if is_archive(match.name) else match
        name = match.relative_to(root) if len(found) > 1 else Path(match.name)
        files.append(SourceFile(path, name, partial(read_custom, reader), is_folder=path.is_dir()))
    return _with_splits(files) if len(files) > 1 else files


def _named_table(path: Path, name: Path, modality: Modality, is_alone: bool) -> SourceFile:
    if suffix_of(path) in _UNREADABLE:
        raise UserError(f"{path} is in a format that is not read. Save it as CSV UTF-8, text or parquet. {WAYS_OUT}")
    if reader := _reader(path, modality):
        return SourceFile(path, name, reader)
    if suffix_of(path) == ".conllu" and modality == "text":
        return SourceFile(path, name, read_conllu)
    return SourceFile(path, name, read_plain if modality == "text" else read_delimited, not is_alone)


def _named_recordings(paths: list[Path], root: Path) -> Iterator[SourceFile]:
    """Finds the transcripts of recordings or subtitles that are named themselves, and not by their folder."""
    named = set(paths)
    only_subtitles = not any(is_audio(path.name) for path in paths)
    for folder in dict.fromkeys(path.parent for path in paths):
        names = next(listing.walk(folder))[1]
        if only_subtitles:
            names = [name for name in names if is_audio(name) or folder / name in named]
        for file, audio in _sidecars(folder, folder.relative_to(root), names):
            if {file.path, folder / audio} & named:
                yield file


def _in_folder(root: Path, prefix: Path, modality: Modality, discovered: Discovered) -> Iterator[SourceFile]:
    tables: list[SourceFile] = []
    sidecars: list[SourceFile] = []
    has_pairs = False
    for folder, names in listing.walk(root):
        place = prefix / folder.relative_to(root)
        others = [name for name in names if not is_audio(name) and not listing.is_about_the_data(name)]
        stems = {name.rpartition(".")[0] for name in names if is_audio(name)}
        discovered.clip_names.extend(map(hash, stems))
        # What is named after a clip is that clip's transcript or notes, of which there may be millions.
        discovered.seen |= {folder / name: place / name for name in others if name.rpartition(".")[0] not in stems}
        candidates = list(filter(listing.may_hold_rows, others))
        chosen = _chosen(candidates, modality)
        discovered.set_aside |= {folder / name for name in set(candidates) - set(chosen)}
        for name in chosen:
            reader = _reader(folder / name, modality)
            is_optional = name != "wav.scp" and not split_in_name(name)
            if reader:
                reader = partial(read_delimited, guess=False) if reader is read_delimited and is_optional else reader
                tables.append(SourceFile(folder / name, place / name, reader, is_optional))
            if folder / name in discovered.seen and (fallback := _fallback_reader(folder / name, modality)):
                discovered.fallbacks.append(SourceFile(folder / name, place / name, fallback, is_optional=True))
        if modality == "speech" and candidates:
            beside = [file for file, _ in _sidecars(folder, place, names)]
            has_pairs |= bool(beside and stems)
            sidecars += beside
    if modality == "speech":
        # As a last resort, since beside a table such files would be its phones or translations.
        parallel = [] if has_pairs else list(_in_parallel_folders(root, prefix, discovered))
        paired = {file.path for file in parallel}
        sidecars = [file for file in sidecars if file.path not in paired]
        discovered.fallbacks = [file for file in discovered.fallbacks if file.path not in paired] + parallel
    elif any(suffix_of(file.path) in listing.TABLE_SUFFIXES for file in tables):
        notes = {file.path for file in tables if file.reader is read_plain and listing.is_a_note(file.path.name)}
        are_documents = sum(file.reader is read_plain for file in tables) > len(notes)
        tables = [file for file in tables if are_documents or file.path not in notes]
    # Where there are tables as well, the reader prefers them, and falls back on these.
    yield from (*tables, *sidecars)


def _in_parallel_folders(root: Path, prefix: Path, discovered: Discovered) -> Iterator[SourceFile]:
    """Finds transcripts in folders of their own, as `txt/p1/a.txt` is for `wav/p1/a.wav`."""
    transcripts = defaultdict(list)
    for path in discovered.seen:
        if path.suffix.lower() in listing.SIDECAR_SUFFIXES and path.is_relative_to(root):
            is_subtitles = path.suffix.lower() in listing.SUBTITLE_SUFFIXES and language_code(
                Path(path.stem).suffix[1:]
            )
            transcripts[Path(path.stem).stem if is_subtitles else path.stem].append(path)
    clips = defaultdict(list)
    is_any_paired = discovered.are_clips(transcripts).any()
    for folder, names in listing.walk(root) if is_any_paired else ():
        for name in names:
            if is_audio(name) and (stem := name.rpartition(".")[0]) in transcripts:
                clips[stem].append(folder / name)
    for stem, recordings in clips.items():
        for audio in recordings:
            path, *others = _nearest(audio, transcripts[stem])
            if len(own := _nearest(path, recordings)) > 1 or any(each.suffix == path.suffix for each in others):
                rivals = " and ".join(map(str, [path, *others, *own]))
                reader: Reader = partial(refuse, f"It is not clear which of {rivals} belong together. {WAYS_OUT}")
            elif own != [audio]:
                continue
            else:
                is_speakers = path.parent.name == audio.parent.name and stem.startswith(path.parent.name)
                speaker = path.parent.name if is_speakers else None
                reader = partial(read_sidecar, os.path.relpath(audio, path.parent), speaker=speaker)
            yield SourceFile(path, prefix / path.relative_to(root), reader, is_sidecar=True)


def _nearest(path: Path, others: list[Path]) -> list[Path]:
    """Keeps those whose folders have the most names in common with its own, the preferred format first."""
    shared = [len(set(path.parent.parts) & set(other.parent.parts)) for other in others]
    nearest = [other for other, count in zip(others, shared, strict=True) if count == max(shared)]
    order = listing.SIDECAR_SUFFIXES + listing.AUDIO_SUFFIXES
    return sorted(nearest, key=lambda other: order.index(other.suffix.lower()))


def _chosen(names: list[str], modality: Modality) -> list[str]:
    """Keeps those of one folder's files that its layout means to be read."""
    if modality == "speech" and "wav.scp" in names:
        return ["wav.scp"]
    if _COMMON_VOICE_EXTRAS & set(names):
        splits = [name for name in _COMMON_VOICE_SPLITS if name in names]
        # validated.tsv contains the rows of all three splits.
        rest = ["validated.tsv"] if "validated.tsv" in names and "train.tsv" not in names else []
        if splits or rest:
            return splits + rest
    leipzig = [name for name in names if name.endswith("-sentences.txt")]
    present = set(names)
    return leipzig or [name for name in names if not _is_copy(name, present)]


def _is_copy(name: str, names: set[str]) -> bool:
    """A cache of `datasets`, or a file that lies beside what it was unpacked to."""
    is_unpacked = name.lower().endswith((".bz2", ".xz", ".zst")) and listing.uncompressed(name) in names
    return is_unpacked or bool(re.fullmatch(r"cache-\w+\.arrow", name))


def _fallback_reader(path: Path, modality: Modality) -> Reader | None:
    if modality == "speech":
        return read_delimited if suffix_of(path) in (*listing.DELIMITED_SUFFIXES, ".txt", ".list") else None
    if suffix_of(path) in listing.DELIMITED_SUFFIXES:
        return read_delimited
    return read_conllu if suffix_of(path) == ".conllu" else None


def _reader(path: Path, modality: Modality) -> Reader | None:
    suffix = suffix_of(path)
    if suffix in listing.DELIMITED_SUFFIXES:
        return read_delimited
    if suffix in listing.JSON_SUFFIXES:
        return read_json_lines
    if suffix in listing.COLUMNAR_SUFFIXES:
        return read_columnar
    if modality == "text":
        return read_plain if suffix in listing.PLAIN_SUFFIXES else None
    if path.name.endswith(".trans.txt"):
        return read_librispeech
    return {"wav.scp": read_kaldi, "prompts.txt": read_vivos, "metadata.txt": read_delimited}.get(path.name)


def _sidecars(folder: Path, place: Path, names: list[str]) -> Iterator[tuple[SourceFile, str]]:
    """Each transcript among one folder's files, with its recording."""
    audio = {Path(name).stem: name for name in names if is_audio(name)}
    speaker = place.name if is_a_speakers_number(place.name) else None
    beside = defaultdict(list)
    for name in names:
        path = Path(name)
        if path.suffix.lower() in listing.SIDECAR_SUFFIXES:
            # Subtitles often carry a language: `talk.en.vtt`.
            beside[path.stem if path.stem in audio else Path(path.stem).stem].append(path)
    for stem, paths in beside.items():
        best = min(paths, key=lambda path: (listing.SIDECAR_SUFFIXES.index(path.suffix.lower()), len(path.stem)))
        if stem in audio or best.suffix.lower() in listing.SUBTITLE_SUFFIXES:
            recording = audio.get(stem, stem)
            languages = {path.stem: path.name for path in paths if path.suffix.lower() in listing.SUBTITLE_SUFFIXES}
            reader: Reader = partial(read_sidecar, recording, speaker=speaker)
            if stem in audio and stem not in languages and len(languages) > 1:
                # Refused only if it comes to reading them: a table beside them would win.
                reader = partial(
                    refuse,
                    f"One recording in {folder} has several subtitles: {', '.join(languages.values())}. Choose the "
                    f"spoken language with a glob, as in data.source: {folder}/*{''.join(best.suffixes[-2:])}",
                )
            rivals = tuple(path.name for path in paths if path != best)
            yield SourceFile(folder / best, place / best, reader, is_sidecar=True, rivals=rivals), recording


def split_parts(file: SourceFile) -> tuple[str, ...]:
    """The parts of a file's name that may tell its split."""
    return file.name.parts[:-1] if file.is_sidecar else file.name.parts


def _with_splits(files: list[SourceFile]) -> list[SourceFile]:
    names = list(map(split_parts, files))

    def told_by(split_of: Callable[[str], str | None]) -> list[str | None]:
        split_of = cache(split_of)
        return [next(filter(None, map(split_of, parts)), None) for parts in names]

    splits = told_by(split_in_name)
    if "train" not in splits and None in splits:
        # Among a folder of documents, `test-driven-design.txt` is not a test set.
        splits = told_by(lambda part: SPLIT_NAMES.get(part.lower().split(".")[0]))
    with_unusual = [usual or other for usual, other in zip(splits, told_by(unusual_split_in_name), strict=True)]
    if "train" in with_unusual and None in with_unusual:
        # Nor is `annual-evaluation.txt` one, unless it is named like the training file.
        words = [set().union(*map(words_beside_split, parts)) for parts in names]
        of_train = set().union(*(own for own, split in zip(words, with_unusual, strict=True) if split == "train"))
        with_unusual = [
            other if own <= of_train else usual for usual, other, own in zip(splits, with_unusual, words, strict=True)
        ]
    if "train" in with_unusual:
        held_out = "validation" if "test" in with_unusual and "validation" not in with_unusual else "test"
        splits = [held_out if split == HELD_OUT else split for split in with_unusual]
    splits = _within_training_folders(names, splits)
    return [replace(file, split=split) for file, split in zip(files, splits, strict=True)]


def _within_training_folders(names: list[tuple[str, ...]], splits: list[str | None]) -> list[str | None]:
    """All splits may lie in `training_data/`. There, one that the source lacks otherwise goes by its own name."""
    inner = {
        parts: _after_training_folder(parts)
        for parts, split in set(zip(names, splits, strict=True))
        if split == "train"
    }
    named = {part: split for part in set().union(*inner.values()) if (split := split_in_name(part))}
    of_train = set().union(*(words_beside_split(part) for part, split in named.items() if split == "train"))
    lacking = {"validation", "test"} - set(splits)
    held_out = {
        part: split for part, split in named.items() if split in lacking and words_beside_split(part) <= of_train
    }
    return [
        next((held_out[part] for part in inner.get(parts, ()) if part in held_out), split)
        for parts, split in zip(names, splits, strict=True)
    ]


def _after_training_folder(parts: tuple[str, ...]) -> tuple[str, ...]:
    return next(
        (parts[at + 1 :] for at, part in enumerate(parts) if unusual_split_in_name(part) or split_in_name(part)), ()
    )
