"""Which files a local source names. Planning imports this, so it needs the standard library only."""

import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path

from snaketune.workflow.paths import RESULTS

CONTAINER_SUFFIXES = (".webm", ".m4a", ".mp4", ".mkv", ".mov")
AUDIO_SUFFIXES = (".wav", ".flac", ".mp3", ".ogg", ".opus", ".oga", ".aiff", ".sph", *CONTAINER_SUFFIXES)
ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz", ".zst")
DELIMITED_SUFFIXES = (".csv", ".tsv", ".psv")
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
COLUMNAR_SUFFIXES = (".parquet", ".arrow")
PLAIN_SUFFIXES = (".txt", ".md", ".text", ".raw", ".tokens")
SUBTITLE_SUFFIXES = (".srt", ".vtt")
TIER_SUFFIXES = (".eaf", ".textgrid")
SIDECAR_SUFFIXES = (*SUBTITLE_SUFFIXES, ".txt", ".lab", *TIER_SUFFIXES)
"""They stand in the order of preference: an aligner's TextGrid lies beside the text that it was made from."""
FALLBACK_SUFFIXES = (".list", ".conllu")
"""These are read from a folder only if nothing else in it holds rows."""
TABLE_SUFFIXES = DELIMITED_SUFFIXES + JSON_SUFFIXES + COLUMNAR_SUFFIXES

_KALDI_FILES = ("wav.scp", "text", "segments", "utt2spk", "utt2uniq")
_NEVER_DATA = {"__MACOSX", "__pycache__", "mlruns", "mlartifacts"}
_ABOUT_THE_DATA = re.compile(
    r"(readme|licen[cs]e|copying|citation)(\.\w+)?|(dataset_infos?|dataset_dict|state)\.json", re.I
)
_NOTE = re.compile(
    r"(notes?|notice|about|info|changelog|changes|todo|authors|credits|sources?|version|requirements|(md5|sha\d*)sums?"
    r"|attribution|terms|description|datasheet|contributing)(\.\w+)?",
    re.I,
)


def suffix_of(path: Path) -> str:
    """Gives it in lower case, and looks through compression."""
    return Path(uncompressed(path.name).lower()).suffix


def uncompressed(name: str) -> str:
    return name.rpartition(".")[0] if name.lower().endswith(COMPRESSED_SUFFIXES) else name


def is_audio(name: str) -> bool:
    return name.lower().endswith(AUDIO_SUFFIXES)


def is_recording(name: str) -> bool:
    """Audio or its timed text, either of which stands for the pair."""
    return name.lower().endswith(AUDIO_SUFFIXES + SUBTITLE_SUFFIXES + TIER_SUFFIXES)


def is_archive(name: str) -> bool:
    return name.lower().endswith(ARCHIVE_SUFFIXES)


def may_hold_rows(name: str) -> bool:
    suffixes = TABLE_SUFFIXES + PLAIN_SUFFIXES + SIDECAR_SUFFIXES + FALLBACK_SUFFIXES
    is_known = name in _KALDI_FILES or uncompressed(name).lower().endswith(suffixes)
    return is_known and not is_about_the_data(name)


def is_a_note(name: str) -> bool:
    """Among documents it may be one of them, but not beside a table."""
    return bool(_NOTE.fullmatch(name))


def is_about_the_data(name: str) -> bool:
    return bool(_ABOUT_THE_DATA.fullmatch(name))


def matches(source: str) -> tuple[Path, list[Path]]:
    """The folder that names are relative to, and the files and folders that a path or glob matches."""
    path = Path(os.path.expanduser(source))  # noqa: PTH111 (Path's own raises where `~name` is no user)
    if not path.exists():
        path = Path(os.path.expanduser(source.replace("\\", "/")))  # noqa: PTH111
    if path.exists():
        return (path if path.is_dir() else path.parent), [path]
    root = next(parent for parent in (*path.parents, Path()) if not re.search(r"[*?\[]", str(parent)))
    found = map(Path, sorted(glob.glob(str(path), recursive=True)))  # noqa: PTH207 (it skips hidden files)
    results = RESULTS.absolute()
    if root.absolute().is_relative_to(results):
        return root, list(found)
    return root, [match for match in found if not match.absolute().is_relative_to(results)]


def walk(folder: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each folder with its file names, in a fixed order, less hidden files and what the workflow writes."""
    visited = {RESULTS.resolve()}
    for name, folders, files in os.walk(folder, followlinks=True):
        here = Path(name)
        if (real := here.resolve()) in visited or "pyvenv.cfg" in files:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(each for each in folders if each[0] != "." and each not in _NEVER_DATA)
        yield here, sorted(each for each in files if not each.startswith((".", "~$")))
