"""Unpacking tar and zip archives into the cache, within limits and within their folder."""

import lzma
import os
import posixpath
import shutil
import tarfile
import zipfile
import zlib
from pathlib import Path, PurePosixPath

from snaketune.data.limits import MAX_ARCHIVE_MEMBERS, MAX_EXPANSION, allowed_bytes
from snaketune.utils.console import log
from snaketune.utils.digests import digest_file
from snaketune.utils.errors import UserError
from snaketune.workflow.cache import cached_folder

_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, RuntimeError)


def unpacked(archive: Path) -> Path:
    """The folder that holds the archive's content, less any folders that only wrap it."""
    folder = cached_folder("archives", digest_file(archive), lambda draft: _unpack(archive, draft))
    while True:
        entries = [entry for entry in folder.iterdir() if not entry.name.startswith((".", "__MACOSX"))]
        if len(entries) != 1 or not entries[0].is_dir() or entries[0].is_symlink():
            return folder
        folder = entries[0]


def _unpack(archive: Path, folder: Path) -> None:
    log.info("unpacking %s", archive.name)
    inspector = _Inspector(archive)
    try:
        if archive.suffix.lower() == ".zip":
            with zipfile.ZipFile(archive) as zipped:
                for entry in zipped.infolist():
                    inspector.admit(entry.filename, entry.file_size)
                    entry.filename = entry.filename.replace("\\", "/")  # as Windows PowerShell writes them
                zipped.extractall(folder, zipped.infolist())
        else:
            with tarfile.open(archive) as tar:
                _unpack_tar(tar, folder, inspector)
    except _DAMAGE as error:
        raise UserError(f"{archive} cannot be unpacked: {error}. Check that it is complete.") from error


def _unpack_tar(tar: tarfile.TarFile, folder: Path, inspector: "_Inspector") -> None:
    """Debian 12's Python lacks tarfile's filters. Links come last, so that nothing is written through one."""
    links = {}
    for member in tar:
        inspector.admit(member.name, member.size)
        path = folder / member.name
        path.parent.mkdir(parents=True, exist_ok=True)
        if member.issym() or member.islnk():
            start = posixpath.dirname(member.name) if member.issym() else ""
            target = posixpath.normpath(posixpath.join(start, member.linkname))
            inspector.admit(target, 0)
            links[path] = os.path.relpath(folder / target, path.parent)
        elif member.isdir():
            path.mkdir(exist_ok=True)
        elif member.isfile() and (content := tar.extractfile(member)):
            with path.open("wb") as file:
                shutil.copyfileobj(content, file)
    for path, target in links.items():
        path.symlink_to(target)


class _Inspector:
    """Judges each member by its header, before a byte of it is written."""

    def __init__(self, archive: Path) -> None:
        self._archive = archive
        self._bytes_left = allowed_bytes(archive.stat().st_size)
        self._members_left = MAX_ARCHIVE_MEMBERS

    def admit(self, name: str, size: int) -> None:
        path = PurePosixPath(name.replace("\\", "/"))
        if path.is_absolute() or ".." in path.parts:
            raise UserError(f"{self._archive} is refused: its member {name!r} would land outside its folder.")
        self._bytes_left -= max(size, 512)
        self._members_left -= 1
        if self._bytes_left < 0 or self._members_left < 0:
            raise UserError(
                f"{self._archive} unpacks to over {MAX_EXPANSION} times its size, or to over "
                f"{MAX_ARCHIVE_MEMBERS:,} files. If you trust it, unpack it yourself and give the folder."
            )
