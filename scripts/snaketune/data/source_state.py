"""Whether a corpus or a local checkpoint has changed since it was read, told without reading it again.

Only `preprocess` learns which audio a manifest refers to, so it records the files that it saw, as a compiler
writes a depfile.
"""

import json
import os
from pathlib import Path
from stat import S_ISREG

from snaketune.config.data import DataSettings, all_sources
from snaketune.data.readers.listing import is_audio, is_recording, matches, may_hold_rows, walk
from snaketune.utils.digests import digest_file, digest_json
from snaketune.utils.files import atomically, read_json_if_whole
from snaketune.workflow.adapter_folder import checkpoint_files

_FORMAT = 1
_ABSENT = (-1, 0)
# Up to these amounts files are known by their bytes. Beyond them, by size and time of change.
_HASHED_BYTES = 512 << 20
_HASHED_FILES = 20_000


def changed_corpus(record_file: Path, data: DataSettings) -> str | None:
    """What is no longer as recorded. A source that is away, as on a disk that is not mounted, is no change."""
    if missing_sources(data):
        return None
    return _first_change(record_file, _sources(data)[1], "the list of the corpus's files")


def changed_checkpoint(record_file: Path, folder: Path) -> str | None:
    return _first_change(record_file, digest_json(_checkpoint_files(folder)), str(folder)) if folder.is_dir() else None


def record_checkpoint(record_file: Path, folder: Path) -> None:
    states = {file: _state(file) for file in _checkpoint_files(folder)}
    _write_record(record_file, digest_json(list(states)), {}, states, _digests_if_small(states))


def missing_sources(data: DataSettings) -> list[str]:
    """The local paths and globs that match nothing."""
    paths = [*local_paths(data), *([data.audio_root] if data.audio_root else [])]
    return [path for path in paths if not matches(path)[1]]


class SourceSnapshot:
    """The files that `preprocess` depends on, each as it was before it was read."""

    def __init__(self, data: DataSettings) -> None:
        files, self._listing = _sources(data)
        self._tables = {file: _state(file) for file in files}
        self._found_later: list[str] = []
        self._audio: dict[str, tuple[int, int]] = {}
        self._searched: dict[str, str] = {}
        self._digests = _digests_if_small(self._tables)

    def table(self, path: Path) -> None:
        if str(path) not in self._tables:
            self._tables[str(path)] = _state(str(path))
            self._found_later.append(str(path))

    def audio_exists(self, path: str) -> bool:
        if path not in self._audio:
            self._audio[path] = _state(path)
        return self._audio[path] != _ABSENT

    def search(self, folder: Path) -> None:
        """Records a folder in which audio is looked up by name, so that any new file may matter."""
        self._searched[str(folder)] = _audio_names(str(folder))

    def audio_digest(self) -> str:
        """Covers the audio in the order in which it was asked for, wherever it lies."""
        present = {file: state for file, state in self._audio.items() if state != _ABSENT}
        self._digests |= _digests_if_small(present)
        return digest_json([self._digests.get(file, state) for file, state in present.items()])

    def save(self, record_file: Path) -> None:
        self._digests |= _digests_if_small({file: self._tables[file] for file in self._found_later})
        _write_record(record_file, self._listing, self._searched, self._tables | self._audio, self._digests)


def _write_record(
    path: Path, listing: str, searched: dict[str, str], states: dict[str, tuple[int, int]], digests: dict[str, str]
) -> None:
    files = [(file, *state, digests.get(file, "")) for file, state in states.items()]
    record: dict[str, object] = {"format": _FORMAT, "listing": listing, "searched": searched, "files": files}
    record["inode_changed"] = [_inode_changed(file) if digest else 0 for file, *_, digest in files]
    with atomically(path) as draft:
        draft.write_text(json.dumps(record), encoding="utf-8")


def _first_change(record_file: Path, listing: str, what_is_listed: str) -> str | None:
    record = read_json_if_whole(record_file)
    if record.get("format") != _FORMAT:
        return what_is_listed
    inode_changed = record.get("inode_changed") or [0] * len(record["files"])
    for (file, size, changed_ns, digest), then in zip(record["files"], inode_changed, strict=True):
        now = _state(file)
        is_untouched = now == (size, changed_ns) and (not digest or _inode_changed(file) == then)
        if not is_untouched and not (digest and now[0] == size and _digest(file) == digest):
            return file
    if listing != record["listing"]:
        return what_is_listed
    return next((folder for folder, names in record["searched"].items() if _audio_names(folder) != names), None)


def _checkpoint_files(folder: Path) -> list[str]:
    return list(map(str, checkpoint_files(folder))) if folder.is_dir() else []


def local_paths(data: DataSettings) -> list[str]:
    return [
        source.path for _, source in all_sources(data.source, data.extra_tests, data.always) if source.kind == "local"
    ]


def _sources(data: DataSettings) -> tuple[list[str], str]:
    """The files that may hold rows, and a digest of their names and those of the audio beside them."""
    sources = [source for _, source in all_sources(data.source, data.extra_tests, data.always)]
    files, audio = [str(Path(each.reader.rpartition(":")[0]).expanduser()) for each in sources if each.reader], []
    for source in local_paths(data):
        # A reader of the user's may open any file.
        is_read = bool if any(each.reader and each.path == source for each in sources) else may_hold_rows
        found = matches(source)[1]
        for beside in dict.fromkeys(match.parent for match in found if is_recording(match.name)):
            names = next(walk(beside))[1]
            audio.append(digest_json([name for name in names if is_audio(name) or may_hold_rows(name)]))
        for match in found:
            if not match.is_dir():
                files.append(str(match))
                continue
            for folder, names in walk(match):
                files += [str(folder / name) for name in names if not is_audio(name) and is_read(name)]
                audio.append(digest_json(clips) if (clips := list(filter(is_audio, names))) else "")
    return files, digest_json([files, list(filter(None, audio))])


def _audio_names(root: str) -> str:
    found = ((str(folder), list(filter(is_audio, names))) for folder, names in walk(Path(root)))
    return digest_json([entry for entry in found if entry[1]])


def _state(file: str) -> tuple[int, int]:
    try:
        status = os.stat(file)  # noqa: PTH116 (a Path for each of a million clips doubles the time)
    except (OSError, ValueError):
        return _ABSENT
    return (status.st_size, status.st_mtime_ns) if S_ISREG(status.st_mode) else _ABSENT


def _inode_changed(file: str) -> int:
    """Unlike the time of modification, no program can set it back. A copy changes it too, so the bytes then decide."""
    try:
        return os.stat(file).st_ctime_ns  # noqa: PTH116
    except OSError:
        return -1


def _digest(file: str) -> str:
    try:
        return digest_file(Path(file))
    except OSError:  # whoever reads the file reports this
        return "unreadable"


def _digests_if_small(states: dict[str, tuple[int, int]]) -> dict[str, str]:
    if len(states) > _HASHED_FILES or sum(size for size, _ in states.values()) > _HASHED_BYTES:
        return {}
    return {file: _digest(file) for file, state in states.items() if state != _ABSENT}
